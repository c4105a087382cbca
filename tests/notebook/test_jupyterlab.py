"""The panel in a real JupyterLab. The tests share one page and one kernel, and each writes the cells that it runs."""

import json

import pytest
from playwright.sync_api import expect

from tests.notebook.jupyter import Notebook, jupyterlab, use_own_jupyter

pytestmark = pytest.mark.browser

PATIENCE_MS = 180_000
MODEL = """import workbench

def my_model():
    import torch
    from torch import nn
    layers = nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 2))
    return layers, [(torch.randn(8, 16), torch.randint(2, (8,))) for _ in range(4)], nn.CrossEntropyLoss()
"""
TIDY = """import ipywidgets
from workbench.notebook import jobs
for job in jobs.going():
    job.run.cancel()
    job.run.wait()
ipywidgets.Widget.close_all()
"""
# The page asks for all widgets, and the run ends while the kernel gathers them.
END_AT_RELOAD = """import ipywidgets
gather = panel.get_state
def ending(*arguments, **keywords):
    global gathered
    gathered += 1
    if gathered == 2:  # ipywidgets gathers twice, and sends the second.
        panel.cancel()
        panel.wait()
    return gather(*arguments, **keywords)
gathered, panel.get_state = 0, ending
"""


@pytest.fixture(scope="module")
def lab(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    with pytest.MonkeyPatch.context() as patch:
        use_own_jupyter(patch, folder)
        patch.setenv("ORT_WORKBENCH_HOME", str(folder / "home"))
        patch.setenv("ORT_WORKBENCH_EVIDENCE", "none")
        window = {"width": 1280, "height": 900}
        with jupyterlab(folder, ["", ""]) as address, browser.new_context(viewport=window) as context:
            context.set_default_timeout(PATIENCE_MS)
            yield Notebook(context.new_page(), *address)


@pytest.fixture
def notebook(lab):
    lab.run(0, TIDY)
    lab.run(1, "pass")
    return lab


def test_keys_and_clicks_do_in_the_form_what_they_say(notebook):
    page = notebook.page
    notebook.run(0, 'import workbench\nworkbench.panel("mlp", size="tiny")')
    names = page.locator(".owp-variant:visible")
    for control in (page.get_by_label("Model", exact=True), notebook.button("Add")):
        control.focus()
        for key in "mdd":
            page.keyboard.press(key)
    assert [cell["cell_type"] for cell in notebook.cells()] == ["code", "code"]

    notebook.enter("memory_optimization_level", "1.5")
    page.get_by_text("must be a whole number from 0 to 2").wait_for()
    notebook.button("Undo").click()
    page.get_by_role("checkbox", name="dropout").check()
    page.get_by_role("checkbox", name="layer_norm").check()
    notebook.button("B ort:torch_kernels=dropout+layer_norm").wait_for()
    notebook.button("Add").click()
    expect(names).to_have_count(3, timeout=PATIENCE_MS)
    notebook.button("Remove").dblclick()
    notebook.button("Make baseline").click()
    expect(names).to_have_text(["ort:torch_kernels=dropout+layer_norm", "eager"], timeout=PATIENCE_MS)


def test_from_a_flipped_switch_to_its_figures_its_graphs_a_report_and_another_run(notebook):
    page = notebook.page
    notebook.run(0, MODEL + "panel = workbench.panel(my_model, steps=12)\npanel")
    page.get_by_role("checkbox", name="use_static_shape").check()
    notebook.button("Run this change").click()
    row = page.locator(".owp-score", has_text="ort:use_static_shape=true")
    row.get_by_role("group", name="Same training?").get_by_text("match").wait_for()
    page.locator(".ow-variants .ow-tag", has_text="match").first.wait_for()
    expect(row.get_by_role("group", name="Against its origin")).to_contain_text("×")
    page.locator(".ow-plot", has_text="Whiskers").locator(".point").first.wait_for()

    row.get_by_role("button", name="See in the graph").click()
    expect(page.get_by_label("After").locator(":checked")).to_contain_text("static_shape", timeout=PATIENCE_MS)
    page.locator(".owx-explorer").scroll_into_view_if_needed()
    before, after = (page.frame_locator(f'iframe[title="Netron: {side}"]') for side in ("before", "after"))
    notebook.button("What did ORT fuse?").click()
    for pane, kind, operator, colour in (
        (before, "removed", "Erf", "rgb(194, 84, 10)"),
        (after, "added", "Gelu", "rgb(26, 115, 196)"),
    ):
        node = pane.locator(f".node.{kind}", has_text=operator).first
        expect(node.locator(".node-item path").first).to_have_css("fill", colour, timeout=PATIENCE_MS)
        expect(node).to_be_visible()
    notebook.button("Report").click()
    with page.expect_download() as download:
        notebook.button("Download JSON").click()
    report = json.loads(download.value.path().read_text())
    assert [variant["name"] for variant in report["variants"]] == ["eager", "ort", "ort:use_static_shape=true"]

    notebook.button("Recompute").click()
    page.locator(".owp-plan input").first.check()
    expect(page.locator(".owp-answers")).not_to_be_in_viewport()
    notebook.button("Run as a new variant").click()
    expect(page.locator(".owp-score", has_text="recompute_plans=")).to_be_in_viewport(timeout=PATIENCE_MS)

    notebook.run(1, "panel.cancel()\npanel.wait()\n" + MODEL.replace("64", "32"))
    expect(row).to_contain_text("my_model was defined anew", timeout=PATIENCE_MS)
    expect(page.locator(".owp-advice .ow-lead")).to_have_count(0)
    assert [url for url in notebook.requests if not url.startswith((notebook.origin, "blob:", "data:"))] == []


def test_a_run_plots_as_it_goes_outlives_its_cell_and_can_be_cancelled(notebook):
    page = notebook.page
    notebook.run(0, MODEL + "panel = workbench.panel(my_model, variants=['eager'], steps=10**6)\npanel")
    notebook.enter("Name", "mine")
    notebook.button("Run comparison").click()
    curve = page.locator(".owp-live-plots .js-line").first
    drawn = curve.get_attribute("d")
    expect(curve).not_to_have_attribute("d", drawn, timeout=PATIENCE_MS)

    notebook.run(1, "assert not workbench.panel('mlp')._runner.running")  # Another model's panel leaves it alone.
    (error,) = notebook.interrupt(1, "panel.wait()")
    assert error["traceback"] == ["Interrupted. The run goes on."]
    notebook.run(0)
    notebook.button("A mine").wait_for()
    curve.wait_for(state="attached")
    expect(notebook.button("Run comparison")).to_be_disabled()
    notebook.button("Cancel").click()
    page.locator(".owp .ow-findings", has_text="The comparison was cancelled").wait_for()
    expect(notebook.button("Run comparison")).to_be_enabled(timeout=PATIENCE_MS)
    expect(curve).to_have_count(0)


def test_a_reload_finds_the_panel_of_a_run_that_ends_meanwhile_and_a_saved_result(notebook):
    page = notebook.page
    notebook.run(0, MODEL + "panel = workbench.panel(my_model, variants=['eager'], steps=10**6)\npanel")
    stored = page.get_by_label("Stored comparisons").locator("option")
    stored.first.wait_for(state="attached")
    before = stored.count()
    outputs = notebook.run(1, "workbench.compare(my_model, ['eager'], steps=2)")
    assert not any("widget" in kind for output in outputs for kind in output.get("data", ()))
    expect(stored).to_have_count(before + 1, timeout=PATIENCE_MS)

    notebook.button("Run comparison").click()
    page.locator(".owp-live-plots .js-line").first.wait_for(state="attached")
    notebook.save()
    notebook.run(1, END_AT_RELOAD)
    page.reload()
    page.locator(".owp .ow-findings", has_text="The comparison was cancelled").wait_for()
    expect(notebook.button("Run comparison")).to_be_enabled(timeout=PATIENCE_MS)
    expect(notebook.button("Cancel")).to_be_hidden()
    assert "Error displaying widget" not in page.locator(".jp-Notebook").text_content()


def test_a_line_is_copied_and_the_result_and_its_plots_outlive_the_kernel(notebook):
    page = notebook.page
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    notebook.run(0, MODEL + "panel = workbench.panel(my_model, ['eager'], steps=12)\npanel")
    notebook.run(1, "panel.run()\nworkbench.notebook.Results(panel.wait())")
    notebook.button("Copy").click()
    assert page.evaluate("navigator.clipboard.readText()").startswith("workbench.compare(my_model, variants=")
    notebook.run(1, "pass")
    saved, plot = page.locator(".ow-saved"), page.locator(".ow-saved img").first
    plot.wait_for(state="attached")
    expect(saved).to_be_hidden()

    notebook.save()
    page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    plot.wait_for()
    expect(notebook.button("Run comparison")).to_be_hidden()
    page.reload()
    plot.wait_for()
    expect(saved).to_contain_text("Step time")
    error = page.get_by_text("Error displaying widget")
    error.wait_for(state="attached")
    expect(error).to_be_hidden()
