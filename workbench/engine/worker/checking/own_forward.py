"""Checks a model with its own dropout and noise: its gradients must say how its own loss changes.

With one seed, forward is a fixed function of the weights. A backward pass that uses another mask than forward did, or
another scale, then disagrees with the loss a small step up and down the gradient.
"""

import math

from torch import Tensor

from workbench.engine.worker.checking.results import norm
from workbench.engine.worker.checking.stepper import Stepper
from workbench.engine.workloads.randomness import seed_everything
from workbench.experiment.check import Slope

_CHANGES = (1e-3, 1e-4, 1e-2)
"""By how much to move the loss. Too little drowns in rounding, and too much meets its curvature."""
_CHANGES_IN_HALF_PRECISION = (3e-2, 1e-1, 1e-2)
_MOST_SEEDS = 24


class OwnForward:
    def __init__(self, stepper: Stepper) -> None:
        self._stepper = stepper
        stepper.attach_backend()
        stepper.fetch(0)
        self._weights, self._state = stepper.weights(), stepper.capture()
        self._attach_each_time = False
        self._losses = {0: self._loss(self._weights, seed=0)}  # Also keeps the export's draws out of the other passes.

    def slope(self, seed: int, tolerance: float) -> Slope:
        loss = self._loss(self._weights, seed, backward=True)
        gradients = self._stepper.gradients()
        error = math.inf
        for change in _CHANGES_IN_HALF_PRECISION if self._stepper.half_type() else _CHANGES:
            error = min(error, self._error(gradients, change * abs(loss), seed))
            if error <= tolerance:
                break
            if error == math.inf or self._attach_each_time:
                continue
            if not math.isclose(self._loss(self._weights, seed), loss, rel_tol=1e-6):
                # Dropout that ORT may recompute has a generator of its own, which only a new session seeds again.
                self._attach_each_time = True
                return self.slope(seed, tolerance)
        return Slope(error=error, varies=self._varies(seed, loss))

    def _varies(self, seed: int, loss: float) -> bool:
        """Where little is dropped, most seeds give one loss. So eager must vary every time, and a variant only once."""
        self._losses[seed] = loss
        if self._stepper.job.experiment.is_reference(self._stepper.job.variant):
            return len(set(self._losses.values())) == len(self._losses)
        while len(set(self._losses.values())) == 1 and len(self._losses) < _MOST_SEEDS:
            other = max(self._losses) + 100
            self._losses[other] = self._loss(self._weights, other)
        return len(set(self._losses.values())) > 1

    def _error(self, gradients: dict[str, Tensor], change: float, seed: int) -> float:
        """Every parameter moves by the same distance, so that the largest gradients do not hide the others."""
        norms = {name: size for name, gradient in gradients.items() if (size := norm(gradient))}
        distance = change / sum(norms.values()) if norms else 0.0
        up, down = (
            {name: self._weights[name] + gradients[name] * (sign * distance / size) for name, size in norms.items()}
            for sign in (1, -1)
        )
        # From the weights as they were rounded.
        expected = sum(float(((up[name] - down[name]).float() * gradients[name]).sum()) for name in norms)
        found = self._loss(self._weights | up, seed) - self._loss(self._weights | down, seed)
        error = abs(found / expected - 1) if expected else math.inf
        return math.inf if math.isnan(error) else error

    def _loss(self, weights: dict[str, Tensor], seed: int, backward: bool = False) -> float:
        stepper = self._stepper
        stepper.load(weights)
        stepper.restore(self._state)
        seed_everything(seed)
        if self._attach_each_time:
            stepper.attach_backend()
        return stepper.mean_of_ranks(stepper.run(backward))
