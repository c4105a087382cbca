"""Comparisons on the CPU, of models that behave as they would on an exclusive, a full or a new GPU."""

import dataclasses

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from tests.analysis.records import record
from tests.cuda import fake_nvml
from tests.runner.conftest import compare, without_profiles  # noqa: F401
from workbench import machine
from workbench.doctor.inventory import read_machine
from workbench.doctor.ort_support import provider_checks
from workbench.engine.parity import reference
from workbench.engine.parity.state import Snapshot
from workbench.engine.worker import attributes
from workbench.results.analysis import analyse
from workbench.results.store import Store
from workbench.runner.run import Run

pytestmark = pytest.mark.usefixtures("without_profiles")


@pytest.fixture
def describe_as(monkeypatch):
    """The record then names the fake GPU, while the workers use the CPU."""
    read = machine.describe

    def describe(**gpu):
        with monkeypatch.context() as patch:
            fake_nvml.plug_in(patch, **gpu)
            found = read("cuda")
        monkeypatch.setattr(machine, "describe", lambda _: found)
        return found

    return describe


def with_hook(hook):
    """A workload that calls `hook(step)` as each step's batch is drawn."""

    def workload():
        import itertools

        class Model(torch.nn.Linear):
            def forward(self, x):
                return super().forward(x).square().mean()

        def batches():
            for step in itertools.count():
                hook(step)
                yield torch.ones(2, 2)

        return Model(2, 2), batches()

    return workload


def test_workers_take_turns_on_a_gpu_that_admits_one_process(compare, describe_as, tmp_path):  # noqa: F811
    def take_the_gpu(step):
        import fcntl
        import os

        if step == 0:
            fcntl.lockf(os.open(tmp_path / "gpu", os.O_CREAT | os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB)

    variants = "eager", "eager:recipe=fast"
    describe_as()
    assert not compare(with_hook(take_the_gpu), *variants).ok
    describe_as(exclusive=True)
    result = compare(with_hook(take_the_gpu), *variants)
    assert (result.ok, result.record.interleaved) == (True, False), result.findings
    assert result.variants[1].parity.verdict == "match"
    assert any("one process at a time" in finding.text for finding in result.findings)


def test_a_late_batch_that_fits_only_alone_fails_no_variant(compare, describe_as, tmp_path):  # noqa: F811
    def fill_the_gpu(step):
        import fcntl
        import os

        if step == 5:
            try:
                fcntl.lockf(os.open(tmp_path / "gpu", os.O_CREAT | os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                raise torch.OutOfMemoryError("CUDA out of memory.") from None

    describe_as()
    result = compare(with_hook(fill_the_gpu), "eager", "eager:recipe=fast", steps=8)
    assert (result.ok, result.record.interleaved) == (True, False)
    assert [len(variant.losses) for variant in result.variants] == [8, 8]


def test_the_drivers_compilation_is_no_part_of_set_up(compare, describe_as, tmp_path, monkeypatch):  # noqa: F811
    def compile_once(step):
        import os

        if os.environ["ORT_WORKBENCH_VARIANT"] == "ort" and step == 0:
            (tmp_path / "cache" / "kernel").touch()

    (tmp_path / "cache").mkdir()
    monkeypatch.setenv("CUDA_CACHE_PATH", str(tmp_path / "cache"))
    describe_as()
    starts, start = [], Run._start

    def slow_at_first(*arguments):
        worker, started = start(*arguments)
        starts.append(started.saved_setup_s)
        return worker, started if len(starts) > 1 else started.model_copy(update={"first_step_s": 900.0})

    monkeypatch.setattr(Run, "_start", slow_at_first)
    first, again = (compare(with_hook(compile_once), "ort") for _ in range(2))
    assert starts[1] == 0  # Nothing that was stored while the driver compiled has been used.
    assert "setup" in again.record.variants[0].reused
    assert first.record.variants[0].first_step_s == again.record.variants[0].first_step_s < 900
    assert [any("driver" in note for note in each.record.notes) for each in (first, again)] == [True, False]


@pytest.mark.parametrize(("capability", "is_slowed"), [((9, 0), False), ((10, 0), True), ((12, 0), True)])
def test_no_switch_gets_the_credit_where_ort_has_no_tensor_cores(capability, is_slowed, describe_as, monkeypatch):
    made = record((10, 1, 1), (40, 1, 1), (20, 1, 1)).model_copy(
        update={"environment": describe_as(capability=capability)}
    )
    findings = analyse(made, Store()).findings
    assert any("cuBLAS 11" in each.text and not each.folded for each in findings) == is_slowed
    assert any("With `allow_spinning" in each.text or "loses time" in each.text for each in findings) != is_slowed
    fake_nvml.plug_in(monkeypatch, capability)
    here = dataclasses.replace(read_machine(), python=(3, 11), versions={"onnxruntime-training": "1.19.2"})
    assert ("tensor-core" in provider_checks(here, "cuda")[0].detail) == is_slowed


def test_a_snapshot_puts_no_second_copy_of_the_weights_on_the_gpu():
    with FakeTensorMode():
        module = torch.nn.Module()
        module.weight = torch.nn.Parameter(torch.empty(4, device="cuda"), requires_grad=False)
        snapshot = Snapshot(module, [module.weight])
    assert [copy.device.type for copy in snapshot._tensors.values()] == ["cpu"]


def test_an_attribute_on_the_host_stays_there():
    module = torch.nn.Module()
    module.history = torch.zeros(1)
    attributes.restore(module, {("", "history"): torch.ones(2)}, torch.device("meta"))
    assert module.history.tolist() == [1, 1]


def test_an_operator_with_no_room_for_float64_runs_as_it_is():
    class Full(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if (kwargs or {}).get("dtype") == torch.float64 or torch.float64 in [
                a for a in args if not torch.is_tensor(a)
            ]:
                raise torch.OutOfMemoryError("CUDA out of memory.")
            return operator(*args, **kwargs or {})

    with Full(), reference._Accurate():
        assert torch.ones(4).sum() == 4
