"""The Experiment screen, before anything runs."""

import json

import pytest

from tests.web.driving import (
    choose,
    download,
    expect,
    press,
    row,
    settled,
    type_hub_id,
    unfold,
    upload,
    variants,
    visit,
)
from workbench.experiment.switches import SWITCHES
from workbench.inputs.request import build_experiment, parse_experiment
from workbench.ui.forms import PRESETS

pytestmark = pytest.mark.browser
EXCHANGE = "**/component_server/"
CALM = "ort:allow_spinning=false"


@pytest.fixture
def form(app, page, tmp_path):
    """A page whose form holds eager and ort on bert."""
    load(visit(page, app.url), build_experiment("bert"), tmp_path)
    return page


def load(page, experiment, folder):
    (folder / "experiment.json").write_text(experiment.model_dump_json())
    upload(page, "Load experiment", folder / "experiment.json")
    model = experiment.workload.model
    expect(page.locator("#hub-id" if model.startswith("hf:") else "#model")).to_have_value(model.removeprefix("hf:"))


def saved(page):
    return parse_experiment(download(page, page.get_by_role("button", name="Save experiment")).read_bytes())


def test_variants_are_edited_saved_and_loaded(form, tmp_path):
    choose(form, "memory_optimization_level", "1")
    press(form, "Duplicate")
    form.get_by_label("Name", exact=True).press_sequentially("<b>my own</b>")
    form.get_by_role("checkbox", name="allow_spinning").click()
    expect(row(form, 2)).to_contain_text("<b>my own</b>")
    expect(form.locator("#switch-allow_spinning")).to_contain_text("Changed from true")
    press(form, "Edit eager")
    form.get_by_role("checkbox", name="gradient_checkpointing").click()
    choose(form, "Size", "tiny")
    form.get_by_label("Batch size", exact=True).fill("3")
    form.get_by_label("LoRA rank").fill("8")
    unfold(form, "Budget and training")
    choose(form, "Padding", "longest")
    form.get_by_label("Learning rate").press_sequentially("1e-4")

    experiment = saved(form)
    assert (
        experiment.workload == build_experiment("bert", size="tiny", batch_size=3, lora=8, padding="longest").workload
    )
    assert experiment.lr == 1e-4
    assert [(variant.name, variant.switches) for variant in experiment.variants] == [
        ("eager:gradient_checkpointing=true", {"gradient_checkpointing": True}),
        ("ort:memory_optimization_level=1", {"memory_optimization_level": 1}),
        ("<b>my own</b>", {"memory_optimization_level": 1, "allow_spinning": False}),
    ]

    choose(form, "Model", "mlp")
    expect(form.get_by_label("Sequence length")).to_be_disabled()
    load(form, experiment, tmp_path)
    assert saved(form) == experiment


def test_a_refusal_names_its_file_and_replaces_the_last(form, tmp_path):
    for name in ("first.json", "second.json"):
        (tmp_path / name).write_text("no experiment")
        upload(form, "Load experiment", tmp_path / name)
        expect(form.locator("#workload-notices p")).to_contain_text([f"{name} was not loaded. It is not JSON."])
    expect(form.locator("#workload-notices p")).to_have_count(1)


def test_no_click_loses_a_variant(form):
    form.get_by_role("checkbox", name="allow_spinning").click()
    choose(form, "Backend", "eager")
    assert variants(form) == ["eager", "eager#2"]
    choose(form, "Backend", "ort")
    assert variants(form) == ["eager", CALM], "the switches return with their backend"

    form.get_by_role("button", name="ORT or torch.compile?").click()
    assert variants(form) == [*PRESETS[3].draft.names, CALM], "a question keeps the user's own variants"
    expect(form.locator("#model")).to_have_value("bert")
    press(form, f"Edit {CALM}")
    before = variants(form)
    # Slow enough for the next row to move under the pointer between the two clicks.
    row(form, 0).get_by_role("button", name="Remove").dblclick(delay=200)
    assert variants(form) == before[1:]
    expect(form.locator(".wb-current")).to_contain_text("allow_spinning")

    press(form, "Undo")
    assert variants(form) == before
    form.keyboard.press("Control+z")
    assert variants(form) == ["eager", CALM]
    press(form, "Redo")
    assert variants(form)[2] == "compile:recipe=fast"


