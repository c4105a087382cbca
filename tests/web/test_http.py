"""The app's port: what it answers without its page, and behind a password and a proxy."""

import json
import socket
import sys
from pathlib import Path

import httpx
import pytest

from tests.web.driving import OWN_MODEL, ROOT, expect, press, running_app, variants, visit
from workbench.errors import InputError
from workbench.ui.web import serve

PREFIX, PASSWORD = "/user/me/proxy/7860", "öffne: dich"


@pytest.fixture
def client(app):
    with httpx.Client(base_url=app.url, timeout=60, trust_env=False) as client:
        yield client


def exchange(client, *edits, form=""):
    """What the Experiment screen is told after these edits."""
    components = client.get("config").json()["components"]
    (screen,) = (component["id"] for component in components if component["props"].get("elem_id") == "experiment")
    request = {"component_id": screen, "fn_name": "exchange", "session_hash": "direct"}
    return client.post("gradio_api/component_server/", json=request | {"data": {"form": form, "edits": edits}}).json()


def test_a_direct_call_cannot_set_a_switch_that_the_page_disables(app, client, tmp_path):
    config = tmp_path / "config.json"
    config.write_text(json.dumps({"DebugOptions": {"SaveONNX": True, "SaveONNXPath": str(tmp_path)}}))
    edit = {"action": "switch", "target": "json_config_path", "value": str(config)}
    answer = exchange(client, edit, {"action": "run", "id": "1"})
    while answer["askAgainMs"]:
        answer = exchange(client, form=answer["form"])
    assert "cannot set json_config_path" in answer["parts"]["board"]
    assert not app.store.ids()


def test_a_direct_call_cannot_pass_off_another_file_as_an_upload(app, client):
    private = app.cwd / "private.txt"
    private.write_text("not for browsers\n")
    for action in ("data", "experiment"):
        for path in (str(private), private.name, f"{app.url}theme.css"):
            assert "did not reach the app" in exchange(client, {"action": action, "value": path})["parts"]["board"]
    remote = {"fn_index": 0, "data": [{"path": f"{app.url}theme.css", "meta": {"_type": "gradio.FileData"}}]}
    assert client.post("gradio_api/run/predict", json=remote).status_code == 403
    assert not list(app.store.home.glob("uploads/*/private.txt"))


def test_a_form_of_another_release_gives_a_new_one(client):
    form = exchange(client, {"action": "switch", "target": "use_static_shape", "value": "true"})["form"]
    assert "use_static_shape" in exchange(client, form=form)["parts"]["board"]
    assert "Not run yet" in exchange(client, form=form.replace("use_static_shape", "gone"))["parts"]["board"]


def test_only_a_comparisons_own_files_are_served(app, stored, client):
    folder = app.store.folder(stored.good)
    (app.cwd / "notes.txt").write_text("private")
    assert client.get(f"files/{stored.good}/1/execution.onnx").content == folder.graph(1, "execution").read_bytes()
    for path in (
        f"gradio_api/file={app.cwd / 'notes.txt'}",
        "gradio_api/file=notes.txt",
        f"gradio_api/file={folder.record}",
        f"gradio_api/proxy={app.url}",
        f"files/{stored.good}/record.json",
        f"files/{stored.good}/1/..%2F..%2Frecord.json",
        f"files/{stored.good}/0/execution.onnx",
        f"netron/graph?key={stored.good}/1/../../record.json",
        f"netron/graph?key={folder.graph(1, 'execution')}",
    ):
        assert client.get(path).status_code == 404, path


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Host": "[::1]:9000"}, 200),
        ({"Host": "other.test"}, 403),
        ({"Host": "localhost.other.test", "Sec-Fetch-Site": "same-origin"}, 403),
        ({"Origin": "http://other.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9001"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
def test_only_the_apps_own_page_is_answered(client, headers, status):
    assert client.get("config", headers=headers).status_code == status


@pytest.fixture(scope="module")
def guarded(seeded):
    """The address of an app that Gradio's own command started, with a password and under a prefix."""
    command = [str(Path(sys.executable).with_name("gradio")), "apps/app.py", "--", "--port", "0"]
    command += ["--model", OWN_MODEL, "--root-path", PREFIX]
    with running_app(command, seeded.home, ROOT, ORT_WORKBENCH_PASSWORD=PASSWORD) as (_, url):
        yield url


def test_the_password_guards_the_whole_app(seeded, guarded):
    graph = f"{seeded.good}/1/execution.onnx"
    paths = ["", "config", f"files/{graph}", f"files/{seeded.good}/report.csv", f"netron/graph?key={graph}"]
    paths.append("netron/view")
    with httpx.Client(base_url=guarded, timeout=60, trust_env=False) as client:
        assert {client.get(path).status_code for path in paths} == {401}
        assert client.get(guarded.replace(PREFIX, "") + "config").status_code == 401
        assert client.post("gradio_api/component_server/", json={}).status_code == 401
        assert client.get(paths[2], auth=("me", "öffne")).status_code == 401
        assert client.get(paths[2], headers={"Authorization": "Basic ?"}).status_code == 401
        client.auth = ("me", PASSWORD)
        assert {client.get(path).status_code for path in paths} == {200}
        assert OWN_MODEL in exchange(client)["parts"]["workload"]


@pytest.mark.browser
def test_the_app_works_under_a_prefix_whether_a_proxy_strips_it_or_not(seeded, guarded, browser):
    with browser.new_page(http_credentials={"username": "me", "password": PASSWORD}) as page:
        answers, bare = [], guarded.rstrip("/")
        page.on("response", lambda answer: answers.append((answer.url, answer.status)))
        assert variants(visit(page, bare))[0] == "eager"
        assert not [asked for asked, status in answers if status >= 400 or not asked.startswith(bare)]
        page.route(f"{guarded}**", lambda route: route.continue_(url=route.request.url.replace(PREFIX, "", 1)))
        visit(page, guarded, seeded.good)
        press(page, "See the changes in Netron")
        expect(page.frame_locator("#netron iframe").first.locator(".node").first).to_be_attached()


def test_launch_arguments_are_checked(monkeypatch):
    monkeypatch.delenv("ORT_WORKBENCH_PASSWORD", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match="needs a password"):
            serve("0.0.0.0", port, [])
        with pytest.raises(InputError, match="no function 'other'"):
            serve("127.0.0.1", port, [OWN_MODEL.replace("untraceable", "other")])
        with pytest.raises(InputError, match="only the path of an address"):
            serve("127.0.0.1", port, [], "https://hub.test/proxy")
        with pytest.raises(InputError, match=f"Port {port} is in use"):
            serve("127.0.0.1", port, [])
