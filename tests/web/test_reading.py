import json
import re
import shutil

import pytest
from filelock import FileLock

from tests.views import comparisons as made
from tests.web.driving import cancel, download, expect, go_to, press, row, visit
from workbench.experiment.search import Search
from workbench.results.analysis import analyse

pytestmark = pytest.mark.browser

MARKUP = "<img src=x onerror=alert(1)>"
LONG_NAME = "ort:memory_optimization_level=1,enable_compute_optimizer=false,allow_spinning=false,use_static_shape=true"
# For each plot: its texts that reach beyond its edges, and the share of its width that is left for the data.
PLOTS = """plots => plots.map(plot => {
    const edges = plot.getBoundingClientRect(), data = plot.querySelector('.nsewdrag').getBoundingClientRect();
    const beyond = ({ left, right }) => left < edges.left - 1 || right > edges.right + 1;
    const texts = [...plot.querySelectorAll('.main-svg text')].filter(text => text.textContent);
    const cut = texts.filter(text => beyond(text.getBoundingClientRect()));
    return [cut.map(text => text.textContent), data.width / edges.width];
})"""


def copy(store, id, new_id):
    shutil.copytree(store.folder(id).path, store.folder(new_id).path)
    return new_id


def ask_for_the_list(page):
    """With neither the pointer nor the focus."""
    page.locator('[data-action=page][data-target="-1"]').evaluate("b => { b.dataset.target = 0; b.click(); }")


def test_reports_download_and_nothing_overflows_a_narrow_window(app, stored, page):
    page.set_viewport_size({"width": 800, "height": 900})
    visit(page, app.url, stored.good)
    expect(page.locator("#speed .barlayer .trace").first).to_be_attached()
    page.get_by_text("Download report").click()
    reports = {
        name: download(page, page.get_by_role("link", name=name, exact=True)).read_text()
        for name in ("HTML", "Markdown", "CSV", "JSON")
    }
    assert reports["HTML"].startswith("<!doctype html>") and json.loads(reports["JSON"])["id"] == stored.good
    assert all("memory_optimization_level" in text for text in reports.values())
    assert "workbench refine" not in reports["HTML"] + reports["Markdown"]
    for screen, part in (("Results", "#loss"), ("Experiment", "#switches"), ("History", ".wb-history")):
        go_to(page, screen)
        expect(page.locator(part)).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 800


def test_a_failed_variant_explains_itself_and_its_file_needs_naming_at_launch(app, stored, page):
    visit(page, app.url, stored.failed)
    expect(page.locator("#verdict")).to_contain_text("failed")
    expect(page.locator("#results")).to_contain_text(f"{MARKUP} will not be traced")
    expect(page.locator("#results img")).to_have_count(0)
    expect(page.locator("#verdict .ow-lead")).to_contain_text("Run again with the repair")
    for button in ("Rerun", "Run again with the repair"):
        press(page.locator("#verdict"), button)
        expect(page.get_by_text("named when it started")).to_be_visible()
        visit(page, app.url, stored.failed)  # Clears the message.
    press(page.locator("#verdict"), "Edit as new")
    expect(row(page, 1)).to_contain_text(re.compile(f"failed.*{re.escape(MARKUP)} will not be traced", re.DOTALL))
    press(page, "Run comparison")
    expect(page.locator("#board-notices [role=alert]")).to_contain_text("named when it started")
    assert len(app.store.ids()) == 2

    page.goto(f"{app.url}?show=20200101-000000-0000")
    expect(page.get_by_role("alert").filter(has_text="There is no comparison")).to_be_visible()


