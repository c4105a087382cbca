"""A script that was named when the app started."""

import json

import pytest

from tests.web.driving import choose, download, expect, finish, press, settled, unfold, upload, visit

pytestmark = pytest.mark.browser


def test_a_script_runs_with_its_own_arguments_and_no_others(app, page, tmp_path):
    visit(page, app.url)
    choose(page, "Model", page.locator("#model option", has_text="train.py").get_attribute("value"))
    expect(page.get_by_label("Precision")).to_be_disabled()
    unfold(page, "Budget and training")
    page.get_by_label("Steps", exact=True).fill("2")
    settled(page)
    saved = json.loads(download(page, page.locator("#save")).read_text())
    assert saved["workload"]["model"] == "script:train.py -- --lr 0.05" and "optimizer" not in saved

    def run(model):
        saved["workload"]["model"], saved["variants"] = model, saved["variants"][:1]
        (tmp_path / "saved.json").write_text(json.dumps(saved))
        upload(page, "Load experiment", tmp_path / "saved.json")
        settled(page)
        press(page, "Run comparison")

    run("script:train.py -- --lr 0.05")
    expect(page.locator(".wb-run")).to_be_visible()
    finish(page)
    run("script:train.py -- --lr 9")
    expect(page.get_by_role("alert").first).to_contain_text("only the files that were named when it started")
    (record,) = map(app.store.load, app.store.ids())
    assert (record.experiment.optimizer, record.experiment.lr, record.variants[0].status) == ("sgd", 0.05, "ok")
