"""The panel in a real JupyterLab."""

import json
import subprocess
import sys
import time

import nbformat
import pytest
from playwright.sync_api import expect

from tests.notebook.jupyter import use_own_jupyter

CELLS = [
    """import workbench

def my_model():
    import torch
    from torch import nn
    layers = nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 2))
    return layers, [(torch.randn(8, 16), torch.randint(2, (8,))) for _ in range(4)], nn.CrossEntropyLoss()

panel = workbench.panel(my_model)
panel""",
    'print("the kernel is", "free" if panel.result is None else "late")',
]


@pytest.fixture
def lab(monkeypatch, tmp_path):
    """The address of a notebook in a JupyterLab of its own, which asks nothing of the internet."""
    use_own_jupyter(monkeypatch, tmp_path)
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in CELLS])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, tmp_path / "panel.ipynb")
    settings = tmp_path / "jupyter_config_dir/lab/user-settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True)
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false", "checkForUpdates": false}')
    flags = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--LabApp.expose_app_in_browser=True"]
    flags += ["--LabApp.extension_manager=readonly", '--ServerApp.jpserver_extensions={"jupyter_lsp": False}']
    server = subprocess.Popen([sys.executable, "-m", "jupyterlab", *flags], cwd=tmp_path)
    try:
        announcement = tmp_path / f"jupyter_runtime_dir/jpserver-{server.pid}.json"
        while not announcement.with_name(f"jpserver-{server.pid}-open.html").exists():
            assert server.poll() is None, "JupyterLab did not start"
            time.sleep(0.2)
        found = json.loads(announcement.read_text())
        yield found["url"], f"doc/tree/panel.ipynb?token={found['token']}"
    finally:
        server.terminate()
        server.wait(60)


@pytest.mark.browser
def test_from_a_function_in_a_cell_to_results_graphs_a_report_and_another_run(lab, page):
    origin, path = lab
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.set_default_timeout(180_000)
    page.goto(origin + path)
    page.wait_for_function("window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'")

    def run_cell(index):
        page.evaluate(f"jupyterapp.shell.currentWidget.content.activeCellIndex = {index}")
        page.evaluate("jupyterapp.commands.execute('notebook:run-cell')")

    def press(name):
        page.get_by_role("button", name=name, exact=True).click()

    def enter(label, text):
        page.get_by_label(label, exact=True).fill(text)
        page.keyboard.press("Enter")

    run_cell(0)
    page.get_by_placeholder("switches by name").fill("spinning")
    page.get_by_role("checkbox", name="allow_spinning").uncheck()
    page.get_by_role("button", name="ort:allow_spinning=false").wait_for()
    expect(page.locator(".owp-variant:visible")).to_have_count(2)
    page.get_by_text("More settings").click()
    enter("Steps", "12")
    press("Run comparison")
    page.get_by_role("button", name="Cancel").wait_for()
    run_cell(1)
    assert "the kernel is free" in page.evaluate("JSON.stringify(jupyterapp.shell.currentWidget.model.toJSON().cells)")

    page.locator(".ow-findings", has_text="trained the same model as PyTorch").wait_for()
    page.locator(".ow-plot", has_text="Whiskers").locator(".point").first.wait_for()
    press("Graphs")
    page.locator(".owg svg").first.wait_for()
    press("Netron")
    for pane in range(2):
        page.locator("iframe[title=Netron]").nth(pane).scroll_into_view_if_needed()
        page.locator("iframe[title=Netron]").nth(pane).content_frame.locator(".node").first.wait_for(state="attached")
    press("Report")
    with page.expect_download() as download:
        press("Download JSON")
    report = json.loads(download.value.path().read_text())
    assert [variant["name"] for variant in report["variants"]] == ["eager", "ort:allow_spinning=false"]

    press("Recompute")
    page.locator(".owp-plan input").first.check()
    press("Run as a new variant")
    page.locator(".ow-running", has_text="recompute_plans=").wait_for()
    press("Cancel")
    page.locator(".ow-findings", has_text="The comparison was cancelled").wait_for()
    assert [url for url in requests if not url.startswith((origin, "blob:", "data:"))] == []
