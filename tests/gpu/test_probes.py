"""The instruments, each against a known quantity."""

import time

import pytest
import torch

from workbench.engine.parity.outcome import sketch
from workbench.engine.parity.state import Snapshot
from workbench.engine.worker.clock import clock_for
from workbench.engine.worker.memory import memory_of

pytestmark = pytest.mark.gpu
SIZE = 256 << 20


@pytest.fixture
def place(device):
    if device != "cpu":
        torch.cuda.set_device(torch.device(device).index or 0)
    torch.ones(1, device=device).item()
    return torch.device(device)


def test_a_tensor_counts_as_live_while_it_lives_and_in_the_peak_until_that_restarts(place):
    probe = memory_of(place)
    probe.restart_peak()
    live, peak = probe.live_bytes(), probe.peak_bytes()
    tensor = torch.ones(SIZE, dtype=torch.uint8, device=place)
    assert probe.live_bytes() - live == pytest.approx(SIZE, rel=0.02)
    del tensor
    assert probe.live_bytes() - live < 0.02 * SIZE
    assert probe.peak_bytes() - peak == pytest.approx(SIZE, rel=0.1)
    probe.restart_peak()
    assert probe.peak_bytes() - peak < 0.1 * SIZE


def test_the_clock_waits_for_the_work(place):
    matrix, clock = torch.ones((512 if place.type == "cpu" else 8192,) * 2, device=place), clock_for(place)
    (matrix @ matrix)[0, 0].item()
    clock.start()
    began = time.perf_counter()
    for _ in range(20):
        result = matrix @ matrix
    clock.mark()
    working_ms, rest_ms = clock.stop()
    result[0, 0].item()
    assert working_ms + rest_ms == pytest.approx((time.perf_counter() - began) * 1000, rel=0.25)
    assert working_ms > rest_ms


def test_a_sketch_is_the_same_on_every_device(place):
    tensor = torch.randn(300, 1000).bfloat16()
    assert sketch(tensor.to(place)).distance(sketch(tensor)) < 1e-9 * sketch(tensor).norm


def test_a_snapshot_restores_weights_buffers_and_generators(place):
    module = torch.nn.BatchNorm1d(4, device=place)
    with Snapshot(module, module.parameters()):
        drawn = torch.randn(8, 4, device=place)
        module(drawn)
        module.weight.data.zero_()
    assert (module.weight.tolist(), module.running_mean.tolist()) == ([1] * 4, [0] * 4)
    assert torch.equal(torch.randn(8, 4, device=place), drawn)
