"""The set-up neither copies the weights nor writes to them. Measured as the rise of the process's peak, in bytes."""

import copy
import mmap
import re
from pathlib import Path

import pytest
import torch
from torch import nn

from tests.ort.against_eager import Formula, mend_names, randn, step, wrap


def untouched(width, dtype):
    """Zeros that take no memory until something writes to them."""
    pages = mmap.mmap(-1, width * width * dtype.itemsize, mmap.MAP_PRIVATE)
    return nn.Parameter(torch.frombuffer(pages, dtype=dtype).view(width, width), requires_grad=False)


class Adapted(nn.Module):
    def __init__(self, width, dtype):
        super().__init__()
        self.frozen = nn.ParameterList(untouched(width, dtype) for _ in range(2))
        self.scale = nn.Parameter(torch.ones(width, dtype=dtype))

    def forward(self, x):
        for weight in self.frozen:
            x = x + nn.functional.linear(x * self.scale, weight)
        return x.float().square().mean()


def peak_rise(work):
    def peak():
        return 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])

    Path("/proc/self/clear_refs").write_text("5")
    before = peak()
    work()
    return peak() - before


def test_the_instrument_sees_a_copy_and_a_write():
    weight = untouched(4096, torch.float32)
    assert peak_rise(weight.clone) > 0.9 * weight.nbytes
    assert peak_rise(weight.zero_) > 0.9 * weight.nbytes


@pytest.mark.parametrize(
    ("switches", "dtype"),
    [
        ({"skip_frozen_weights": True}, torch.float32),
        ({"recipe": "fast"}, torch.float32),
        ({"recipe": "fast"}, torch.bfloat16),
    ],
    ids=["trace", "fast", "bfloat16"],
)
def test_the_first_step_takes_less_memory_than_half_a_weight(switches, dtype, tmp_path):
    def first_step(module):
        wrapped = wrap(module, tmp_path, ortmodule_cache_dir=tmp_path / "store", **switches)
        wrapped(torch.ones(2, 3, len(module.scale), dtype=dtype)).backward()
        assert module.scale.grad is not None

    first_step(Adapted(64, dtype))  # whatever is loaded on first use
    large = Adapted(8192, dtype)
    assert peak_rise(lambda: first_step(large)) < large.frozen[0].nbytes / 2


def test_the_trial_run_leaves_no_change_in_a_weight():
    def shrinking(weight, x):
        weight.data.mul_(0.5)
        return x * weight

    module = Formula(shrinking, torch.ones(4))
    wrap(module)(randn(4))
    assert module.weights[0].tolist() == [0.5] * 4  # as after one call in PyTorch


@pytest.mark.parametrize("shape", [(5, 6), (2, 5, 6)])
def test_products_with_bfloat16_weights_are_pytorchs(shape):
    def layers(first, bias, second, square, x):
        return nn.functional.linear(nn.functional.linear(x, first, bias) @ second, square) @ square

    module, batch = Formula(layers, (4, 6), (4,), (4, 3), (3, 3)).bfloat16(), [randn(*shape).bfloat16()]
    wrapped = wrap(copy.deepcopy(module), torch_fallback=True)
    ours, theirs = step(wrapped, batch), step(module, batch)
    for part in ours:
        for actual, expected in zip(ours[part], theirs[part], strict=True):
            assert (actual - expected).float().norm() < 0.02 * expected.float().norm()
    assert "bfloat16_products" in mend_names(wrapped)
