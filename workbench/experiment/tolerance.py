"""The one definition of "the same training": how far a value may lie from eager's.

Comparisons, `check_every` and the check of a guarded subgraph all judge by it. engine/parity measures the gaps.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median
from typing import Literal, NamedTuple

from workbench.experiment.check import CHANGE_IN_FORWARD, Gap, Gaps

MARGIN = 2
"""Another kernel may round worse than eager's, by this factor."""
TOO_LOOSE = 0.1
"""A check that would let a fault of this share of a gradient pass says little about that gradient."""


class Limits(NamedTuple):
    floor: float
    """The least tolerance, as a share of the value. ORT approximates erf, exp and tanh, and sums in another order."""
    faint: float
    """A gradient this much smaller than the largest may be all noise, like that of an attention key's bias."""
    slope: float
    """The tolerance of `Slope.error`."""


def limits(half_precision: bool) -> Limits:
    return Limits(floor=1e-2, faint=5e-2, slope=0.1) if half_precision else Limits(floor=2e-4, faint=1e-3, slope=2e-3)


@dataclass(frozen=True)
class Judged:
    """One value's error beside its tolerance."""

    kind: Literal["output", "gradient", "buffer", "unsaved buffer"]
    name: str
    error: float
    tolerance: float
    size: float
    """What the two are given as a share of."""

    @property
    def is_beyond(self) -> bool:
        return not self.error <= self.tolerance

    def share(self, value: float) -> float:
        return value / self.size if self.size else math.inf if value else 0.0

    @property
    def badness(self) -> float:
        return self.error / self.tolerance if self.tolerance else math.inf if self.error else 0.0


def judged(gaps: Gaps) -> list[Judged]:
    floor, faint, _ = limits(gaps.half_precision)

    def tolerance(gap: Gap) -> float:
        return floor * gap.size + MARGIN * (gap.rounding + gap.spread)

    found = [Judged("output", name, gap.error, tolerance(gap), gap.size) for name, gap in gaps.outputs.items()]
    largest = max((gap.size / math.sqrt(gap.entries or 1) for gap in gaps.gradients.values()), default=0.0)
    for name, gap in gaps.gradients.items():
        allowed, size, scale = tolerance(gap), gap.size, largest * math.sqrt(gap.entries or 1)
        if size < faint * scale and allowed >= TOO_LOOSE * size:  # Zero but for noise: the others give the scale.
            allowed, size = max(allowed, (floor if size else floor / 100) * scale), scale
        found.append(Judged("gradient", name, gap.error, allowed, size))
    for name, gap in gaps.buffers.items():
        is_saved = name not in gaps.unsaved_buffers
        found.append(Judged("buffer" if is_saved else "unsaved buffer", name, gap.error, tolerance(gap), gap.size))
    return found


def excess(gaps: Gaps) -> list[Judged]:
    """What makes this another training than eager's. Empty if it is the same."""
    return [value for value in judged(gaps) if value.is_beyond and value.kind != "unsaved buffer"]


def could_hide(steps: Iterable[Gaps]) -> dict[str, float]:
    """For each parameter, the share of its gradient by which a fault could have hidden in over half of the steps.

    That is its error and eager's rounding error together or, if less, its tolerance.
    """
    shares: dict[str, list[float]] = {}
    for gaps in steps:
        for value in judged(gaps):
            if value.kind == "gradient" and not value.name.endswith(CHANGE_IN_FORWARD):
                seen = value.error + gaps.gradients[value.name].rounding
                shares.setdefault(value.name, []).append(value.share(min(seen, value.tolerance)))
    return {name: median(values) for name, values in shares.items()}
