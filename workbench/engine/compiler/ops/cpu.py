"""Quicker forms of two of PyTorch's kernels on the CPU: dropout's mask, and the product of float32 matrices."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from workbench.engine.compiler.ops import operator

_LEVELS = 1 << 16


def draw_kept(shape: Sequence[int], rate: float, dtype: torch.dtype) -> Tensor:
    """Ones for the elements that stay. Drawing is what costs, so each 64 random bits decide four of them."""
    kept = torch.empty(shape, dtype=dtype)
    numbers = torch.empty((kept.numel() + 3) // 4, dtype=torch.int64).random_(-(1 << 63), None).view(torch.int16)
    numbers.ge_(min(round(rate * _LEVELS), _LEVELS - 1) - _LEVELS // 2)
    return kept.copy_(numbers[: kept.numel()].view(shape))


def dropout_mask(shape: list[int], rate: float, site: int, blank: Tensor) -> Tensor:
    """`site` tells calls apart, so that a compiler does not merge two. It reads the device from `blank`."""
    return draw_kept(shape, rate, torch.uint8)


_dropout_mask = operator(dropout_mask, lambda shape, *_: torch.empty(shape, dtype=torch.uint8), draws=True)


def dropout(x: Tensor, p: float, site: int) -> Tensor:
    """Backward keeps one byte for each element, where PyTorch's keeps four."""
    return (x * _dropout_mask(list(x.shape), p, site, torch.empty(0))).mul_(1 / (1 - p)) if p else x


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """oneDNN takes a transposed weight as it lies, but no other view."""
    weight = weight if weight.T.is_contiguous() else weight.contiguous()
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias if bias is None else bias.contiguous(), "none", [], "")


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    x, weight, _ = inputs
    ctx.save_for_backward(x if weight.requires_grad else None, weight)


def _linear_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    (x, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad
    rows = gradient.reshape(-1, weight.shape[0])
    return (
        _linear(gradient, weight.T, None) if wanted[0] else None,
        _linear(rows.T, x.reshape(-1, weight.shape[1]).T, None) if wanted[1] else None,
        rows.sum(0) if wanted[2] else None,
    )


_linear = operator(onednn_linear, lambda x, weight, _: x.new_empty(*x.shape[:-1], weight.shape[0]))
torch.library.register_autograd(_linear, _linear_backward, setup_context=_save)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return _linear(input, weight, bias)


def addmm(bias: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    return _linear(x, weight.T, bias)


@cache
def onednn_is_faster() -> bool:
    """PyTorch multiplies with MKL, which uses AVX-512 only on Intel's processors. oneDNN uses it wherever it is."""
    if not (torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()):
        return False
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
