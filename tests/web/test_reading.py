import json
import re
import shutil

import pytest

import workbench
from tests.web.driving import cancel, choose, download, expect, go_to, press, visit
from workbench.experiment.observations import STAGES

pytestmark = pytest.mark.browser

MARKUP = "<img src=x onerror=alert(1)>"


def copy(store, id, new_id):
    shutil.copytree(store.folder(id).path, store.folder(new_id).path)
    return new_id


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
    for screen, part in (("Results", "#loss"), ("Experiment", "#switches"), ("History", ".wb-history")):
        go_to(page, screen)
        expect(page.locator(part)).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 800


def test_a_failed_variant_explains_itself_and_its_file_needs_naming_at_launch(app, stored, page):
    visit(page, app.url, stored.failed)
    expect(page.locator("#verdict")).to_contain_text("failed")
    expect(page.locator("#results")).to_contain_text(f"{MARKUP} will not be traced")
    expect(page.locator("#results img")).to_have_count(0)
    expect(page.locator(".ow-paste")).to_contain_text("-v ort:recipe=safe")
    for button in ("Rerun", "Run again with the repair"):
        press(page.locator("#verdict"), button)
        expect(page.get_by_text("named when it started")).to_be_visible()
        visit(page, app.url, stored.failed)  # Clears the message.
    press(page.locator("#verdict"), "Edit as new")
    press(page, "Run comparison")
    expect(page.locator("#run-bar [role=alert]")).to_contain_text("named when it started")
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
    good.get_by_role("checkbox", name="ort", exact=True).click()
    failed.get_by_role("checkbox", name="eager").click()
    press(page, "Put 2 side by side")
    for text in ("not timed together", "The workloads differ", MARKUP):
        expect(page.locator("#across")).to_contain_text(text)

    go_to(page, "History")
    press(page, "Older")
    expect(page.locator("#history")).to_contain_text("21 to 40")
    expect(rows.nth(1).get_by_label("Label")).to_have_value("")
    page.get_by_label("Search the history").fill("KEEPER mlp")
    expect(rows).to_have_count(1)
    press(good, "Edit as new")
    expect(page.locator("#variants li")).to_have_count(3)
    expect(page.locator("#model input")).to_have_value("mlp")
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


def test_graphs_are_compared_drawn_and_downloaded(app, stored, page):
    older = copy(app.store, stored.good, "20200101-000000-0001")
    visit(page, app.url, stored.good)
    go_to(page, "Graphs")
    before, after = page.locator("#before"), page.locator("#after")
    choose(before, "Stage", re.compile("^exported"))
    expect(page.locator("#diff")).to_contain_text("ort · exported →")
    choose(after, "Variant", "ort")
    choose(after, "Stage", re.compile("^training"))
    expect(page.locator("#diff")).to_contain_text("ort · exported → ort · training")
    expect(page.locator("#diff svg").first).to_be_visible()
    panes = [page.frame_locator("#netron iframe").nth(side) for side in (0, 1)]
    expect(panes[1].locator(".node", has_text="YieldOp")).to_be_attached()
    expect(panes[0].locator(".node").first).to_be_attached()
    expect(panes[0].locator(".node", has_text="YieldOp")).to_have_count(0)
    assert page.evaluate("document.activeElement.tagName") != "IFRAME"

    folder, files = app.store.folder(stored.good), page.locator("#graph-files tr").nth(1)
    for name, path in [*((stage, folder.graph(1, stage)) for stage in STAGES), ("Perfetto trace", folder.trace(1))]:
        assert download(page, files.get_by_role("link", name=name)).read_bytes() == path.read_bytes()

    choose(before, "Comparison", re.compile(older))
    expect(page.locator("#diff")).to_contain_text(f"{older} · ort · exported")
    choose(before, "Stage", re.compile("^training"))
    expect(page.locator("#diff")).to_contain_text("same structure")
    expect(page.locator("#plans")).to_contain_text("listed no plan")


def test_ticked_recompute_plans_run_as_a_new_variant(app, page, monkeypatch):
    monkeypatch.setenv("ORT_WORKBENCH_HOME", str(app.store.home))
    visit(page, app.url, workbench.compare("bert", size="tiny", steps=3, device="cpu", progress=False).id)
    go_to(page, "Graphs")
    press(page, "Run the ticked plans as a new variant")
    expect(page.get_by_text("Tick at least one plan")).to_be_visible()
    plan = page.locator("#plans").get_by_role("checkbox").first
    plan.click()
    ticked = plan.get_attribute("value")
    press(page, "Run the ticked plans as a new variant")
    variants = cancel(page, app.store).experiment.variants
    assert [variant.switches for variant in variants] == [{}, {}, {"recompute_plans": (ticked,)}]