def test_the_form_outlives_a_reload_a_link_and_a_lost_connection(app, stored, page):
    visit(page, app.url, stored.good)
    page.get_by_role("tab", name="Experiment").click()
    expect(row(page, 1)).to_contain_text("match")
    expect(page.get_by_label("Device", exact=True)).to_have_value("auto")
    page.get_by_label("Batch size", exact=True).fill("5")

    page.route(EXCHANGE, lambda route: route.abort())
    page.get_by_label("Name", exact=True).fill("typed offline")
    expect(page.locator("#connection")).to_contain_text("does not answer")
    page.unroute(EXCHANGE)
    assert variants(page)[2] == "typed offline"
    expect(page.locator("#connection")).to_be_hidden()

    page.route(EXCHANGE, lambda route: route.abort(), times=1)
    press(page, "Add variant")
    page.reload()
    assert f"show={stored.good}" in page.url
    expect(row(page, 3)).to_be_visible()
    assert variants(page) == ["eager", "ort", "typed offline", "ort#2"]
    expect(page.get_by_label("Batch size", exact=True)).to_have_value("5")
    press(page, "Undo")
    assert len(variants(page)) == 3


def test_typing_ahead_of_a_slow_answer_loses_nothing(form):
    name, held = form.get_by_label("Name", exact=True), []
    name.fill("first")
    settled(form)
    form.route(EXCHANGE, lambda route: held.append(route), times=1)
    press(form, "Add variant")
    name.press_sequentially("sec")
    while not held:
        form.wait_for_timeout(20)
    held[0].continue_()
    name.press_sequentially("ond one", delay=15)
    assert variants(form) == ["eager", "first", "second one"]
    expect(name).to_have_value("second one")

    form.get_by_label("Precision").focus()
    for _ in range(2):
        form.keyboard.press("Tab")
    expect(form.get_by_label("Device", exact=True)).to_be_focused()
    expect(form.locator("select:open, [role=listbox]")).to_have_count(0)


def test_switches_are_searched_checked_imported_and_exported(app, form):
    choose(form, "Device", "cpu")
    expect(form.locator("#switch-loss_as_submodule")).to_contain_text("Cannot matter here: every label")
    search = form.get_by_label("Search switches")
    search.fill("e")
    expect(form.locator(".wb-switch:visible")).to_have_count(len(SWITCHES))
    expect(form.locator("#set-enable_tuning")).to_be_disabled()
    expect(form.locator("#switch-enable_tuning")).to_contain_text("Unavailable: it needs a CUDA device")
    expect(form.locator("#set-json_config_path")).to_be_disabled()
    for item in ("FALLBACK_UNSUPPORTED_DATA", "FALLBACK_UNSUPPORTED_DEVICE"):
        form.get_by_role("checkbox", name=item).click()
    assert variants(form)[1] == "ort:fallback_policy=FALLBACK_UNSUPPORTED_DEVICE+FALLBACK_UNSUPPORTED_DATA"
    expect(form.get_by_role("checkbox", name="FALLBACK_DISABLE")).not_to_be_checked()
    form.get_by_label("onnx_opset_version").fill("7")
    expect(form.locator("#variants [role=alert]")).to_contain_text("from 12 to 20")
    press(form, "Run comparison")
    expect(form.locator("#board-notices")).to_contain_text("from 12 to 20")
    press(form, "Reset switches")
    search.fill("ORTMODULE_MEMORY_OPT_LEVEL=1")
    expect(form.locator(".wb-switch > label")).to_have_text(["memory_optimization_level"])

    unfold(form, "Import and export")
    form.get_by_label("Switches to import").fill(
        'os.environ.setdefault("ORTMODULE_MEMORY_OPT_LEVEL", "1")\n'
        'os.environ.update({"ORTMODULE_LOG_LEVEL": "INFO", "ORTMODULE_CACHE_DIR": "/tmp"})\n'
        "export ORTMODULE_ONNX_OPSET_VERSION=$OPSET\n"
    )
    press(form, "Import switches")
    said = ["Imported 2 switches", "ORTMODULE_ONNX_OPSET_VERSION", "Skipped ORTMODULE_CACHE_DIR"]
    expect(form.locator("#import-notices p")).to_contain_text(said)
    expect(form.locator("#set-memory_optimization_level")).to_have_value("1")
    exports = form.locator("#exports pre")
    expect(exports.nth(0)).to_contain_text("recipe='stock', memory_optimization_level=1, log_level='INFO')")
    expect(exports.nth(1)).to_contain_text("export ORTMODULE_MEMORY_OPT_LEVEL=1")
    assert json.loads(exports.nth(2).inner_text()) == {"DebugOptions": {"LogLevel": "INFO"}}
    expect(form.locator("#exports")).to_contain_text("cannot carry memory_optimization_level")
    assert not app.store.ids()


