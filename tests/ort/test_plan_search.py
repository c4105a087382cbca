"""ORT looks for recompute plans in every set-up."""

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


@pytest.mark.parametrize(("level", "sessions"), [(0, 1), (1, 2)])
def test_the_search_takes_a_session_of_its_own_only_if_plans_are_to_be_applied(monkeypatch, level, sessions):
    from onnxruntime.training.ortmodule import _training_manager

    made, agent = [], _training_manager.TrainingAgent
    monkeypatch.setattr(_training_manager, "TrainingAgent", lambda *args: made.append(1) or agent(*args))
    plans_of(model(), memory_optimization_level=level)
    assert len(made) == sessions
