"""Against a Hub on this machine. The client reads its address as it is imported, so each use has a process."""

import hashlib
import json
import os
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.workloads.helpers import build, tiny_transformer

OLD, NEW = "1" * 40, "2" * 40
PRELUDE = """
import json, time
from workbench.errors import InputError
from workbench.experiment.workload import WorkloadSpec
from workbench.inputs import catalog
from workbench.inputs.catalog.hub import hub_model

time.sleep = lambda seconds: None  # Between the client's attempts.

def attempt(function, model, **options):
    try:
        return function(WorkloadSpec(model=model), **options)
    except InputError as error:
        return str(error)

def resolved(model):
    return attempt(lambda spec: catalog.resolve(spec).model, model)
"""


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = self.server
        hub.requests.append(self.path)
        repository, _, rest = self.path.partition("/resolve/")
        revision, _, name = rest.partition("/")
        commit = hub.refs.get(revision, revision)
        if self.path.startswith("/api/"):  # It lists no folders.
            return self._answer(404, {"X-Error-Code": "EntryNotFound"})
        if repository == "/team/silent":
            hub.stopping.wait(60)
            return None
        if repository not in ("/team/model", "/team/cut"):
            return self._answer(404, {"X-Error-Code": "RepoNotFound"})
        if commit not in hub.files:
            return self._answer(404, {"X-Error-Code": "RevisionNotFound"})
        if (body := hub.files[commit].get(name)) is None:
            return self._answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        self._answer(200, {"X-Repo-Commit": commit, "ETag": hashlib.sha1(body).hexdigest()}, len(body))
        return b"" if repository == "/team/cut" and name == hub.cut else body

    def do_GET(self):
        body = self.do_HEAD() or b""
        time.sleep(self.server.delay_s if self.path.endswith(".safetensors") else 0)
        self.wfile.write(body)

    def _answer(self, status, headers, length=0):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": length}).items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.requests, server.files, server.refs, server.cut = [], {}, {"main": NEW, "v1": OLD}, None
    server.stopping, server.delay_s = threading.Event(), 0
    for commit, layers in ((OLD, 1), (NEW, 2)):
        folder = tmp_path / commit
        tiny_transformer("BertForMaskedLM", num_hidden_layers=layers).save_pretrained(folder)
        (folder / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ngood\nbad\na\n")
        server.files[commit] = {file.name: file.read_bytes() for file in folder.iterdir()}

    def ask(code):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "cache")}
        environment |= {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        done = subprocess.run([sys.executable, "-c", PRELUDE + code], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    server.ask = ask
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.stopping.set()
    server.shutdown()
    server.server_close()


def test_a_model_is_pinned_to_its_commit_and_then_needs_no_hub(hub):
    names = ["hf:team/model", "hf:team/model@v1", f"hf:team/model@{OLD}"]
    code = f"for name in {names}: print(resolved(name))"
    assert hub.ask(code) == [f"hf:team/model@{commit}" for commit in (NEW, OLD, OLD)]
    hub.requests.clear()
    assert hub.ask(code)[0].endswith(NEW) and not hub.requests


def test_a_look_up_that_fails_says_why(hub):
    hub.cut = "config.json"
    names = ["hf:team/model@v2", "hf:team/nope", "hf:team/cut", "hf:team/silent"]
    said = hub.ask(f"for name in {names}: print(attempt(hub_model, name, timeout_s=0.2 if 'silent' in name else 60))")
    causes = ["no branch, tag or commit 'v2'", "Check the spelling", "Downloading team/cut", "cannot be reached"]
    assert all(cause in message for cause, message in zip(causes, said, strict=True)), said
    assert sum("silent" in path for path in hub.requests) <= 1, "it is not asked again and again"


def test_a_pinned_model_is_built_from_its_commit_and_a_lost_connection_is_named(hub):
    hub.cut = "model.safetensors"
    code = f"""
from workbench.engine import workloads
print(attempt(workloads.build, "hf:team/model@{OLD}").module.config.num_hidden_layers)
print(attempt(workloads.build, "hf:team/cut"))
"""
    layers, message = hub.ask(code)
    assert layers == "1" and not any(NEW in path or "/main/" in path for path in hub.requests if "team/model" in path)
    assert message.startswith("Downloading team/cut from the Hugging Face Hub failed") and "run it again" in message


def test_the_shards_are_downloaded_with_progress_before_any_worker_starts(hub, tmp_path):
    tiny_transformer("BertForMaskedLM").save_pretrained(tmp_path / "shards", max_shard_size="30KB")
    hub.files[NEW], hub.delay_s = {file.name: file.read_bytes() for file in (tmp_path / "shards").iterdir()}, 0.6
    code = """
from workbench.inputs.request import build_experiment, prepare
from workbench.results.store import Store
from workbench.runner import Cancel, CancelledError, Watch, run_experiment
from workbench.runner.download import download
prepared, cancel = prepare(build_experiment("hf:team/model", device="cpu", timeout=0.1)), Cancel()
try:
    run_experiment(prepared, Store(), Watch(cancel, lambda progress: (print(progress.activity), cancel.request())))
except CancelledError:
    download(prepared.experiment.workload, Watch())
    repository = hub_model(prepared.experiment.workload).repository
    print([repository.is_known(name) for name in repository.weight_files()])
"""
    said = hub.ask(code)
    assert said[0].startswith("Downloading model-00001-of-00002.safetensors of team/model: 0% of ")
    assert said[-1] == "[True, True]"


@pytest.mark.parametrize("key", ["attn_implementation", "_attn_implementation", "experts_implementation"])
def test_a_config_cannot_choose_a_kernel(tmp_path, key):
    tiny_transformer("BertForMaskedLM").save_pretrained(tmp_path / "model")
    file = tmp_path / "model" / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {key: "no_such_kernel"}))
    config = build(f"hf:{tmp_path}/model").module.config
    assert (config._attn_implementation, config._experts_implementation) == ("sdpa", "eager")