def test_history_searches_labels_compares_edits_and_deletes(app, stored, page):
    source = app.store.folder(stored.good)
    for number in range(1000):
        folder = app.store.folder(f"20200101-000000-{number:04x}")
        folder.path.mkdir()
        folder.record.hardlink_to(source.record)
        folder.summary.hardlink_to(source.summary)
    app.store.folder("20200101-000001-dead").path.mkdir()
    visit(page, app.url)
    go_to(page, "History")
    rows = page.locator(".wb-history li")
    expect(page.locator("#history")).to_contain_text("1 to 20 of 1,003 comparisons")
    expect(rows.nth(2)).to_contain_text("unreadable")

    good, failed = (page.locator(f'[data-id="{id}"]') for id in (stored.good, stored.failed))
    good.get_by_label("Label").fill(f"{MARKUP} keeper")
    good.get_by_label("Label").press("Enter")
    both = good.get_by_role("checkbox", name="ort", exact=True).or_(failed.get_by_role("checkbox", name="eager"))
    both.evaluate_all("boxes => boxes.forEach(box => box.click())")  # The second comes before the first is answered.
    press(page, "Put 2 side by side")
    for text in ("not timed together", "The workloads differ", MARKUP):
        expect(page.locator("#side-by-side")).to_contain_text(text)

    go_to(page, "History")
    page.get_by_role("button", name="Older").hover()
    page.mouse.down()
    with page.expect_response(lambda response: "Untick all" in response.text()):  # A new list arrives in mid-click.
        ask_for_the_list(page)
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    page.mouse.up()
    expect(page.locator("#history")).to_contain_text("21 to 40")
    expect(rows.nth(1).get_by_label("Label")).to_have_value("")
    page.get_by_label("Search the history").fill("KEEPER mlp")
    expect(rows).to_have_count(1)
    press(good, "Edit as new")
    expect(page.locator("#variants")).to_be_visible()
    expect(page.locator("#variants tbody tr")).to_have_count(3)
    expect(page.locator("#model")).to_have_value("mlp")
    go_to(page, "History")
    press(good, "Open")
    expect(page.locator("#verdict")).to_contain_text(f"{MARKUP} keeper")

    go_to(page, "History")
    page.once("dialog", lambda dialog: dialog.dismiss())
    press(good, "Delete")
    page.once("dialog", lambda dialog: dialog.accept())
    press(good, "Delete")
    expect(page.locator("#history")).to_contain_text("None of the 1,002 comparisons matches")
    assert stored.good not in app.store.ids()


def test_plots_keep_their_labels_and_their_width_and_a_deleted_result_says_so(app, stored, page):
    record = app.store.load(stored.good)
    *others, last = record.experiment.variants
    variants = (*others, last.model_copy(update={"name": LONG_NAME}))
    app.store.save(
        record.model_copy(update={"experiment": record.experiment.model_copy(update={"variants": variants})})
    )
    page.set_viewport_size({"width": 1280, "height": 800})
    visit(page, app.url, stored.good)
    expect(page.locator("#results .nsewdrag")).to_have_count(9)
    for cut_off, share in page.locator("#results .js-plotly-plot").evaluate_all(PLOTS):
        assert not cut_off and share > 0.55

    menu, report = page.get_by_text("Download report"), page.get_by_role("link", name="CSV")
    menu.click()
    expect(report).to_be_visible()
    page.keyboard.press("Escape")
    expect(report).to_be_hidden()
    expect(menu).to_be_focused()
    shown_at = re.search(r"\d{4}-\d\d-\d\d \d\d:\d\d \S+", page.locator("#verdict").inner_text())[0]

    go_to(page, "History")
    good = page.locator(f'[data-id="{stored.good}"]')
    expect(good).to_contain_text(shown_at)
    page.get_by_label("Search the history").press_sequentially("tiny")
    expect(page.locator(".wb-history li")).to_have_count(1)
    for name in ("eager", "ort"):
        good.get_by_role("checkbox", name=name, exact=True).click()
        expect(good.get_by_role("checkbox", name=name, exact=True)).to_be_checked()
    press(page, "Put 2 side by side")
    expect(page.locator("#side-by-side tr", has_text="Speed-up")).to_contain_text(
        re.compile(r"the baseline.*\d×.*against A", re.S)
    )

    go_to(page, "Results")
    menu.click()
    app.store.delete(stored.good)
    report.click()
    expect(page.locator("#verdict").get_by_role("alert")).to_contain_text("Not downloaded. There is no comparison")
    go_to(page, "Side by side")
    expect(page.locator("#side-by-side")).to_contain_text("may have been deleted")
    expect(page.locator("#side-by-side table")).to_have_count(0)
    go_to(page, "Results")
    expect(page.locator("#results")).to_be_hidden()
    expect(page.locator("[role=alert]:visible")).to_contain_text("may have been deleted")


