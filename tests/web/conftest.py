import shutil
import socket
from types import SimpleNamespace

import pytest

import workbench
from tests.stores import shared_store
from tests.web.driving import BRANCHING, FAILING, OWN_MODEL, PYTHON, running_app
from workbench.results.store import Store


@pytest.fixture(scope="session")
def seeded(tmp_path_factory):
    """A store with two real comparisons: one that went well, and one whose ort variant failed."""

    def fill():
        variants = ["eager", "ort", "ort:memory_optimization_level=1"]
        workbench.compare("mlp", variants, size="tiny", steps=12, device="cpu", progress=False)
        workbench.compare(OWN_MODEL, steps=5, device="cpu", progress=False)

    store = Store(shared_store(tmp_path_factory.getbasetemp(), "web", fill))
    ids = {store.load(id).experiment.workload.model: id for id in store.ids()}
    return SimpleNamespace(home=store.home, good=ids["mlp"], failed=ids[OWN_MODEL])


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Its Hub is a port that takes connections and never answers."""
    home, cwd = tmp_path_factory.mktemp("store"), tmp_path_factory.mktemp("cwd")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}", "HF_HUB_OFFLINE": "0", "no_proxy": "*"}
        hub["CXX"] = "false"  # A search gives up on torch.compile at once.
        with running_app([*PYTHON, "--model", BRANCHING, "--model", FAILING], home, cwd, **hub) as (process, url):
            yield SimpleNamespace(url=url, pid=process.pid, cwd=cwd, store=Store(home), environment=hub)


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


@pytest.fixture
def page(page, server):
    """A page that fails its test if it asks another host for anything, or if a script of it throws."""
    faults = []

    def check(request):
        if not request.url.removeprefix("blob:").startswith((server.url, "data:")):
            faults.append(request.url)

    page.context.on("request", check)
    # A request that the page's policy blocked would not show above.
    page.context.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    page.context.on("weberror", lambda error: faults.append(str(error.error)))
    yield page
    assert not faults
