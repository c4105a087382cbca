"""A linear output layer with its cross-entropy loss, a few rows at a time, so that the whole logits never exist."""

import torch
from torch import Tensor

from workbench.engine.backends.ort.capture.share import not_counting
from workbench.engine.backends.ort.kernels import arena
from workbench.engine.backends.ort.kernels.aten import kernel
from workbench.engine.backends.ort.kernels.threads import using

_LOGITS_AT_ONCE = 1 << 21
_FEWEST_ROWS = 256
"""Each chunk reads and writes the whole of the weight's gradient, which fewer rows would not pay for."""


@kernel
@using()
def output_loss(
    wanted: list[int], ignored: int, mean: bool, labels: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None = None
) -> tuple[Tensor, ...]:
    """Return the loss, and its gradient for the `wanted` of `x`, `weight` and `bias`."""
    counted, classes = labels != ignored, len(weight)
    labels = labels.long() * counted
    if not 0 <= int(labels.min()) <= int(labels.max()) < classes:
        raise IndexError(f"Target {int(labels[(labels < 0) | (labels >= classes)][0])} is out of bounds.")
    count = int(counted.sum())
    shares = (counted.to(x.dtype) / (max(count, 1) if mean else 1))[:, None]
    gradients = {index: arena.like((x, weight, bias)[index]) for index in wanted}  # type: ignore[arg-type]
    chunks = -(-len(x) // max(_FEWEST_ROWS, _LOGITS_AT_ONCE // classes))
    step = -(-len(x) // chunks)
    room, losses = arena.empty(step * classes, x.dtype).view(step, classes), x.new_empty(len(x), 1)
    for start in range(0, len(x), step):
        rows = slice(start, start + step)
        features, targets, share = x[rows], labels[rows, None], shares[rows]
        logits = room[: len(features)]
        if bias is None:
            torch.mm(features, weight.T, out=logits)
        else:
            torch.addmm(bias, features, weight.T, out=logits)
        picked = logits.sub_(logits.amax(1, keepdim=True)).gather(1, targets)
        total = logits.exp_().sum(1, keepdim=True)
        losses[rows] = (total.log() - picked) * share
        # The logits' gradient is this times `factor`, which is cheaper to apply on the narrow side of each product.
        logits.scatter_add_(1, targets, -total)
        factor = share / total
        with not_counting():  # `ort_share` is of forward's arithmetic
            if 0 in gradients:
                torch.mm(logits, weight, out=gradients[0][rows]).mul_(factor)
            if 1 in gradients:
                gradients[1].addmm_(logits.T, features * factor, beta=int(start > 0))
            if 2 in gradients:
                gradients[2][None].addmm_(factor.T, logits, beta=int(start > 0))
    loss = losses.sum() if count or not mean else x.new_full((), torch.nan)
    return loss, *(gradients[index] for index in wanted)
