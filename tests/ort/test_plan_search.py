"""ORT looks for recompute plans in every set-up, in a session of its own."""

import pytest
import torch
from torch import nn

from tests.ort.against_eager import randn, wrap
from workbench.engine.backends import ort
from workbench.results.graphs import recompute_plans


def plans_of(module, **switches):
    wrapped = wrap(module, **switches)
    wrapped(randn(5, 4)).sum().backward()
    return recompute_plans(ort.report(wrapped).recompute_log)


def model():
    return nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 2))


def test_savings_are_worked_out_without_sympys_slow_simplify(monkeypatch):
    from onnxruntime.training.ortmodule import _runtime_inspector

    monkeypatch.setattr(_runtime_inspector, "simplify", None)
    plan = plans_of(model())[0]
    assert plan.saved_bytes == 5 * 8 * torch.float32.itemsize
    assert plan.saved_formula == "32.0*input_dim0"


@pytest.mark.parametrize(("cold", "level", "looks"), [(True, 0, True), (False, 0, False), (False, 1, True)])
def test_only_the_cold_worker_looks_for_plans_unless_they_are_to_be_applied(monkeypatch, tmp_path, cold, level, looks):
    from workbench.engine.backends.ort.export import reuse

    monkeypatch.setattr(reuse, "_sharing", reuse.Sharing(module := model(), tmp_path, may_read=not cold))
    assert bool(plans_of(module, memory_optimization_level=level)) == looks
