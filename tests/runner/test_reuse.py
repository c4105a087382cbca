"""Nothing is done twice, and nothing stale is served."""

import contextlib
import json
import os
import sqlite3
import time
from pathlib import Path

import psutil
import pytest

import workbench
from tests.runner.helpers import said, workers
from workbench import InputError
from workbench.inputs.request import prepare
from workbench.results.store import Store
from workbench.runner import Watch, cache, explainer, fingerprint, lacks_evidence, pool
from workbench.runner.parity import reference

MODEL = """
import os, torch
from pathlib import Path
import helper

HERE = Path(__file__).parent

def note(event):
    with open(HERE / "events", "a") as file:
        print(event, file=file)

class Model(torch.nn.Linear):
    def forward(self, x):
        import late
        return (super().forward(x) * helper.SCALE * late.SCALE * float(os.environ.get("SHIFT", 1))).square().mean()

def build():
    note("build")
    model, rows = Model(4, 4), int((HERE / "rows.txt").read_text())
    # As a library would that opens files in C, where Python cannot see it.
    last = float(os.pread(os.open(HERE / "last.txt", os.O_RDONLY), 9, 0))
    return model, [*(torch.randn(rows, 4) for _ in range(20)), torch.full((rows, 4), last)]
"""


class Project:
    def __init__(self, folder):
        self.folder, self.model = folder, f"{folder}/model.py:build"
        files = {"model.py": MODEL, "helper.py": "SCALE = 1", "late.py": "SCALE = 1", "rows.txt": "3", "last.txt": "1"}
        for name, text in files.items():
            (folder / name).write_text(text)

    def write(self, name, text):
        (self.folder / name).write_text(text)

    def take_builds(self):
        events = (self.folder / "events").read_text().split()
        self.write("events", "")
        return events.count("build")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_a_toggle_costs_one_build_and_no_export_and_fresh_reuses_nothing(compare, project):
    first = compare(project.model, "eager", "ort")
    assert project.take_builds() == 1
    assert [variant.reused for variant in first.variants] == [(), ()]

    second = compare(project.model, "eager", "ort", "ort:allow_spinning=false")
    assert project.take_builds() == 1
    before, (_, after, toggled) = first.variants[1], second.variants
    assert set(after.reused) == {"setup", "memory", "graphs", "export", "parity", "profile"}
    assert (toggled.reused, toggled.switches["allow_spinning"].effect) == (("export",), "applied")
    assert (after.parity.verdict, after.memory) == ("match", before.memory)
    assert second.record.variants[1].check == first.record.variants[1].check
    assert second.record.variants[1].first_step_s == first.record.variants[1].first_step_s
    assert after.step_ms != before.step_ms
    assert after.losses[:4] == before.losses[:4]
    Store().delete(first.record.id)
    assert all(map(os.path.isfile, [*after.graphs.values(), after.trace]))
    assert [(pair.baseline, pair.variant) for pair in second.pairs] == [
        ("eager", "ort"),
        ("eager", "ort:allow_spinning=false"),
        ("ort", "ort:allow_spinning=false"),
    ]

    assert compare(project.model, "ort", fresh=True).variants[0].reused == ()
    assert compare(project.model, "ort:onnx_opset_version=16").variants[0].reused == ()


def test_whatever_changes_the_workload_ends_the_reuse(compare, project, monkeypatch):
    def reused(**settings):
        return set(compare(project.model, "ort", **settings).variants[0].reused) - {"export"}

    reused()
    for name, text in [("helper.py", "SCALE = 2.0"), ("late.py", "SCALE = 2.0"), ("rows.txt", "5")]:
        project.write(name, text)
        assert reused() == set(), name
    monkeypatch.setenv("SHIFT", "3")
    assert reused() == set()
    project.write("last.txt", "2")
    assert "parity" not in reused()
    monkeypatch.setenv("SOMETHING_ELSE", "3")
    assert "parity" in reused()


def test_a_value_that_no_file_or_variable_shows_ends_the_reuse_and_gives_no_old_graph(compare, project):
    connect = f"__import__('sqlite3').connect({str(project.folder / 'db')!r})"
    project.write("helper.py", f"SCALE = {connect}.execute('pragma user_version').fetchone()[0]")
    losses = []
    for scale in (1, 10):
        with contextlib.closing(sqlite3.connect(project.folder / "db")) as database:
            database.execute(f"pragma user_version = {scale}")
        eager, ort = compare(project.model, "eager", "ort").variants
        assert (ort.reused, ort.parity.verdict, ort.losses[0]) == ((), "match", pytest.approx(eager.losses[0]))
        losses.append(ort.losses[0])
    assert losses[1] == pytest.approx(100 * losses[0])


def test_a_reused_check_still_computes_one_step_afresh(compare, project, monkeypatch):
    compare(project.model, "ort")
    checked, first_difference = [], reference._first_difference

    def noting(run, index, eager, evidence):
        checked.append([step.step for step in evidence.steps])
        return first_difference(run, index, eager, evidence)

    monkeypatch.setattr(reference, "_first_difference", noting)
    assert "parity" in compare(project.model, "ort").variants[0].reused
    assert checked[0] == [0]


def test_evidence_for_which_there_was_no_time_is_added_on_demand(compare, project, monkeypatch):
    with monkeypatch.context() as patch:  # The first piece is begun, and never ends.
        patch.setattr("workbench.runner.evidence.time_left_s", lambda run: 0.1)
        patch.setattr("workbench.runner.evidence.GRACE_S", 0.0)
        patch.setattr("workbench.runner.evidence._count_arithmetic", lambda run, *_: run.cancel.wait_for(None, 3600))
        first = compare(project.model, "eager", "ort:allow_spinning=false")
    assert (first.ok, first.record.arithmetic, first.record.variants[1].operators) == (True, None, ())
    assert first.variants[1].switches["allow_spinning"].effect == "unknown"
    assert lacks_evidence(first.record)
    record = explainer(first.record)(prepare(first.record.experiment), Store(), Watch())
    assert (record, lacks_evidence(record)) == (Store().load(first.record.id), False)
    assert all(measured.operators and measured.timeline for measured in record.variants) and record.arithmetic
    assert workbench.load(record.id).variants[1].switches["allow_spinning"].effect == "applied"


