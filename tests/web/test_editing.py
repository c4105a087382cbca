import json

import pytest

from tests.web.driving import choose, download, expect, press, type_model, unfold, upload, visit
from workbench.experiment.switches import SWITCHES
from workbench.inputs.preparing import build_experiment, parse_experiment

pytestmark = pytest.mark.browser


def saved(page):
    return download(page, page.get_by_role("button", name="Save experiment"))


def test_variants_are_edited_saved_and_loaded(app, page, tmp_path):
    visit(page, app.url)
    rows = page.locator("#variants li")
    expect(page.locator("#device-reason")).to_contain_text(
        "CUDA" if "on cuda" in page.inner_text("#run-bar") else "CPU"
    )
    page.get_by_role("button", name="What does recompute trade?").click()
    expect(rows).to_have_count(3)
    expect(page.locator("#switch-memory_optimization_level input")).to_have_value("2")
    press(rows.nth(1), "Duplicate")
    expect(page.locator("#switch-memory_optimization_level input")).to_have_value("1")
    page.get_by_label("Name", exact=True).press_sequentially("<b>mine</b>")
    page.get_by_role("checkbox", name="allow_spinning").click()
    expect(rows.nth(3)).to_contain_text("<b>mine</b>")
    expect(page.locator("#switch-allow_spinning")).to_contain_text("Changed from true")
    press(rows.nth(2), "Remove")
    expect(rows).to_have_count(3)
    press(page, "Edit ort")
    page.get_by_role("radio", name="eager").check()
    expect(page.get_by_text("The backend eager takes no switches")).to_be_visible()
    choose(page, "Size", "tiny")
    page.get_by_label("Batch size").fill("3")

    file = tmp_path / "experiment.json"
    file.write_bytes(saved(page).read_bytes())
    experiment = parse_experiment(file.read_bytes())
    assert (experiment.workload.model, experiment.workload.size, experiment.workload.batch_size) == ("bert", "tiny", 3)
    assert [(variant.name, variant.switches) for variant in experiment.variants] == [
        ("eager", {}),
        ("ort:memory_optimization_level=1", {"memory_optimization_level": 1}),
        ("<b>mine</b>", {"memory_optimization_level": 1, "allow_spinning": False}),
    ]

    for count in range(4, 9):
        press(page, "Add variant")
        expect(rows).to_have_count(count)
    expect(page.get_by_role("button", name="Add variant")).to_be_disabled()
    choose(page, "Model", "mlp")
    expect(page.get_by_label("Sequence length")).to_be_disabled()
    upload(page, "Load experiment", file)
    expect(rows).to_have_count(3)
    expect(page.locator("#model input")).to_have_value("bert")
    assert parse_experiment(saved(page).read_bytes()) == experiment


def test_switches_are_searched_checked_imported_and_exported(app, page):
    visit(page, app.url)
    choose(page, "Device", "cpu")
    search = page.get_by_label("Search switches")
    search.fill("e")
    expect(page.locator(".wb-switch:visible")).to_have_count(len(SWITCHES))
    expect(page.locator("#switch-enable_tuning input")).to_be_disabled()
    expect(page.locator("#switch-enable_tuning")).to_contain_text("Unavailable: it needs a CUDA device")
    expect(page.locator("#switch-json_config_path input")).to_be_disabled()
    search.fill("ORTMODULE_LOG_LEVEL")
    expect(page.locator(".wb-switch:visible")).to_have_count(1)
    choose(page.locator("#switch-log_level"), "log_level", "INFO")
    search.fill("")

    page.locator("#switch-memory_optimization_level input").fill("7")
    expect(page.locator("#variants [role=alert]")).to_contain_text("from 0 to 2")
    press(page, "Run comparison")
    expect(page.locator("#run-bar [role=alert]")).to_contain_text("from 0 to 2")

    unfold(page, "Import and export")
    page.get_by_label("Switches to import").fill("export ORTMODULE_MEMORY_OPT_LEVEL='1'  # saves memory")
    press(page, "Import switches")
    expect(page.locator("#switch-memory_optimization_level input")).to_have_value("1")
    exports = page.locator("#exports pre")
    expect(exports.nth(0)).to_contain_text("wrap(model, log_level='INFO', memory_optimization_level=1)")
    expect(exports.nth(1)).to_contain_text("export ORTMODULE_MEMORY_OPT_LEVEL=1")
    assert json.loads(exports.nth(2).inner_text()) == {"DebugOptions": {"LogLevel": "INFO"}}
    expect(page.locator("#exports")).to_contain_text("cannot carry memory_optimization_level")
    press(page, "Reset switches")
    expect(page.locator("#variants .wb-chip")).to_have_count(0)
    assert not app.store.ids()


def test_no_way_through_the_form_reaches_a_file_of_the_server(app, page, tmp_path):
    model = tmp_path / "model.py"
    model.write_text("def build(): ...")
    refusal = page.locator("#run-bar [role=alert]")
    visit(page, app.url)
    for name, reason in ((f"{model}:build", "named when it started"), (f"hf:{tmp_path}", "takes a Hub id")):
        type_model(page, name)
        press(page, "Run comparison")
        expect(refusal).to_contain_text(reason)

    file = tmp_path / "experiment.json"
    for experiment, reason in (
        (build_experiment("bert", data=model), "only data that was uploaded"),
        (build_experiment("mlp", [f"ort:ortmodule_cache_dir={tmp_path}"]), "cannot set ortmodule_cache_dir"),
    ):
        file.write_text(experiment.model_dump_json())
        upload(page, "Load experiment", file)
        expect(page.locator("#model input")).to_have_value(experiment.workload.model)
        press(page, "Run comparison")
        expect(refusal).to_contain_text(reason)

    unfold(page, "Import and export")
    page.get_by_label("Switches to import").fill('{"DebugOptions": {"SaveONNX": true}}')
    press(page, "Import switches")
    expect(page.get_by_text("The app cannot set save_onnx")).to_be_visible()
    assert not app.store.ids()


def test_an_edit_made_just_as_the_last_one_is_answered_is_shown(app, page):
    visit(page, app.url).wait_for_timeout(1000)
    answers = []
    page.route("**/queue/data*", lambda route: answers.append((route, route.fetch())), times=1)
    press(page, "Add variant")
    while not answers:
        page.wait_for_timeout(50)
    # The server has closed its stream of answers, and the browser does not know yet.
    with page.expect_response("**/queue/join*"):
        press(page, "Add variant")
    page.wait_for_timeout(500)
    route, response = answers[0]
    route.fulfill(response=response)
    expect(page.locator("#variants li")).to_have_count(4, timeout=20_000)


def test_a_slow_edit_is_not_overtaken_by_the_next(app, page):
    name, held = visit(page, app.url).get_by_label("Name", exact=True), []
    page.route("**/queue/join*", lambda route: held.append(route), times=1)
    name.fill("first")
    while not held:
        page.wait_for_timeout(50)
    name.fill("second")
    page.wait_for_timeout(1000)
    held[0].continue_()
    page.wait_for_timeout(500)
    assert parse_experiment(saved(page).read_bytes()).variants[1].name == "second"