def test_a_label_stays_with_its_comparison_and_a_double_click_reruns_once(app, stored, page):
    page.goto(f"{app.url}?screen=history")
    label = page.locator(f'[data-id="{stored.good}"]').get_by_label("Label")
    label.press_sequentially("half")
    newer = copy(app.store, stored.good, "29990101-000000-0001")
    # A slow answer to an earlier click redraws the list, which now has a new row on top.
    ask_for_the_list(page)
    expect(page.locator(".wb-history li").first).to_have_attribute("data-id", newer)
    page.keyboard.type(" and whole")
    page.keyboard.press("Enter")
    page.get_by_label("Search the history").press_sequentially("whole")
    expect(page.locator(".wb-history li")).to_have_count(1)
    assert {id: text for id in app.store.ids() if (text := app.store.label(id))} == {stored.good: "half and whole"}

    reruns = []
    page.on("request", lambda request: '"rerun"' in (request.post_data or "") and reruns.append(request))
    page.get_by_role("button", name="Rerun").dblclick()
    cancel(page, app.store)
    assert len(reruns) == 1 and len(app.store.ids()) == 4
    page.go_back()
    expect(page.get_by_role("tab", name="History")).to_have_attribute("aria-selected", "true")


def test_eight_picks_are_in_the_address_and_stand_in_one_table(app, stored, page):
    for number in range(2):
        copy(app.store, stored.good, f"29990101-000000-000{number}")
    page.goto(f"{app.url}?screen=history")
    boxes = page.locator(".wb-history").get_by_role("checkbox")
    for place in range(9):
        boxes.nth(place).click()
    expect(page.locator("#refusal")).to_contain_text("Up to 8")
    page.reload()
    expect(page.locator(".wb-history [aria-checked=true]")).to_have_count(8)
    press(page, "Put 8 side by side")
    page.reload()
    expect(page.locator("#side-by-side thead .ow-badge")).to_have_text(list("ABCDEFGH"))
    expect(page.locator("#side-by-side table")).to_have_count(1)
    go_to(page, "History")
    press(page, "Untick all")
    assert "picks" not in page.url


def test_a_label_outlives_a_reload_while_the_app_does_not_answer(app, stored, page):
    page.goto(f"{app.url}?screen=history")
    label = page.locator(f'[data-id="{stored.good}"]').get_by_label("Label")
    page.route("**/component_server*", lambda route: route.abort())
    page.route("**/component_server/*", lambda route: route.abort())
    label.press_sequentially("not yet stored")
    page.reload()
    expect(label).to_have_value("not yet stored")
    assert not app.store.label(stored.good)
    with page.expect_response(lambda answer: "component_server" in answer.url and "refusal" in answer.text()):
        page.unroute_all()
    assert app.store.label(stored.good) == "not yet stored"


def test_a_row_gives_its_settings_and_follows_its_run_to_the_end(app, stored, page):
    record = app.store.load(stored.good)
    workload = record.experiment.workload.model_copy(update={"lora": 8, "data": "/data/chats.parquet", "batch_size": 6})
    record = record.model_copy(update={"experiment": record.experiment.model_copy(update={"workload": workload})})
    listed = page.locator(f'[data-id="{stored.good}"]')
    with FileLock(app.store.folder(stored.good).running):
        app.store.save(record.model_copy(update={"state": "running"}))
        page.goto(f"{app.url}?screen=history")
        expect(listed.locator(".wb-title")).to_have_text("mlp, tiny, LoRA 8, chats.parquet, batch 6")
        expect(listed.locator(".wb-state")).to_have_text("running")
        app.store.save(record)
    expect(listed.locator(".wb-state")).to_be_hidden()
    page.get_by_label("Search the history").fill("lora chats")
    expect(page.locator(".wb-history li")).to_have_count(1)


def test_rerun_of_a_search_searches(app, stored, page):
    search = Search(goal="memory", memory_cap_bytes=4 << 30, budget_s=77)
    app.store.save(app.store.load(stored.good).model_copy(update={"search": search}))
    press(visit(page, app.url, stored.good), "Rerun")
    again = cancel(page, app.store).search
    assert (again.goal, again.memory_cap_bytes, again.budget_s) == ("memory", 4 << 30, 77)


def test_the_answer_fits_one_screen_and_its_line_is_copied(app, stored, page):
    timed = made.timed(analyse(app.store.load(stored.good), app.store), 10, 5, 8)
    app.store.save(timed.record)
    page.set_viewport_size({"width": 1280, "height": 900})
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    visit(page, app.url, stored.good)
    expect(page.locator("#verdict summary", has_text="more findings")).to_be_in_viewport()
    press(page.locator("#verdict"), "Copy")
    assert page.evaluate("navigator.clipboard.readText()").strip() == timed.recommendation.paste
