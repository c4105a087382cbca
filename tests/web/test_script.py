"""A script that was named when the app started."""

import json
import sys

import pytest

from tests.takeover.test_own_loop import HEAD, WITH_A_LOADER
from tests.web.driving import download, expect, press, running_app, settled, unfold, upload, visit
from tests.web.test_running import finish
from workbench.results.store import Store

pytestmark = pytest.mark.browser


def test_a_script_runs_with_its_own_arguments_and_no_others(browser, tmp_path):
    (tmp_path / "train.py").write_text(HEAD + WITH_A_LOADER)
    launch = ["sh", "-c", '"$0" -m workbench ui --model script:train.py "$@" -- --lr 0.05', sys.executable]
    with running_app(launch, tmp_path / "home", tmp_path) as (_, url), browser.new_context() as context:
        page = visit(context.new_page(), url)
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
    store = Store(tmp_path / "home")
    (record,) = map(store.load, store.ids())
    assert (record.experiment.optimizer, record.experiment.lr, record.variants[0].status) == ("sgd", 0.05, "ok")
