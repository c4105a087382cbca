"""The scoreboard's rows, from stored comparisons."""

import shutil
from datetime import timedelta

import pytest

from tests.views import comparisons as made
from tests.web.driving import expect, go_to, press, row, variants
from workbench.results.analysis import analyse
from workbench.results.store import Store
from workbench.runner import fingerprint

pytestmark = pytest.mark.browser
ONE_THREAD, BUSY = "ort:intra_op_num_threads=1", "Other programs took 40% of the cores during timing."


def test_rows_keep_their_evidence_their_letters_and_their_place(app, stored, page):
    good = analyse(app.store.load(stored.good), app.store)
    good = made.with_variant(good, 2, name=ONE_THREAD, switches={"intra_op_num_threads": 1})
    app.store.save(made.with_record(made.timed(good, 10, 5, 8), notes=(BUSY,)).record)
    later = {"id": "29990101-000000-0001", "created": good.record.created + timedelta(days=1), "state": "cancelled"}
    cut_short = made.with_record(made.timed(good, 10, 20, 20), **later)
    for index, measured in enumerate(cut_short.record.variants):
        cut_short = made.with_measured(cut_short, index, status="cancelled", series=measured.series[:1])
    shutil.copytree(good.folder.path, app.store.folder(later["id"]).path)
    app.store.save(cut_short.record)

    page.goto(f"{app.url}?screen=experiment&show={stored.good}")
    expect(row(page, 1)).to_contain_text("activations")
    go_to(page, "History")
    press(page.locator(f'[data-id="{later["id"]}"]'), "Edit as new")
    expect(page.locator("#earlier")).to_be_visible()
    expect(row(page, 1)).to_contain_text("2.00×")
    for said in ("Use ort", BUSY):
        expect(page.locator("#advice")).to_contain_text(said)

    press(page, "Edit ort")
    expect(page.get_by_role("button", name="Measure B more")).to_be_visible()
    page.get_by_label("Search switches").fill("threads")
    page.locator("#set-intra_op_num_threads").click()  # Unlike keys, it waits for the search to show the field.
    page.keyboard.type("12", delay=100)
    expect(page.locator("#change .wb-grow")).to_have_text("intra_op_num_threads=12 against ort")
    press(page, f"Edit {ONE_THREAD}")
    press(page, "Make baseline")
    expect(page.locator("#variants .wb-letter")).to_have_text(list("CABD"))

    page.get_by_role("button", name="Add variant").evaluate("add => { for (let n = 0; n < 12; n++) add.click(); }")
    expect(page.get_by_role("button", name="Add variant")).to_be_disabled()
    full = variants(page)
    press(page, "Edit ort")
    page.locator("#set-intra_op_num_threads").fill("3")
    expect(page.locator("#editor [role=alert]")).to_contain_text("needs a row of its own")
    assert variants(page) == full


def test_a_row_is_whole_on_a_phone_and_out_of_date_once_its_file_is_edited(app, stored, page, tmp_path):
    (file := tmp_path / "model.py").write_text("before")
    record = made.timed(analyse(app.store.load(stored.good), app.store), 10, 5, 8).record
    app.store.save(record.model_copy(update={"sources": fingerprint.hash_files([str(file)])}))
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{app.url}?screen=experiment&show={stored.good}")
    expect(page.locator("#advice")).to_contain_text("Use ort")
    expect(page.get_by_role("button", name="Measure C more")).to_be_visible()
    speed = row(page, 1).locator('[data-column="Against the baseline"]').bounding_box()
    assert speed["x"] + speed["width"] < 390

    file.write_text("after it")
    page.evaluate("dispatchEvent(new Event('focus'))")
    expect(row(page, 1)).to_contain_text("model.py has changed")
    expect(page.locator("#advice")).to_have_count(0)
    page.goto(f"{app.url}?show={stored.good}")
    expect(page.get_by_text("This result is out of date")).to_be_visible()
    last = page.locator("#verdict tr", has_text="Speed-up").first.locator("td").last.bounding_box()
    assert last["x"] + last["width"] < 390


def test_a_switch_that_matters_is_added_as_a_row_and_opens_its_graph(app, seeded, page):
    id = made.with_each_switch(analyse(Store(seeded.home).load(seeded.good), Store(seeded.home)), app.store).record.id
    page.goto(f"{app.url}?screen=experiment&show={id}")
    ranked = page.locator(".ow-ranking tbody tr")
    expect(ranked.locator("td")).to_have_text(["2.00×", "the same", "0.91×", "25% less"])
    expect(page.locator(".wb-found summary")).to_contain_text(["not timed (1)", "Left untried (1)"])
    expect(ranked.last).to_contain_text("recomputes 3 nodes; the same as memory_optimization_level=1")
    press(ranked.first, "Add as a row")
    expect(page.locator("#change")).to_contain_text("enable_mem_pattern=true against ort")
    press(ranked.last, "See the change")
    expect(page.locator("#after [aria-label=Variant] :checked")).to_have_text("ort:memory_optimization_level=2")
    expect(page.locator("#graph-pair")).to_contain_text("ort · execution → ort:memory_optimization_level=2")
