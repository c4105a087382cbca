import base64
import socket
import threading
from datetime import datetime, timedelta
from types import SimpleNamespace

import onnx
import pytest
import uvicorn
from fastapi import FastAPI
from fastapi.responses import HTMLResponse
from fastapi.testclient import TestClient
from playwright.sync_api import expect

from workbench.errors import InputError
from workbench.ui.netron import netron_router, pane_url
from workbench.ui.netron.widget import NetronView

PREFIX = "/some/prefix"
KEYS = "a1/ort:x=1+2#2/exported", "a1/ort & co/execution"
PATIENCE_MS = 60_000

# Stands where Jupyter does, between the widget's own JavaScript and its own Python.
NOTEBOOK = """async ([source, version]) => {
    const handlers = {};
    const bytes = (text) => new DataView(Uint8Array.from(atob(text), (c) => c.charCodeAt(0)).buffer);
    const model = {
        get: (name) => ({ _version: version, height: 500 })[name],
        on: (event, handler) => (handlers[event] = handler),
        send: async (request) => {
            const [reply, buffers] = await window.kernel(request);
            handlers['msg:custom'](reply, buffers.map(bytes));
        },
    };
    const widget = await import(URL.createObjectURL(new Blob([source], { type: 'text/javascript' })));
    widget.default.render({ model, el: document.querySelector('div') });
    window.versionChanged = handlers['change:_version'];
}"""


@pytest.fixture(scope="module")
def app(trained):
    app = FastAPI()
    files = dict(zip(KEYS, (trained.files["exported"], trained.files["execution"]), strict=True))
    app.include_router(netron_router(files.get), prefix=PREFIX)
    frames = "".join(f'<iframe src="{pane_url(PREFIX, key)}" width=650 height=800></iframe>' for key in KEYS)
    app.get("/panes")(lambda: HTMLResponse(frames))
    app.get("/blank")(lambda: HTMLResponse("<div></div>"))
    return app


@pytest.fixture(scope="module")
def origin(app):
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


@pytest.fixture
def watched(page, origin):
    """A page two years from now, which records and stops every attempt to reach another host."""
    seen = SimpleNamespace(outside=[], errors=[])

    def stop(route):
        seen.outside.append(route.request.url)
        route.abort()

    page.context.route(lambda url: url.startswith("http") and not url.startswith(f"{origin}/"), stop)
    # An attempt that the security policy blocks never becomes a request, and shows only here.
    page.on("console", lambda message: "Content Security Policy" in message.text and seen.outside.append(message.text))
    page.on("pageerror", lambda error: seen.errors.append(error))
    page.clock.set_system_time(datetime.now() + timedelta(days=730))
    yield page
    assert (seen.outside, seen.errors) == ([], [])


def expect_nodes(frame, operator, count):
    nodes = frame.locator("g.graph-node").get_by_text(operator, exact=True)
    expect(nodes).to_have_count(count, timeout=PATIENCE_MS)
    expect(frame.locator("body")).to_have_class("default", timeout=PATIENCE_MS)
    assert nodes.first.bounding_box()["width"] > 0


@pytest.mark.browser
def test_two_panes_draw_their_graphs_offline_and_two_years_on(watched, origin):
    watched.goto(f"{origin}/panes")
    expect_nodes(watched.frame_locator("iframe >> nth=0"), "Erf", 3)
    expect_nodes(watched.frame_locator("iframe >> nth=1"), "GeluGrad", 3)
    assert watched.evaluate("new frames[0].Date().getFullYear()") > datetime.now().year
    assert watched.context.cookies() == []


@pytest.mark.browser
def test_a_pane_says_when_its_graph_is_gone(watched, origin):
    watched.goto(origin + pane_url(PREFIX, "deleted"))
    expect(watched.get_by_text("This graph is no longer available.")).to_be_visible(timeout=PATIENCE_MS)


@pytest.mark.browser
def test_the_widget_carries_netron_and_the_graph_itself(watched, origin, trained):
    view, replies, requests = NetronView(trained.files["exported"]), [], []
    view.send = lambda reply, buffers=(): replies.append([reply, [base64.b64encode(b).decode() for b in buffers]])

    def kernel(request):
        view._handle_custom_msg(request, [])
        return replies[-1]

    watched.expose_function("kernel", kernel)
    watched.goto(f"{origin}/blank")
    watched.on("request", lambda request: requests.append(request.url))
    watched.evaluate(NOTEBOOK, [str(view._esm), view._version])
    expect_nodes(watched.frame_locator("iframe"), "Erf", 3)
    view.show(trained.files["execution"])
    watched.evaluate("versionChanged()")
    expect_nodes(watched.frame_locator("iframe"), "GeluGrad", 3)
    assert [len(buffers) for _, buffers in replies] == [2, 1]
    assert not [url for url in requests if url.startswith("http")]


def test_the_widget_refuses_a_missing_file(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        NetronView().show(tmp_path / "absent.onnx")


def test_only_known_keys_and_files_are_served(app, trained):
    client, file = TestClient(app), trained.files["exported"]
    served = onnx.load_from_string(client.get(f"{PREFIX}/graph", params={"key": KEYS[0]}).content).graph
    assert served.node == onnx.load(file).graph.node
    assert {w.name for w in served.initializer} == {f"_original_module.{name}" for name in trained.module.state_dict()}
    assert client.get(f"{PREFIX}/graph", params={"key": str(file)}).status_code == 404
    for name in ("__init__.py", "index.html", "router.py", "..%2Fnetron%2Fview.js", "%2E%2E"):
        assert client.get(f"{PREFIX}/{name}").status_code == 404
    policy = client.get(pane_url(PREFIX, KEYS[0])).headers["content-security-policy"]
    assert policy.startswith("default-src 'none'")
    assert "*" not in policy and "http" not in policy
