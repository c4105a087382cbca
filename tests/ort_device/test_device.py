"""Registering the device cannot be undone, so everything that enables it runs in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from workbench import ort_device
from workbench.errors import InputError

HERE = Path(__file__).parent


def run(*arguments):
    # One thread: these tensors are tiny, and waiting threads slow a busy machine down badly.
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    command = [str(part) for part in arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, env=environment, cwd=HERE.parent.parent)


def test_the_checks_pass_and_their_process_exits_cleanly():
    done = run(
        sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *sorted(HERE.glob("check_*.py"))
    )
    assert done.returncode == 0, done.stdout + done.stderr


LIFE = """
import os, sys, threading
from workbench import ort_device
from workbench.engine.backends import ort
from workbench.errors import InputError
assert not {"torch", "onnxruntime"} & set(sys.modules)

import torch
ort.install()
assert torch._C._get_privateuse1_backend_name() == "privateuseone"
assert "workbench.ort_device.tensors" not in sys.modules

def step():
    x = torch.ones(2, 2, device="ort", requires_grad=True)
    (x @ x).sum().backward()
    kept.append(x)
    print(x.grad.sum().item(), flush=True)

kept = []
if (worker := os.fork()) == 0:
    ort_device.enable()
    ort_device.enable()
    step()
    (thread := threading.Thread(target=step)).start()
    thread.join()
    sys.exit()
print(os.waitpid(worker, 0)[1])

torch.utils.rename_privateuse1_backend("npu")
try:
    ort_device.enable()
except InputError as error:
    print(error)
"""


def test_it_is_free_until_enabled_works_after_a_fork_and_names_a_rival():
    done = run(sys.executable, "-c", LIFE)
    assert (done.returncode, done.stderr) == (0, "")
    *results, refusal = done.stdout.splitlines()
    assert results == ["16.0", "16.0", "0"]
    assert "which 'npu' has taken" in refusal


def test_a_torch_without_the_hook_is_named(monkeypatch):
    monkeypatch.delattr(torch.utils.backend_registration, "_setup_privateuseone_for_python_backend")
    with pytest.raises(InputError) as refusal:
        ort_device.enable()
    assert f"{torch.__version__} does not" in str(refusal.value)


def test_the_command_compares_both_variants_on_the_device(tmp_path):
    options = ["--device", "ort", "--size", "tiny", "--steps", "4", "--save-weights", tmp_path / "weights", "--json"]
    done = run(Path(sys.executable).with_name("ort-workbench"), "compare", "mlp", *options)
    assert done.returncode == 0, done.stdout + done.stderr

    result = json.loads(done.stdout)
    outcomes = [(variant["name"], variant["status"], variant["parity"]["verdict"]) for variant in result["variants"]]
    assert outcomes == [("eager", "ok", "match"), ("ort", "ok", "match")]
    # Only the loss, the first gradient and the roots in AdamW fall back.
    assert result["variants"][0]["device_share"]["operators"] > 0.8
    assert any("experimental" in finding["text"] for finding in result["findings"])

    # This process has no such device, so these load only if they were saved from the CPU.
    eager, ort = (torch.load(tmp_path / "weights" / f"{name}.pt") for name in ("eager", "ort"))
    torch.testing.assert_close(eager, ort, rtol=1e-3, atol=1e-4)
