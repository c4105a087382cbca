"""Answers come as they are found, and a run that is cut short keeps them."""

import json
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import namedtuple
from pathlib import Path

import psutil
import pytest
import torch

import workbench
from tests.runner.helpers import MODELS, said
from workbench.results.store import Store
from workbench.runner import Cancel, Watch


def test_a_provisional_ratio_comes_first_then_parity_then_an_interval_then_the_profile():
    seen = []

    def note(comparison):
        ort = comparison["ort"]
        landed = (ort.provisional_ratio, ort.parity.verdict == "match", ort.speedup, ort.trace)
        assert not (ort.provisional_ratio and ort.speedup)
        seen.extend(place for place, figure in enumerate(landed) if figure and place not in seen)
        sizes.append(len(seen))

    sizes = []
    result = workbench.compare(f"{MODELS}:ordinary", budget=0.05, device="cpu", progress=False, on_update=note)
    assert seen == [0, 1, 2, 3]
    assert {1, 2, 3, 4} <= set(sizes)
    assert result.to_dict()["variants"][1]["provisional_ratio"] is None


@pytest.mark.parametrize("ending", [signal.SIGHUP, signal.SIGKILL])
def test_a_long_run_keeps_its_curve_and_at_a_hang_up_its_weights(ending, tmp_path):
    command = ["compare", f"{MODELS}:ordinary", "-v", "eager", "--device", "cpu", "--steps", "1000000", "--json"]
    command += ["--save-weights", tmp_path / "weights"]
    with subprocess.Popen([sys.executable, "-m", "workbench", *command], stdout=subprocess.PIPE) as process:
        losses = ()
        while len(losses) < 100:
            time.sleep(0.2)
            assert process.poll() is None
            if Store().ids() and Store().folder(Store().ids()[0]).record.exists():
                losses = Store().load("latest").variants[0].curve.losses
        descendants = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(ending)
        printed = process.communicate()[0]
    assert workbench.load("latest").variants[0].losses[: len(losses)] == losses
    _, alive = psutil.wait_procs(descendants, timeout=3)
    assert all(process.status() == "zombie" for process in alive)
    if ending == signal.SIGHUP:
        result = json.loads(printed)
        assert (process.returncode, result["state"]) == (1, "cancelled")
        assert "first.weight" in torch.load(result["variants"][0]["weights"])


def test_a_full_folder_for_the_weights_costs_nothing_else(compare, tmp_path):
    (tmp_path / ".eager.pt.part").symlink_to("/dev/full")
    result = compare(":ordinary", "eager", steps=5, save_weights=tmp_path)
    eager = result.variants[0]
    assert (eager.status, eager.weights, len(eager.losses)) == ("ok", None, 5)
    assert eager.step_ms > 0
    assert "The weights of eager were not saved" in said(result) and "No space left on device" in said(result)
    assert not list(tmp_path.glob(".*.part"))


def test_a_full_temporary_folder_is_named_before_anything_runs(compare, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: namedtuple("Usage", "free")(4096))
    with pytest.raises(workbench.InputError, match=f"temporary folder {tempfile.gettempdir()} has only 4.00 KiB"):
        compare(":ordinary")
    assert Store().ids() == []


def test_a_loader_with_workers_leaves_no_folders_behind(compare, monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # Short, since sockets lie in it.
        monkeypatch.setenv("TMPDIR", folder)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        assert compare(":shuffled_loader", "eager").ok
        assert not list(Path(folder).rglob("pymp-*"))


def test_variants_that_do_not_fit_together_run_in_turn(compare, monkeypatch):
    monkeypatch.setattr("workbench.machine.available_bytes", lambda: 1 << 20)
    result = compare(":ordinary", steps=6)
    eager, ort = result.variants
    assert (result.ok, result.record.interleaved, ort.parity.verdict) == (True, False, "match")
    assert ort.losses == pytest.approx(eager.losses, rel=1e-4)
    assert len(ort.losses) == 6
    assert ort.speedup


def test_a_cancel_before_the_curves_are_compared_is_no_success(compare):
    cancel = Cancel()
    watch = Watch(cancel, lambda progress: progress.activity.startswith("Training under PyTorch") and cancel.request())
    result = compare(":ordinary", "ort", steps=30, watch=watch)
    assert (result.ok, result.variants[0].status, len(result.variants[0].losses)) == (False, "cancelled", 30)


def test_a_store_that_vanishes_and_a_cache_that_cannot_be_written_are_no_secret_and_no_harm(compare, home):
    home.mkdir()
    (home / "cache").touch()
    watch = Watch(on_progress=lambda progress: shutil.rmtree(home / "comparisons", ignore_errors=True))
    result = compare(":ordinary", "eager", watch=watch)
    assert (result.variants[0].status, result.record.stored) == ("ok", False)
