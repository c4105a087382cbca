"""Quicker forms of two of PyTorch's kernels on the CPU: dropout's mask, and the product of float32 matrices."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from workbench.engine.compiler.ops import operator

_LEVELS = 1 << 16
_first_counts: dict[object, int] = {}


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


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None, sums_tokens: bool) -> Tensor:
    """The tokens are the rows of `x` or, in the product that gives a weight's gradient, its columns."""
    rows, fixed = x.reshape(-1, x.shape[-1]), (len(x), len(weight)) if sums_tokens else weight.shape
    extra = _padding(rows.shape[sums_tokens], (*fixed, sums_tokens))
    if extra and sums_tokens:
        rows, weight = _padded(rows, extra, 1), _padded(weight.T, extra, 0).T
    elif extra:
        rows = _padded(rows, extra, 0)
    weight = weight if weight.T.is_contiguous() else weight.contiguous()  # It takes no other view as it lies.
    result = torch.ops.mkldnn._linear_pointwise(
        rows, weight, bias if bias is None else bias.contiguous(), "none", [], ""
    )
    return result.resize_(*x.shape[:-1], len(weight))


def _padding(count: int, layer: object) -> int:
    """oneDNN generates 0.6 MB of code for each new shape, and keeps it. So counts that vary are rounded up."""
    is_usual = _first_counts.setdefault(layer, count) == count
    return 0 if is_usual else -count % max(32, 1 << max(0, count.bit_length() - 4))


def _padded(matrix: Tensor, extra: int, axis: int) -> Tensor:
    result = matrix.new_empty([size + extra * (at == axis) for at, size in enumerate(matrix.shape)])
    head, tail = result.split([matrix.shape[axis], extra], axis)
    head.copy_(matrix)
    tail.zero_()
    return result


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    x, weight, *_ = inputs
    ctx.save_for_backward(x if weight.requires_grad else None, weight)


def _linear_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    (x, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad
    rows = gradient.reshape(-1, weight.shape[0])
    return (
        _linear(gradient, weight.T, None, False) if wanted[0] else None,
        _linear(rows.T, x.reshape(-1, weight.shape[1]).T, None, True) if wanted[1] else None,
        rows.sum(0) if wanted[2] else None,
        None,
    )


_linear = operator(onednn_linear, lambda x, weight, *_: x.new_empty(*x.shape[:-1], weight.shape[0]))
torch.library.register_autograd(_linear, _linear_backward, setup_context=_save)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return _linear(input, weight, bias, False)


def addmm(bias: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    return _linear(x, weight.T, bias, False)


@cache
def onednn_is_faster() -> bool:
    """PyTorch multiplies with MKL, which uses AVX-512 only on Intel's processors. oneDNN uses it wherever it is."""
    if not (torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()):
        return False
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
