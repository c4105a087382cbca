"""Real runs, started from the Experiment screen."""

import re

import psutil
import pytest

from tests.web.driving import RUN_MS, cancel, choose, expect, finish, go_to, press, unfold, upload, variants, visit

pytestmark = pytest.mark.browser
STATIC, CALM = "ort:use_static_shape=true", "ort:use_static_shape=true,allow_spinning=false"


def begin(page, url, **fields):
    """A form with eager and ort, the latter selected."""
    visit(page, url)
    for name in variants(page)[2:]:
        page.get_by_role("row", name=f"Edit {name}").get_by_role("button", name="Remove").click()
    press(page, "Edit ort")
    if "Model" in fields:
        choose(page, "Model", fields.pop("Model"))
        choose(page, "Size", "tiny")
    unfold(page, "Budget and training")
    for label, value in fields.items():
        page.get_by_label(label, exact=True).fill(value)
    return page.locator("#variants tbody tr")


def test_toggle_a_switch_and_see_what_it_does(app, page):
    rows = begin(page, app.url, Model="mlp", **{"Budget (s)": "1"})
    page.get_by_role("checkbox", name="use_static_shape").click()
    expect(page.locator("#change")).to_contain_text("use_static_shape=true against ort")
    page.get_by_role("button", name="Run this change").press("Enter")
    expect(page.locator(".wb-run")).to_contain_text("Running")
    expect(page.get_by_role("button", name=f"Edit {STATIC}")).to_be_focused()
    assert variants(page) == ["eager", "ort", STATIC]

    page.get_by_role("checkbox", name="Run each change at once").click()
    page.get_by_role("checkbox", name="allow_spinning").click()
    expect(page.locator(".wb-run b")).to_have_text(["Running", "Queued"])
    page.reload()
    expect(rows.nth(3)).to_contain_text("from C")
    finish(page)
    second, first = (
        app.store.load(id) for id in sorted(app.store.ids(), key=lambda id: app.store.load(id).created)[::-1]
    )
    assert [variant.name for variant in first.experiment.variants] == ["eager", "ort", STATIC]
    assert [variant.name for variant in second.experiment.variants] == ["eager", STATIC, CALM]
    assert [variant.letter for variant in second.experiment.variants] == [0, 2, 3]
    expect(rows.locator(".wb-letter")).to_have_text(list("ABCD"))
    assert (first.experiment.workload.size, first.experiment.budget_s) == ("tiny", 1)
    for place, graph in ((2, re.compile(r".\d+ nodes|no change|rewired")), (3, "no change")):
        expect(rows.nth(place).locator("td")).to_contain_text(["match", "×", "×", "MiB", graph])
    expect(rows.nth(1)).to_contain_text("×")
    expect(page.locator("#earlier")).to_be_visible()

    requests = []
    page.on("request", requests.append)
    page.wait_for_timeout(2000)
    assert not requests, "an idle page must not poll"
    mapped = [part.path for part in psutil.Process(app.pid).memory_maps()]
    assert not [path for path in mapped if re.search("libtorch|onnxruntime", path)]

    go_to(page, "Results")
    page.wait_for_url(re.compile(f"show={second.id}"))
    for row in ("Samples a second", "Peak memory", "allow_spinning"):
        expect(page.locator("#verdict")).to_contain_text(row)
    expect(page.locator("#speed .gtitle").first).to_have_text("Throughput")
    expect(page.locator("#memory .barlayer .trace").first).to_be_attached()
    activations = page.locator("#verdict tr", has_text="Activations")
    expect(activations).to_have_count(0)
    press(page, "Find out why")
    expect(activations).to_contain_text("iB", timeout=RUN_MS)
    expect(page.get_by_role("button", name="Find out why")).to_have_count(0)
    expect(page.locator("#loss .ow-plot").first.locator(".scatterlayer .trace")).to_have_count(3)

    go_to(page, "Experiment")
    press(rows.nth(2), "See the change")
    page.wait_for_url(re.compile(f"before={first.id}/1/execution&after={first.id}/2/execution"))
    page.go_back()
    press(page.locator("#advice"), "Measure more")
    press(page, "Watch the loss")
    expect(page.locator("#progress tbody tr").last).to_contain_text("match")
    assert cancel(page, app.store).id == second.id