def test_data_is_checked_in_the_forms_own_words(app, form, tmp_path):
    checks, file = form.locator("#checks"), tmp_path / "reviews.csv"
    file.write_text("review,rating\n" + "".join(f"words on film number {n},{1 + n % 4}\n" for n in range(40)))
    upload(form, "Upload data", file)
    expect(checks).to_contain_text("in 4 classes by column 'rating'")

    file.write_text("title,blurb\n" + "".join(f"a short title {n},some more words on number {n}\n" for n in range(40)))
    upload(form, "Upload data", file)
    expect(checks.get_by_role("alert")).to_contain_text("“Text column”")
    choose(form, "Text column", "blurb")
    expect(checks).to_contain_text("40 texts from column 'blurb'")
    expect(checks.locator(".wb-warning")).to_contain_text("made up")

    choose(form, "Model", "vit")
    expect(checks.get_by_role("alert")).to_contain_text("reviews.csv")
    assert str(app.store.home) not in checks.inner_text()

    unfold(form, "Budget and training")
    form.get_by_label("Processes").fill("0")
    expect(checks.get_by_role("alert").first).to_contain_text("“Processes” should be")
    assert not [word for word in ("--", "`", "nproc") if word in checks.inner_text() + form.inner_text("#extras")]


def test_a_hub_that_does_not_answer_holds_up_nothing(form, tmp_path):
    (tmp_path / "texts.txt").write_text("one line of text\nand another\n")
    upload(form, "Upload data", tmp_path / "texts.txt")
    expect(form.locator("#checks")).to_contain_text("2 texts")
    type_hub_id(form, "nobody/silent")
    with form.expect_response(lambda answer: "component_server" in answer.url and "Checking the" in answer.text()):
        press(form, "Run comparison")
    press(form, "Add variant")
    assert len(variants(form)) == 3
    for place in ("#checks", "#board-notices"):
        expect(form.locator(place)).to_contain_text("Hub cannot be reached")
    press(form, "Check again")
    expect(form.locator("#checks")).to_contain_text("Checking the model and texts.txt")


def test_no_way_through_the_form_reaches_a_file_of_the_server(app, page, tmp_path):
    model = tmp_path / "model.py"
    model.write_text("def build(): ...")
    visit(page, app.url)
    for experiment, reason in (
        (build_experiment(f"{model}:build"), "named when it started"),
        (build_experiment(f"hf:{tmp_path}"), "takes a Hub id"),
        (build_experiment("bert", data=model), "only data that was uploaded"),
        (build_experiment("mlp", [f"ort:ortmodule_cache_dir={tmp_path}"]), "cannot set ortmodule_cache_dir"),
    ):
        load(page, experiment, tmp_path)
        press(page, "Run comparison")
        expect(page.locator("#board-notices [role=alert]")).to_contain_text(reason)
        assert "`" not in page.inner_text("#board-notices")
    assert not app.store.ids()
