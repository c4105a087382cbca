"""How far a variant may lie from eager: a floor, or a multiple of eager's own rounding error where that is more."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from statistics import median

from workbench.experiment.check import CHANGE_IN_FORWARD, Check, Deviation, ReferenceStep
from workbench.results.analysis.schema import Difference

TOO_LOOSE = 0.1
"""If a fault of this share of a gradient could hide in rounding, the check has no verdict."""
KINK_SIZE = 0.2
"""The most that one activation on the other side of a ReLU's kink is taken to move a gradient.

In a pretrained ResNet on two images, one moves a BatchNorm's by over 5%.
"""
FEW = 16
"""A gradient with no more entries than this can be small by chance, and its rounding error is then no smaller."""
LOSS = "loss"


@dataclass(frozen=True)
class Limits:
    factor: float
    """Tolerance as a multiple of eager's rounding error: other kernels round differently, and some worse."""
    floor: float
    """The least tolerance, as a share of the value. ORT approximates erf, exp and tanh, and sums in another order."""
    faint: float
    """A gradient this much smaller than the largest may be all noise, like that of an attention key's bias."""
    slope: float
    """The tolerance of `Slope.error`."""


def limits_of(check: Check, device: str) -> Limits:
    if any(step.half_precision for step in check.steps):
        return Limits(factor=4, floor=1e-2, faint=5e-2, slope=0.1)
    used_tf32 = check.rules == 1 and device.startswith("cuda")
    return Limits(factor=8, floor=1e-2 if used_tf32 else 2e-4, faint=1e-3, slope=2e-3)


@dataclass(frozen=True)
class Bound:
    """The tolerance of one value at one step, and the size that errors are given as a share of."""

    tolerance: float
    size: float


Bounds = dict[int, dict[str, Bound]]


@dataclass(frozen=True)
class Excess:
    """What is beyond its tolerance in one computation of a step."""

    loss: bool
    gradients: list[str]
    buffers: list[str]
    """Only those that a checkpoint holds. The others are mostly caches."""

    def __bool__(self) -> bool:
        return bool(self.loss or self.gradients or self.buffers)


