"""Checks a model with its own dropout: its gradients must say how its own loss changes.

With one seed, forward is a fixed function of the weights. A backward pass that uses another mask than forward did, or
another scale, then disagrees with the loss a small step up and down the gradient.
"""

import math

import torch
from torch import Tensor

from workbench.engine.parity.state import Snapshot
from workbench.engine.seeds import seed_everything
from workbench.engine.worker.training import Training, mean_loss
from workbench.engine.workloads import Batch
from workbench.experiment.check import Slope
from workbench.experiment.tolerance import limits

SEEDS = (1, 2, 3)
_CHANGES = (1e-3, 1e-4, 1e-2)
"""By how much to move the loss. Too little drowns in rounding, and too much meets its curvature."""
_CHANGES_IN_HALF_PRECISION = (3e-2, 1e-1, 1e-2)
_MOST_SEEDS = 24


def slopes(training: Training, batches: list[Batch]) -> tuple[Slope, ...]:
    """Until one is within its tolerance or, for eager, with every seed. The training is left as it was."""
    weights = [weight for weight in training.parameters.values() if weight.requires_grad]
    attached = training.backend, training.call
    with Snapshot(training.parts, weights) as start:
        probe, found = _Probe(training, batches, start), []
        for seed in SEEDS:
            found.append(probe.slope(seed))
            if found[-1].varies and found[-1].error <= probe.tolerance and not probe.is_eager:
                break
    training.backend, training.call = attached
    training.optimizer.zero_grad()
    return tuple(found)


class _Probe:
    def __init__(self, training: Training, batches: list[Batch], start: Snapshot) -> None:
        self._training, self._batches, self._start = training, batches, start
        self._is_half = bool(training.coarse_eps())
        self.tolerance = limits(self._is_half).slope
        self.is_eager = training.job.experiment.is_reference(training.job.variant)
        self._attach_each_time = False
        self._losses = {0: self._loss(0)}

    def slope(self, seed: int) -> Slope:
        loss, scale = self._loss(seed, backward=True), self._training.scaler.get_scale()
        gradients = {p: p.grad.to_dense().div_(scale) for p in self._training.parameters.values() if p.grad is not None}
        error = math.inf
        for change in _CHANGES_IN_HALF_PRECISION if self._is_half else _CHANGES:
            error = min(error, self._error(gradients, change * abs(loss), seed))
            if error <= self.tolerance:
                break
            if error == math.inf or self._attach_each_time:
                continue
            if not math.isclose(self._loss(seed), loss, rel_tol=1e-6):
                # Dropout that ORT may recompute has a generator of its own, which only a new session seeds again.
                self._attach_each_time = True
                return self.slope(seed)
        return Slope(error=error, varies=self._varies(seed, loss))

    def _varies(self, seed: int, loss: float) -> bool:
        """Where little is dropped, most seeds give one loss. So eager must vary every time, and a variant only once."""
        self._losses[seed] = loss
        if self.is_eager:
            return len(set(self._losses.values())) == len(self._losses)
        while len(set(self._losses.values())) == 1 and len(self._losses) < _MOST_SEEDS:
            other = max(self._losses) + 100
            self._losses[other] = self._loss(other)
        return len(set(self._losses.values())) > 1

    def _error(self, gradients: dict[torch.nn.Parameter, Tensor], change: float, seed: int) -> float:
        """Every parameter moves by the same distance, so that the largest gradients do not hide the others."""
        norms = {
            weight: size for weight, each in gradients.items() if 0 < (size := float(each.float().norm())) < math.inf
        }
        distance, expected, found = change / sum(norms.values()) if norms else 0.0, 0.0, 0.0
        for sign in (1, -1):
            self._start.restore()
            for weight, size in norms.items():
                moved = weight.detach() + gradients[weight] * (sign * distance / size)
                expected += sign * float(((moved - weight.detach()).float() * gradients[weight]).sum())  # As rounded.
                weight.data.copy_(moved)
            found += sign * self._loss(seed, restore=False)
        error = abs(found / expected - 1) if expected else math.inf
        return math.inf if math.isnan(error) else error

    def _loss(self, seed: int, backward: bool = False, restore: bool = True) -> float:
        training, batches = self._training, [batch.clone() for batch in self._batches]
        if restore:
            self._start.restore()
        training.optimizer.zero_grad()
        seed_everything(seed)
        if self._attach_each_time:
            training.attach_backend()
        losses = training.accumulate(batches) if backward else [training.forward(batch).detach() for batch in batches]
        return sum(of_ranks := training.from_all_ranks(mean_loss(losses))) / len(of_ranks)
