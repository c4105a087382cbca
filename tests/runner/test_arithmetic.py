"""The count of a step's arithmetic and the machine's rate, against quantities worked out by hand."""

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from workbench.engine.worker import arithmetic
from workbench.engine.worker.measurer import Measurer
from workbench.experiment.protocol import Job
from workbench.inputs.request import build_experiment, prepare

CPU = torch.device("cpu")


def count(forward):
    return arithmetic.count_flops(lambda: forward().sum(), CPU)


def leaf(*shape):
    return torch.randn(shape, requires_grad=True)


def test_backward_costs_twice_what_forward_does():
    assert count(lambda: nn.Linear(16, 32)(leaf(8, 16))) == (3 * 2 * 8 * 16 * 32, 0)
    assert count(lambda: nn.Conv1d(8, 8, 3, groups=8)(leaf(2, 8, 12))) == (3 * 2 * (2 * 8 * 10) * 3, 0)
    assert count(lambda: nn.ConvTranspose1d(4, 6, 3)(leaf(2, 4, 10))) == (3 * 2 * (2 * 4 * 10) * 6 * 3, 0)


def test_the_fused_kernels_of_the_cpu_are_counted():
    attention = nn.functional.scaled_dot_product_attention
    assert count(lambda: attention(*[leaf(2, 3, 5, 8)] * 3))[0] == 3 * 2 * (2 * 2 * 3 * 5 * 5 * 8)
    state = (leaf(1, 2, 6), leaf(1, 2, 6))
    assert count(lambda: nn.LSTM(4, 6)(leaf(5, 2, 4), state)[0])[0] == 3 * 2 * (5 * 2) * (4 + 6) * (4 * 6)


@pytest.mark.parametrize("reentrant", [True, False])
def test_what_checkpointing_repeats_is_counted_apart(reentrant):
    block, forward = nn.Sequential(nn.Linear(16, 16), nn.Tanh()), 2 * 8 * 16 * 16
    assert count(lambda: checkpoint(block, leaf(8, 16), use_reentrant=reentrant)) == (3 * forward, forward)


def test_the_rate_is_that_of_the_fastest_product(monkeypatch):
    times_ms = iter([5, 1, 2, 2, 2, 2, 40, *[30] * 5])
    clock = type("Clock", (), {"start": lambda _: None, "stop": lambda _: [next(times_ms)]})()
    monkeypatch.setattr(arithmetic, "clock_for", lambda _: clock)
    assert arithmetic.product_rate(CPU, torch.float32) == 2 * 256**3 * 1000


def test_a_step_counts_every_batch_that_it_accumulates():
    def measured(grad_accum):
        experiment = prepare(build_experiment("mlp", size="tiny", device="cpu", grad_accum=grad_accum)).experiment
        measurer = Measurer(Job(experiment, experiment.variants[0]))
        measurer.build()
        return measurer.arithmetic()

    one, three = measured(1), measured(3)
    assert three.step_flops == 3 * one.step_flops > 0 and one.flops_per_s > 1e8