def test_a_mismatch_is_shown_with_its_line_and_repaired(app, page):
    rows = begin(page, app.url, Steps="6")
    page.set_viewport_size({"width": 1280, "height": 720})
    press(page, "Run comparison")
    finish(page)
    expect(rows.nth(1)).to_contain_text(re.compile(r"mismatch\s*models\.py:\d+"))
    expect(page.locator("#advice .ow-verdict").first).to_be_in_viewport()
    assert "×" not in rows.nth(1).locator("td").first.inner_text()
    expect(page.locator("#advice")).to_contain_text("does not train the same model as PyTorch")

    press(page.locator("#advice"), "Run again with the repair")
    finish(page)
    assert variants(page) == ["eager", "ort", "ort:recipe=safe"]
    expect(rows.nth(2).locator("td").first).to_have_text(re.compile(r"^\s*match"))
    expect(rows.nth(1)).to_contain_text("mismatch")
    repaired = app.store.load("latest").variants[1]
    assert "Div" in repaired.graphs["execution"].operators, "the graph that only the second batch reaches is stored"


def test_a_queued_run_says_so_and_uploaded_data_is_there_for_a_rerun(app, page, tmp_path):
    file = tmp_path / "my texts.txt"
    file.write_text("".join(f"some words on number {n}\n" for n in range(40)))
    begin(page, app.url, Model="gpt2", Steps="100000")
    upload(page, "Upload data", file)
    expect(page.locator("#checks")).to_contain_text("40 texts")
    page.set_viewport_size({"width": 1280, "height": 720})
    page.get_by_label("Seed").press("Control+Enter")
    expect(page.locator(".wb-run b")).to_have_text(["Running"])
    expect(page.locator(".wb-run").get_by_role("button", name="Cancel")).to_be_in_viewport()
    press(page, "Run comparison")
    expect(page.locator("#board-notices")).to_contain_text("under way already")
    page.get_by_label("Seed").fill("1")
    press(page, "Run comparison")
    expect(page.locator(".wb-run b")).to_have_text(["Running", "Queued"])
    go_to(page, "Results")
    expect(page.locator("#progress")).to_contain_text(re.compile("Queued: gpt2.*Running now", re.DOTALL))

    go_to(page, "Experiment")
    press(page.locator(".wb-run").last, "Cancel")
    expect(page.locator("#board-notices")).to_contain_text("Cancelled before it began")
    press(page, "Watch the loss")
    first = cancel(page, app.store)
    assert first.state == "cancelled"
    file.unlink()
    press(page.locator("#verdict"), "Rerun")
    page.wait_for_url(re.compile("show=run-"))
    second = cancel(page, app.store)
    assert second.id != first.id and second.experiment == first.experiment


def test_one_click_each_tries_the_switches_sweeps_the_batch_size_and_tunes(app, page):
    rows = begin(page, app.url, Model="mlp", Steps="3")
    rows.first.get_by_role("button", name="Remove").click()
    unfold(page, "Find the best switches")
    page.get_by_label("Search time (s)").fill("0.01")
    press(page, "Which switches matter?")
    finish(page)
    assert app.store.load("latest").search.base == "ort"
    expect(page.locator(".wb-found")).to_contain_text(re.compile("Left untried.*recipe=fast", re.DOTALL))
    assert variants(page) == ["ort", "eager"], "a finalist gets a row"
    expect(page.locator(".wb-current .wb-variant")).to_have_attribute("aria-label", "Edit ort")
    press(page, "Full results")
    expect(page.locator("#search")).to_contain_text("Left untried")

    go_to(page, "Experiment")
    rows.first.get_by_role("button", name="Remove").click()
    page.get_by_label("Batch sizes").fill("4 2")
    press(page, "Sweep")
    finish(page)
    expect(page.locator("#swept tbody tr").first).to_contain_text(re.compile(r"Largest batch that fits\s*4"))
    expect(page.locator("#swept tr", has_text="Batch 2")).to_contain_text([re.compile(r"\d"), "MiB"])

    page.get_by_label("Memory cap").fill("plenty")
    press(page, "Tune")
    expect(page.locator("#workload [role=alert]")).to_contain_text("plenty")
    page.get_by_label("Memory cap").fill("4GiB")
    choose(page, "Tune for", "memory")
    press(page, "Tune")
    press(page, "Watch the loss")
    search = cancel(page, app.store).search
    assert (search.goal, search.memory_cap_bytes) == ("memory", 4 << 30)
