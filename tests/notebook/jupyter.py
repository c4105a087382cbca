import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import nbformat


def use_own_jupyter(patch, folder):
    """Jupyter with this interpreter as its kernel, and none of the user's settings."""
    patch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        patch.setenv(name, str(folder / name.lower()))


@contextlib.contextmanager
def jupyterlab(folder, cells):
    """The origin and the path of a notebook in a JupyterLab of its own, which asks nothing of the internet."""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, folder / "panel.ipynb")
    settings = folder / "jupyter_config_dir/lab/user-settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True)
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false", "checkForUpdates": false}')
    flags = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--LabApp.expose_app_in_browser=True"]
    flags += ["--LabApp.extension_manager=readonly", '--ServerApp.jpserver_extensions={"jupyter_lsp": False}']
    server = subprocess.Popen([sys.executable, "-m", "jupyterlab", *flags], cwd=folder)
    try:
        announcement = folder / f"jupyter_runtime_dir/jpserver-{server.pid}.json"
        while not announcement.with_name(f"jpserver-{server.pid}-open.html").exists():
            assert server.poll() is None, "JupyterLab did not start"
            time.sleep(0.2)
        found = json.loads(announcement.read_text())
        yield found["url"], f"doc/tree/panel.ipynb?token={found['token']}"
    finally:
        server.terminate()
        server.wait(60)


class Notebook:
    """A notebook that is open in a browser."""

    def __init__(self, page, origin, path):
        self.page, self.origin, self.requests = page, origin, []
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(origin + path)
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'"
        )

    def run(self, index, source=None):
        """Run a cell to its end, and give what it put out."""
        outputs = self._execute(index, source)
        assert not [output for output in outputs if output["output_type"] == "error"], outputs
        return outputs

    def interrupt(self, index, source):
        """Run a cell that does not end by itself, with the signal that the Stop button sends a second later."""
        stop = "import os, signal, threading\nthreading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()\n"
        return self._execute(index, stop + source)

    def _execute(self, index, source):
        self.page.evaluate(
            """async ([index, source]) => {
                const notebook = jupyterapp.shell.currentWidget.content;
                notebook.activeCellIndex = index;
                if (source) notebook.activeCell.model.sharedModel.setSource(source);
                await jupyterapp.commands.execute('notebook:run-cell');
            }""",
            [index, source],
        )
        return self.cells()[index]["outputs"]

    def cells(self):
        return self.page.evaluate("jupyterapp.shell.currentWidget.model.toJSON().cells")

    def save(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.context.save()")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def enter(self, label, text):
        self.page.get_by_label(label, exact=True).fill(text)
        self.page.keyboard.press("Enter")
