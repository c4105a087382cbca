"""PyTorch's versions of ORT's slow CPU kernels. Each takes the inputs of the node that it replaces."""

import math

import numpy as np
import torch
from torch import Tensor

from workbench.engine.backends.ort.kernels import arena
from workbench.engine.backends.ort.kernels.aten import kernel
from workbench.engine.backends.ort.kernels.threads import alone_if_small, using

_aten = torch.ops.aten
_MEAN = 1
_LEVELS = 1 << 16
"""Dropout's ratio is rounded to one of so many."""
_AT_ONCE = 1 << 16
"""Few enough for the numbers to stay in the cache, and for malloc to reuse their memory."""


@kernel
@alone_if_small
def gelu_backward(tanh: bool, gradient: Tensor, x: Tensor, bias: Tensor | None = None) -> Tensor:
    x = x if bias is None else torch.add(x, bias, out=arena.like(x))
    return _aten.gelu_backward(gradient, x, approximate="tanh" if tanh else "none", grad_input=arena.like(x))


@kernel
@alone_if_small
def relu_backward(gradient: Tensor, result: Tensor) -> Tensor:
    return _aten.threshold_backward(gradient, result, 0, grad_input=arena.like(result))


@kernel
@alone_if_small
def silu_backward(gradient: Tensor, x: Tensor) -> Tensor:
    return _aten.silu_backward(gradient, x, grad_input=arena.like(x))


@kernel
@alone_if_small
def cross_entropy(reduction: int, ignored: int, logits: Tensor, labels: Tensor, weight: Tensor | None) -> object:
    log_probabilities = _aten._log_softmax(logits, 1 if logits.dim() > 1 else 0, False, out=arena.like(logits))
    return _aten.nll_loss_nd(log_probabilities, labels.long(), weight, reduction, ignored), log_probabilities


@kernel
@alone_if_small
def cross_entropy_backward(
    reduction: int, ignored: int, gradient: Tensor, log_probabilities: Tensor, labels: Tensor, weight: Tensor | None
) -> Tensor:
    """Two passes over the logits. Autograd's own way also fills, and then reads, a tensor of their size."""
    axis, counted = 1 if log_probabilities.dim() > 1 else 0, labels != ignored
    classes = labels.long() * counted
    factors = counted.to(gradient.dtype) if weight is None else weight[classes] * counted
    if reduction == _MEAN and counted.any():
        factors = factors / factors.sum()
    # A loss that is divided by a count of no labels hands back an infinite gradient.
    factors = torch.where(counted, factors * gradient, 0).unsqueeze(axis)
    probabilities = torch.exp(log_probabilities, out=arena.like(log_probabilities))
    return probabilities.mul_(factors).scatter_add_(axis, classes.unsqueeze(axis), -factors)


@kernel
def dropout(ratio: float, training: bool, x: Tensor) -> object:
    if not training or ratio == 0:
        return x.clone(), torch.ones_like(x, dtype=torch.uint8)
    result, kept = arena.like(x), arena.like(x, torch.uint8)
    _drop(ratio, x, result, kept)
    return result, kept


@kernel
@alone_if_small
def dropout_backward(ratio: float, training: bool, gradient: Tensor, kept: Tensor) -> Tensor:
    scale = 1 if not training else 1 / (1 - ratio) if ratio < 1 else 0
    return arena.like(gradient).copy_(kept.view(torch.uint8)).mul_(gradient).mul_(scale)


@kernel
@alone_if_small
def layer_norm_backward(gradient: Tensor, x: Tensor, weight: Tensor, mean: Tensor, inverse_std: Tensor) -> object:
    # Only the shape of the bias is read.
    return _aten.native_layer_norm_backward(gradient, x, weight.shape, mean, inverse_std, weight, weight, [True] * 3)


@kernel
@alone_if_small
def rms_norm_backward(gradient: Tensor, x: Tensor, weight: Tensor, inverse_rms: Tensor) -> object:
    normalised = torch.mul(x, inverse_rms, out=arena.like(x))
    product = torch.mul(gradient, normalised, out=arena.like(x))
    along = (product @ weight).unsqueeze(-1) / -weight.numel()
    x_gradient = normalised.mul_(along).addcmul_(gradient, weight).mul_(inverse_rms)
    return x_gradient, product.view(-1, weight.numel()).sum(0)


@kernel
@alone_if_small
def gather_backward(shape: list[int], positions: Tensor, gradient: Tensor) -> Tensor:
    result = arena.empty(math.prod(shape), gradient.dtype).view(shape).zero_()
    rows, gradient = positions.flatten().long() % shape[0], gradient.reshape(-1, *shape[1:])
    is_rising = (np.diff(rows.numpy()) > 0).all()
    return result.index_copy_(0, rows, gradient) if is_rising else result.index_add_(0, rows, gradient)


@kernel
def embedding_backward(count: Tensor, padding: Tensor, gradient: Tensor, ids: Tensor) -> Tensor:
    """PyTorch's own spends most of its time on the page faults of a fresh result."""
    result = gather_backward([int(count), gradient.shape[-1]], ids, gradient)
    if int(padding) >= 0:
        result[int(padding)] = 0
    return result


@kernel
@alone_if_small
def sum_over(axes: list[int], keep: bool, x: Tensor) -> Tensor:
    return x.sum(axes, bool(keep))


@kernel
@using()
def convolution(
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
) -> Tensor:
    return _aten.convolution(x, weight, bias, stride, padding, dilation, False, [0] * len(stride), groups)


@kernel
@using()
def convolution_backward(
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
    wanted: list[int],
    gradient: Tensor,
    x: Tensor,
    weight: Tensor,
) -> object:
    mask, zeros = [index in wanted for index in range(3)], [0] * len(stride)
    results = _aten.convolution_backward(
        gradient, x, weight, [len(weight)], stride, padding, dilation, False, zeros, groups, mask
    )
    return tuple(results[index] for index in wanted)


@kernel
@using()
def max_pool(
    x: Tensor, size: list[int], stride: list[int], padding: list[int], dilation: list[int], ceil: bool
) -> object:
    """PyTorch's kernel is vectorised only across channels, which more than pays for the two changes of layout."""
    if x.dim() == 4:
        x = x.contiguous(memory_format=torch.channels_last)
    return _aten.max_pool2d_with_indices(x, size, stride, padding, dilation, bool(ceil))


def _drop(ratio: float, source: Tensor, result: Tensor, kept: Tensor) -> None:
    """Drawing is what costs, so each 64 bits of a quick generator decide four elements. PyTorch's gives its seed."""
    bits = np.random.SFC64(int(torch.empty((), dtype=torch.int64).random_()))
    threshold, scale = min(round(ratio * _LEVELS), _LEVELS - 1), np.float32(1 / (1 - ratio) if ratio < 1 else 0)
    before, after = source.view(-1).numpy(), result.view(-1).numpy()
    flags = kept.view(-1).numpy().view(bool)
    for start in range(0, len(before), _AT_ONCE):
        part = slice(start, start + _AT_ONCE)
        count = len(before[part])
        numbers = bits.random_raw((count + 3) // 4).view(np.uint16)[:count]
        stays = np.greater_equal(numbers, threshold, out=flags[part])
        np.multiply(before[part], stays, out=after[part])
        after[part] *= scale
