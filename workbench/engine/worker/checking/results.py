"""The results of one step, and how far those of two computations lie apart."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from workbench.experiment.check import Deviation

_CHUNK = 1 << 20


@dataclass(frozen=True)
class Results:
    loss: float
    gradients: dict[str, Tensor]
    """With the changes that forward made to parameters."""
    buffers: dict[str, Tensor]
    changed: list[str]
    """The parameters that forward changed."""
    unused: list[str]
    """The parameters that got no gradient."""
    batch_digest: str
    draws: set[tuple[int, str, str]]
    drew_others: bool

    def deviation_from(self, reference: "Results", step: int, attempt: int) -> Deviation:
        errors = _errors(self.gradients, reference.gradients)
        return Deviation(
            step=step,
            attempt=attempt,
            loss_error=abs(self.loss - reference.loss),
            gradient_errors=errors,
            buffer_errors=_errors(self.buffers, reference.buffers),
            batch_digest=self.batch_digest,
            needless_gradients=tuple(sorted(set(reference.unused) - set(self.unused))),
            not_finite=(math.isfinite(reference.loss) and not math.isfinite(self.loss))
            or any(math.isinf(errors[name]) and reference.gradients[name].isfinite().all() for name in errors),
        )


def norm(tensor: Tensor) -> float:
    """The norm of the finite entries: masks often hold infinities."""
    return math.hypot(*(float(_wide(part).nan_to_num(0, 0, 0).norm()) for part in tensor.reshape(-1).split(_CHUNK)))


def distance(ours: Tensor | None, theirs: Tensor) -> float:
    if ours is None or ours.shape != theirs.shape:
        return math.inf
    parts = []
    for left, right in zip(ours.reshape(-1).split(_CHUNK), theirs.reshape(-1).split(_CHUNK), strict=True):
        difference = _wide(left) - _wide(right)
        size = float(difference.norm())
        if not math.isfinite(size):  # The same infinity or NaN on both sides is no difference.
            size = float(difference.masked_fill((left == right) | (left.isnan() & right.isnan()), 0).norm())
        parts.append(math.inf if math.isnan(size) else size)
    return math.hypot(*parts)


def _wide(tensor: Tensor) -> Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def _errors(ours: dict[str, Tensor], theirs: dict[str, Tensor]) -> dict[str, float]:
    return {name: distance(ours.get(name), tensor) for name, tensor in theirs.items()}