def test_a_damaged_cache_is_measured_again(compare, project, home):
    compare(project.model, "ort")
    for file in [*(home / "cache").rglob("*"), *(home / "artifacts").rglob("*")]:
        if file.is_file():
            file.write_bytes(file.read_bytes()[:40])
    result = compare(project.model, "ort")
    assert (result.ok, result.variants[0].reused, result.variants[0].parity.verdict) == (True, (), "match")


def test_the_cache_drops_the_workloads_that_were_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 250)
    for age, name in enumerate(("new", "older", "oldest")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_bytes(b"x" * 100)
        os.utime(tmp_path / name, (1000 - age, 1000 - age))
    cache.prune(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new", "older"]


def when_a_figure_lands(action):
    done = []
    return Watch(on_progress=lambda progress: progress.analysis and not done and done.append(action()))


def test_saving_the_model_in_mid_run_changes_nothing_in_that_run(compare, project):
    hashed = fingerprint.hash_files([f"{project.folder}/model.py"])
    watch = when_a_figure_lands(lambda: project.write("model.py", "raise SystemExit"))
    result = compare(project.model, watch=watch)
    assert (result.ok, result.variants[1].parity.verdict) == (True, "match")
    assert hashed.items() <= result.to_dict()["sources"].items()


def test_saving_code_that_workers_still_have_to_read_stops_the_run(compare, project):
    result = compare(project.model, watch=when_a_figure_lands(lambda: project.write("late.py", "SCALE = 2.0")))
    assert [variant.status for variant in result.variants] == ["failed", "failed"]
    assert "The source changed" in said(result) and "late.py" in said(result)


@pytest.mark.parametrize(("model", "builds"), [("reads_from_an_open_file", 1), ("fetches_in_a_thread", None)])
def test_every_worker_gets_the_same_batches_whether_or_not_the_build_can_be_forked(compare, model, builds):
    result = compare(f":{model}", "eager", "eager", steps=40)
    first, second = result.variants
    assert first.losses == second.losses
    assert len(first.losses) == 40
    assert ("===== timing =====" not in Path(first.log).read_text()) == (builds == 1)


def test_refine_adds_series_until_the_workload_or_the_machine_changes(project):
    first = workbench.compare(project.model, budget=0.05, device="cpu", progress=False)
    updates = []
    refined = workbench.refine(first.id, budget=0.3, progress=False, on_update=updates.append)
    assert (refined.id, refined.ok, updates[-1].to_dict()) == (first.id, True, refined.to_dict())
    assert workbench.load(first.id)["ort"].timing.processes > first["ort"].timing.processes
    assert (refined["ort"].losses, refined["ort"].parity) == (first["ort"].losses, first["ort"].parity)
    assert Store().load(first.id).refinements == 1

    path = Store().folder(first.id).record
    stored = path.read_text()
    for name, text, cause in [("helper.py", "SCALE = 2.0", "helper.py has changed"), ("last.txt", "7", "fingerprint")]:
        old = (project.folder / name).read_text()
        project.write(name, text)
        with pytest.raises(InputError, match=cause):
            workbench.refine(first.id, progress=False)
        project.write(name, old)
    assert path.read_text() == stored
    moved = json.loads(stored)
    moved["environment"]["cpu"] = "another"
    path.write_text(json.dumps(moved))
    with pytest.raises(InputError, match="the machine has changed: cpu was another"):
        workbench.refine(first.id, progress=False)


def test_the_pool_stays_warm_recovers_from_a_kill_and_ends_when_idle(compare, monkeypatch):
    def servers():
        assert not workers()
        return [server.pid for server in pool.shared_pool()._servers.values()]

    compare(":ordinary", "eager")
    warm = servers()
    compare(":ordinary", "eager")
    assert set(warm) <= set(servers())
    newest = psutil.Process(servers()[-3])
    newest.kill()
    while newest.status() != "zombie":
        time.sleep(0.01)
    assert compare(":ordinary", "eager").ok

    monkeypatch.setattr(pool, "IDLE_S", 0.01)
    other = pool.Pool()
    with other.lease(Watch().cancel):
        other._roots[False] = None, dict(os.environ)
        idle = psutil.Process(other._branch((False,), Watch().cancel).pid)
    idle.wait(timeout=60)


def test_a_package_that_is_installed_again_at_the_same_version_is_other_software(tmp_path, monkeypatch):
    monkeypatch.setattr("site.getsitepackages", lambda: [str(tmp_path)])
    (tmp_path / "mine-1.0.dist-info").mkdir()
    before = fingerprint.software()
    assert fingerprint.software() == before
    os.utime(tmp_path / "mine-1.0.dist-info", (1, 1))
    assert fingerprint.software() != before


def test_what_libraries_set_as_they_are_imported_is_no_part_of_a_fingerprint():
    by_libraries = ("HF_HUB_DISABLE_TELEMETRY", "KMP_INIT_AT_FORK", "KMP_DUPLICATE_LIB_OK", "TORCHINDUCTOR_CACHE_DIR")
    by_users = [("HF_HOME", "/x"), ("KMP_AFFINITY", "compact")]
    assert fingerprint.library_variables(dict.fromkeys(by_libraries, "1") | dict(by_users)) == by_users