class Tolerances:
    """With `strict`, they can only grow as more steps are gauged, so what passes now also passes in the end."""

    def __init__(self, check: Check, device: str, strict: bool = False) -> None:
        self.limits, self._check, self._strict = limits_of(check, device), check, strict
        self.steps = {step.step: step for step in check.steps}
        self.loss = self._bounds(lambda step: {LOSS: abs(step.loss)}, lambda deviation: {LOSS: deviation.loss_error})
        self.buffers = self._bounds(lambda step: step.buffer_norms, lambda deviation: deviation.buffer_errors)
        self.gradients = self._bounds(lambda step: step.gradient_norms, lambda deviation: deviation.gradient_errors)
        roots = {name: math.sqrt(max(size, 1)) for step in check.steps for name, size in step.gradient_sizes.items()}
        for bounds in self.gradients.values():
            self._allow_for_noise(bounds, roots)
        if check.rules > 1 and not strict:
            self._allow_for_chance([name for name, root in roots.items() if root**2 <= FEW])

    def excess(self, deviation: Deviation) -> Excess:
        unsaved = self.steps[deviation.step].unsaved_buffers
        return Excess(
            loss=not deviation.loss_error <= self.loss[deviation.step][LOSS].tolerance,
            gradients=_beyond(deviation.gradient_errors, self.gradients[deviation.step]),
            buffers=[name for name in self.drifting(deviation) if name not in unsaved and self._check.rules > 1],
        )

    def drifting(self, deviation: Deviation) -> list[str]:
        return _beyond(deviation.buffer_errors, self.buffers[deviation.step])

    def may_be_a_kink(self, deviation: Deviation) -> bool:
        """Whether the step differs only as it would if rounding had put an activation on the other side of a kink.

        That goes away when the weights move a little, and a real fault does not.
        """
        excess, bounds = self.excess(deviation), self.gradients[deviation.step]
        small = all(deviation.gradient_errors[name] <= KINK_SIZE * bounds[name].size for name in excess.gradients)
        return bool(excess.gradients) and small and not excess.loss and not excess.buffers

    def is_gross(self, deviation: Deviation) -> bool:
        """Whether an error is so far out that no other step's rounding error could excuse it."""
        pairs = [
            ({LOSS: deviation.loss_error}, self.loss[deviation.step]),
            (deviation.gradient_errors, self.gradients[deviation.step]),
        ]
        return any(
            not errors[name] <= max(20 * bounds[name].tolerance, KINK_SIZE * bounds[name].size)
            for errors, bounds in pairs
            for name in _beyond(errors, bounds)
        )

    def best_attempts(self) -> list[Deviation]:
        """For each step in order, the first attempt; or, if that was one to repeat, a repeat that passed."""
        best: dict[int, Deviation] = {}
        for deviation in self._check.deviations:
            first = best.setdefault(deviation.step, deviation)
            if first is not deviation and self.may_be_a_kink(first) and not self.excess(deviation):
                best[deviation.step] = deviation
        return [best[step] for step in sorted(best)]

    def unresolved(self) -> dict[str, float]:
        """For each parameter, the share of its gradient by which a fault could have hidden in over half of the steps.

        That is its tolerance or, if less, its error and eager's rounding error together.
        """
        gauged = {deviation.step: deviation.gradient_errors for deviation in self._check.rounding}
        shares: dict[str, list[float]] = {}
        for deviation in self.best_attempts():
            for name, bound in self.gradients[deviation.step].items():
                seen = deviation.gradient_errors.get(name, math.inf) + gauged.get(deviation.step, {}).get(name, 0.0)
                hidden = seen if self._check.rules > 1 and seen < bound.tolerance else bound.tolerance
                shares.setdefault(name, []).append(_share(hidden, bound.size))
        return {name: median(values) for name, values in shares.items() if not name.endswith(CHANGE_IN_FORWARD)}

    def loose(self) -> dict[str, float]:
        return {name: share for name, share in self.unresolved().items() if not share <= TOO_LOOSE}

    def _bounds(
        self, sizes: Callable[[ReferenceStep], dict[str, float]], errors: Callable[[Deviation], dict[str, float]]
    ) -> Bounds:
        by_step = {number: sizes(step) for number, step in self.steps.items()}
        own: dict[tuple[int, str], float] = {}
        shares: dict[str, list[float]] = {}
        for deviation in self._check.rounding:
            for name, error in errors(deviation).items():
                own[deviation.step, name] = max(own.get((deviation.step, name), 0.0), error)
        for (step, name), error in own.items():  # A step that was repeated counts once.
            if size := by_step[step].get(name):
                shares.setdefault(name, []).append(error / size)
        # One step's rounding error can be small by luck, so the other steps have their say.
        factor, floor = self.limits.factor, self.limits.floor
        pooled = {
            name: max(0.0 if self._strict else factor * median(values), 2 * max(values), floor)
            for name, values in shares.items()
        }
        return {
            step: {
                name: Bound(max(factor * own.get((step, name), 0.0), pooled.get(name, floor) * size), size)
                for name, size in named.items()
            }
            for step, named in by_step.items()
        }

    def _allow_for_chance(self, names: list[str]) -> None:
        for name in names if self._check.rounding else ():
            by_step = {deviation.step: deviation.gradient_errors.get(name, 0.0) for deviation in self._check.rounding}
            usual = self.limits.factor * median(by_step.values())
            for bounds in self.gradients.values():
                if name in bounds and usual > bounds[name].tolerance:
                    bounds[name] = Bound(usual, bounds[name].size)

    def _allow_for_noise(self, bounds: dict[str, Bound], roots: dict[str, float]) -> None:
        """A gradient that is zero but for noise is measured against the model's other gradients, not against itself."""
        largest = max((bound.size / roots[name] for name, bound in bounds.items()), default=0.0)
        for name, bound in bounds.items():
            scale = largest * roots[name]
            if bound.size < self.limits.faint * scale and bound.tolerance >= TOO_LOOSE * bound.size:
                floor = self.limits.floor if bound.size else self.limits.floor / 100
                bounds[name] = Bound(max(bound.tolerance, floor * scale), scale)


def differences(errors: Iterable[tuple[int, dict[str, float]]], bounds: Bounds) -> list[Difference]:
    """Each name at its worst step, the worst name first."""
    worst: dict[str, tuple[float, int, float]] = {}
    for step, named in errors:
        for name, error in named.items():
            if bound := bounds[step].get(name):  # Otherwise only a repeat of the step had it.
                badness = _share(error, bound.tolerance) if math.isfinite(error) else math.inf
                if name not in worst or badness > worst[name][0]:
                    worst[name] = badness, step, error
    found = []
    for name, (_, step, error) in sorted(worst.items(), key=lambda item: -item[1][0]):
        bound = bounds[step][name]
        share, allowed = _share(error, bound.size), _share(bound.tolerance, bound.size)
        tolerance = allowed if allowed < 1e9 else 1e9  # JSON has no infinity.
        found.append(
            Difference(name=name, step=step, error=share if math.isfinite(share) else None, tolerance=tolerance)
        )
    return found


def _beyond(errors: dict[str, float], bounds: dict[str, Bound]) -> list[str]:
    return [name for name, error in errors.items() if name in bounds and not error <= bounds[name].tolerance]


def _share(value: float, size: float) -> float:
    return value / size if size else 0.0 if value == 0 else math.inf
