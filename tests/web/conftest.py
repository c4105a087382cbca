import shutil
import socket
import sys
from types import SimpleNamespace

import pytest

import workbench
from tests.stores import shared_store
from tests.takeover.test_own_loop import HEAD, WITH_A_LOADER
from tests.web.driving import BRANCHING, OWN_MODEL, running_app
from workbench.results.store import Store


@pytest.fixture(scope="session")
def seeded(tmp_path_factory):
    """A store with two real comparisons: one that went well, and one whose ort variant failed."""

    def fill():
        variants = ["eager", "ort", "ort:memory_optimization_level=1"]
        workbench.compare("mlp", variants, size="tiny", steps=12, device="cpu", progress=False)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("ORT_WORKBENCH_EVIDENCE", "none")
            workbench.compare(OWN_MODEL, steps=3, device="cpu", progress=False)

    store = Store(shared_store(tmp_path_factory.getbasetemp(), "web", fill))
    ids = {store.load(id).experiment.workload.model: id for id in store.ids()}
    return SimpleNamespace(home=store.home, good=ids["mlp"], failed=ids[OWN_MODEL])


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Its Hub is a port that takes connections and never answers."""
    home, cwd = tmp_path_factory.mktemp("store"), tmp_path_factory.mktemp("cwd")
    (cwd / "train.py").write_text(HEAD + WITH_A_LOADER)
    command = [sys.executable, "-m", "workbench", "ui", "--port", "0", "--model", BRANCHING]
    command += ["--model", "script:train.py", "--", "--lr", "0.05"]
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}", "HF_HUB_OFFLINE": "0", "no_proxy": "*"}
        with running_app(command, home, cwd, **hub) as (process, url):
            yield SimpleNamespace(url=url, pid=process.pid, cwd=cwd, store=Store(home))


@pytest.fixture
def app(server):
    """The running app, with an empty store."""
    yield server
    shutil.rmtree(server.store.home / "comparisons", ignore_errors=True)


@pytest.fixture
def stored(app, seeded):
    """Puts the seeded comparisons in the app's store."""
    shutil.copytree(seeded.home / "comparisons", app.store.home / "comparisons", dirs_exist_ok=True)
    return seeded


@pytest.fixture(scope="module")
def window(browser, server):
    """A tab keeps its form to itself, so the tests can share one cache, which spares each a third of its first load."""
    faults = []

    def check(request):
        if not request.url.removeprefix("blob:").startswith((server.url, "data:")):
            faults.append(request.url)

    with browser.new_context(viewport={"width": 1440, "height": 1000}) as context:
        context.set_default_timeout(60_000)
        context.on("request", check)
        # A request that the page's policy blocked would not show above.
        context.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        context.on("weberror", lambda error: faults.append(str(error.error)))
        yield SimpleNamespace(context=context, faults=faults)


@pytest.fixture
def page(window):
    """A tab that fails its test if it asks another host for anything, or if a script of it throws."""
    window.faults.clear()
    with window.context.new_page() as page:
        yield page
    assert not window.faults
