"""The app's port, used without its page."""

import json
import socket
import sys
from pathlib import Path

import httpx
import pytest

from tests.web.driving import OWN_MODEL, ROOT, running_app
from workbench.errors import InputError
from workbench.ui.web import serve


@pytest.fixture
def client(app):
    with httpx.Client(base_url=app.url, timeout=60, trust_env=False) as client:
        yield client


def event(client, found_by, trigger, *values):
    """The request that the page sends when the component with this id or text is used."""
    config = client.get("config").json()
    ids = [c["id"] for c in config["components"] if found_by in (c["props"].get("elem_id"), c["props"].get("value"))]
    for dependency in config["dependencies"]:
        if any(name == trigger and (id in ids or name == "load") for id, name in dependency["targets"]):
            return {"fn_index": dependency["id"], "data": list(values), "session_hash": "direct"}
    raise LookupError(found_by)


def answer(client, request):
    client.post("gradio_api/queue/join", json=request).raise_for_status()
    with client.stream("GET", "gradio_api/queue/data", params={"session_hash": "direct"}) as stream:
        return next(line for line in stream.iter_lines() if "process_completed" in line)


def test_a_direct_call_cannot_set_a_switch_that_the_page_disables(app, client, tmp_path):
    config = tmp_path / "config.json"
    config.write_text(json.dumps({"DebugOptions": {"SaveONNX": True, "SaveONNXPath": str(tmp_path)}}))
    answer(client, event(client, "", "load"))
    answer(client, event(client, "switch-json_config_path", "input", None, str(config)))
    assert "cannot set json_config_path" in answer(client, event(client, "Run comparison", "click", None))
    assert not app.store.ids()


def test_a_direct_call_cannot_pass_off_another_file_as_an_upload(app, client):
    private = app.cwd / "private.txt"
    private.write_text("not for browsers\n")

    def uploading(path):
        return event(client, "upload-data", "upload", None, {"path": path, "meta": {"_type": "gradio.FileData"}})

    answer(client, event(client, "", "load"))
    assert '"success":false' in answer(client, uploading(str(private)))
    assert client.post("gradio_api/queue/join", json=uploading(f"{app.url}theme.css")).status_code == 403
    assert not list(app.store.home.glob("uploads/*/private.txt"))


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


def test_gradios_command_starts_the_whole_app_and_the_password_guards_all_of_it(seeded):
    command = [str(Path(sys.executable).with_name("gradio")), "apps/app.py", "--", "--model", OWN_MODEL]
    graph = f"{seeded.good}/1/execution.onnx"
    paths = [
        "",
        "config",
        f"files/{graph}",
        f"files/{seeded.good}/report.csv",
        f"netron/graph?key={graph}",
        "netron/view",
    ]
    with (
        running_app(command, seeded.home, ROOT, ORT_WORKBENCH_PASSWORD="öffne: dich") as (_, url),
        httpx.Client(base_url=url, timeout=60, trust_env=False) as client,
    ):
        assert {client.get(path).status_code for path in paths} == {401}
        assert client.post("gradio_api/queue/join", json={}).status_code == 401
        assert client.get(paths[2], auth=("me", "öffne")).status_code == 401
        assert client.get(paths[2], headers={"Authorization": "Basic ?"}).status_code == 401
        client.auth = ("me", "öffne: dich")
        assert {client.get(path).status_code for path in paths} == {200}
        assert OWN_MODEL in answer(client, event(client, "", "load"))


def test_launch_arguments_are_checked(monkeypatch):
    monkeypatch.delenv("ORT_WORKBENCH_PASSWORD", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match="needs a password"):
            serve("0.0.0.0", port, [])
        with pytest.raises(InputError, match="no function 'other'"):
            serve("127.0.0.1", port, [OWN_MODEL.replace("untraceable", "other")])
        with pytest.raises(InputError, match=f"Port {port} is in use"):
            serve("127.0.0.1", port, [])
