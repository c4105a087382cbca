"""A linear output layer with its cross-entropy loss, a chunk of rows at a time, so that the whole logits never exist.

The products are in the type of `x`. The softmax, the losses and the sums over chunks are in float32.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from workbench.engine.compiler.ops import blank_gradients, cpu, differentiate, operator, wanted_of

_LOGITS_AT_ONCE = {"cpu": 1 << 21, "cuda": 1 << 27}
_FEWEST_ROWS = {"cpu": 256, "cuda": 1024}
"""Each chunk reads the whole of the weight and writes the whole of its gradient, which fewer rows would not pay for."""


def linear_cross_entropy(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    class_weights: Tensor | None = None,
    ignored: int = -100,
    smoothing: float = 0.0,
    scale: float = 1.0,
    cap: float = 0.0,
    summed: bool = True,
    onednn: bool = False,
) -> Tensor:
    """The loss of each row, or their sum. The logits are `scale * linear(x)`; with a `cap`, `cap * tanh(` that `)`."""
    settings = ignored, smoothing, scale, cap, summed, onednn
    return FORWARD(x, weight, bias, labels, class_weights, *settings, wanted_of(x, weight, bias))[0]


def _early(summed: bool, wanted: list[int]) -> list[int]:
    """The gradients that forward finds, while it has the logits. A weight's needs to know how much each row counts."""
    return wanted if summed or wanted == [0] else []


def output_loss(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    class_weights: Tensor | None,
    ignored: int,
    smoothing: float,
    scale: float,
    cap: float,
    summed: bool,
    onednn: bool,
    wanted: list[int],
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    settings = ignored, smoothing, scale, cap, onednn
    losses, *gradients = _run(x, weight, bias, labels, class_weights, *settings, _early(summed, wanted), None)
    return losses.sum() if summed else losses, *gradients  # type: ignore[return-value]


def output_loss_backward(
    gradient: Tensor,
    result: Tensor,
    of_x: Tensor,
    of_weight: Tensor,
    of_bias: Tensor,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    class_weights: Tensor | None,
    ignored: int,
    smoothing: float,
    scale: float,
    cap: float,
    summed: bool,
    onednn: bool,
    wanted: list[int],
) -> tuple[Tensor, Tensor, Tensor]:
    # A mean over no labels sends an infinite gradient, which must not reach the rows that are ignored.
    counted = labels != ignored
    shares = torch.where(counted, gradient, 0)[:, None]
    if _early(summed, wanted):
        whole = torch.where(counted.any(), gradient, 0) if summed else 0
        found = [of_x * (shares if 0 in wanted else 0), of_weight * whole, of_bias * whole]
    else:
        found = _run(x, weight, bias, labels, class_weights, ignored, smoothing, scale, cap, onednn, wanted, shares)[1:]
    return tuple(each.to(x.dtype) for each in found)  # type: ignore[return-value]


def _run(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    labels: Tensor,
    class_weights: Tensor | None,
    ignored: int,
    smoothing: float,
    scale: float,
    cap: float,
    onednn: bool,
    wanted: list[int],
    shares: Tensor | None,
) -> list[Tensor]:
    """Return each row's loss, and the gradients of their sum, in which each counts by its share."""
    classes, linear = len(weight), partial(cpu.onednn_linear, sums_tokens=False) if onednn else functional.linear
    labels, class_weights = labels.long(), None if class_weights is None else class_weights.float()
    counted, losses = (labels != ignored)[:, None], x.new_empty(len(x), 1, dtype=torch.float32)
    gradients = list(blank_gradients(wanted, x, weight, bias, dtype=torch.float32))
    for rows in _chunks(len(x), classes, x.device.type):
        logits = linear(x[rows], weight, bias).float()
        logits = logits if scale == 1 else logits.mul_(scale)
        slope = logits.tanh_().square().neg_().add_(1) if cap else None
        logits = logits.mul_(cap) if cap else logits
        logits.sub_(logits.amax(1, keepdim=True))
        # This also refuses a label that is no class, as PyTorch's loss does.
        missed = functional.nll_loss(logits, labels[rows], ignore_index=ignored, reduction="none")[:, None]
        targets = labels[rows, None] * counted[rows]
        # The row's loss is a cross-entropy with `own` on its label, and `spread` over the classes; `mass` is their sum.
        own = (1 - smoothing) * counted[rows] * (1.0 if class_weights is None else class_weights[targets])
        mass, loss, spread = own, own * missed, None
        if smoothing:
            spread = (logits.new_ones(classes) if class_weights is None else class_weights) * (smoothing / classes)
            mass, loss = own + spread.sum() * counted[rows], loss - (logits @ spread)[:, None] * counted[rows]
        total = logits.exp_().sum(1, keepdim=True)
        losses[rows] = loss + mass * total.log()
        if not wanted:
            continue
        # The logits' gradient is this times `factor`, which is cheaper to apply on the narrow side of each product.
        factor = mass / total * (scale * (cap or 1))
        inverse = torch.where(mass == 0, 0, total / mass)
        logits.scatter_add_(1, targets, -own * inverse)
        logits = logits if spread is None else logits.addcmul_(inverse, spread, value=-1)
        logits = logits if slope is None else logits.mul_(slope)
        if x.dtype != torch.float32:  # A sum of exponentials may be beyond float16.
            logits, factor = logits.div_(total).to(x.dtype), factor * total
        factor = factor if shares is None else factor * shares[rows]
        if 0 in wanted:
            torch.mul(_product(logits, weight, onednn), factor, out=gradients[0][rows])
        largest = factor.abs().amax().clamp_(min=1e-30) if x.dtype == torch.float16 else None
        factor = factor if largest is None else factor / largest  # It may hold a loss scale.
        for at, right in ((1, x[rows]), (2, 1)):
            if at in wanted:
                part = _product(logits.T, (right * factor).to(x.dtype), onednn and at == 1, True).view(
                    gradients[at].shape
                )
                part = part if largest is None else part.mul_(largest)
                gradients[at] = gradients[at].add_(part) if rows.start else part
    return [losses[:, 0], *gradients]


def _chunks(count: int, classes: int, device: str) -> Iterator[slice]:
    device = "cpu" if device == "cpu" else "cuda"
    chunks = -(-count // max(_FEWEST_ROWS[device], _LOGITS_AT_ONCE[device] // classes))
    step = -(-count // chunks)
    return (slice(start, start + step) for start in range(0, count, step))


def _product(left: Tensor, right: Tensor, onednn: bool, sums_tokens: bool = False) -> Tensor:
    if onednn:
        return cpu.onednn_linear(left, right.T, None, sums_tokens)
    is_narrow = left.is_cuda and left.dtype != torch.float32
    return torch.mm(left, right, out_dtype=torch.float32) if is_narrow else torch.mm(left, right).float()


def _fake(x: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any) -> tuple[Tensor, ...]:
    *_, summed, _, wanted = rest
    result = x.new_empty(() if summed else x.shape[:1], dtype=torch.float32)
    return result, *blank_gradients(_early(summed, wanted), x, weight, bias, dtype=torch.float32)


FORWARD = operator(output_loss, _fake)
BACKWARD = operator(output_loss_backward, lambda *args: blank_gradients(args[-1], *args[5:8]))
differentiate(FORWARD, BACKWARD, "chunked_loss")
