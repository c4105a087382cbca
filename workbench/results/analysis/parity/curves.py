"""Compares a variant's whole loss curve with eager's.

Rounding builds up, and training can magnify it without limit, so a gap between two curves proves nothing. The curves
only say which steps to check again from the same weights.
"""

from dataclasses import dataclass

import numpy as np

from workbench.experiment.check import Check
from workbench.experiment.record import Record
from workbench.experiment.tolerance import limits

NOTICEABLE, WIDE = 5, 50
"""Gaps between the curves, as multiples of the floor of the tolerances."""
JUMP = 20
"""Rounding seldom widens the gap by this factor in one step."""
SPREAD = 8


@dataclass(frozen=True)
class Curves:
    steps: int
    together: int
    """The number of steps before the first noticeable gap."""
    gap: float
    """What counts as noticeable, as a share of the loss."""
    widest: float
    examined_later: bool
    """Whether a step after the parting was checked from the same weights."""
    unexamined: list[int]
    """The steps that are still to be checked from the same weights."""


def is_repeatable(check: Check) -> bool:
    """Whether two backends should give the same curve."""
    return check.compares_curves and check.complete and bool(check.steps) and not check.is_random


def eager_losses(record: Record) -> tuple[float, ...]:
    """The longest curve of an eager variant."""
    pairs = zip(record.experiment.variants, record.variants, strict=True)
    curves = (measured.curve.losses for variant, measured in pairs if record.experiment.is_reference(variant))
    return max(curves, key=len, default=())


def compare_curves(record: Record, index: int) -> Curves | None:
    check, losses = record.variants[index].check, record.variants[index].curve.losses
    if check is None or not is_repeatable(check):
        return None
    reference = eager_losses(record) or check.eager_losses
    if not (length := min(len(losses), len(reference))):
        return None
    ours, theirs = np.array(losses[:length]), np.array(reference[:length])
    # A loss that passes through zero has no relative error to speak of.
    sizes = np.maximum(np.minimum(abs(ours), abs(theirs)), max(1e-3 * abs(theirs[0]), 1e-30))
    gaps, floor = abs(ours - theirs) / sizes, limits(check.half_precision).floor
    noticeable = np.flatnonzero(gaps > NOTICEABLE * floor)
    widest_before = np.concatenate(([0.0], np.maximum.accumulate(gaps)[:-1]))
    jumps = noticeable[gaps[noticeable] > JUMP * widest_before[noticeable]]
    # A wrong gradient shows in the loss a step later.
    suspects = {*jumps, *np.maximum(jumps - 1, 0), *np.flatnonzero(gaps > WIDE * floor)[:1]}
    if (check.freezes.undecided or check.freezes.harmless) and len(
        noticeable
    ):  # Once the curves have parted, they would hide a frozen value's effect.
        suspects |= {*np.linspace(noticeable[0], length - 1, SPREAD, dtype=int)}
    examined = {step.step for step in check.steps if not step.skipped_to}
    together = int(noticeable[0]) if len(noticeable) else length
    return Curves(
        steps=length,
        together=together,
        gap=NOTICEABLE * floor,
        widest=float(gaps.max()),
        examined_later=max(examined) >= together,
        unexamined=sorted(map(int, suspects - examined)),
    )
