"""Judges the graph that is timed, which has dropout of its own, against its own forward pass."""

import math
from statistics import median
from typing import Literal

from workbench.experiment.check import Check
from workbench.experiment.tolerance import limits

MARGIN = 4
"""How much further off than eager a variant must be, with most seeds, for the fault to be its own."""

Outcome = Literal["sound", "wrong", "not_random", "unknown"]


def slope_outcome(check: Check) -> Outcome | None:
    """None where the checked graph is the timed one."""
    if not check.slopes:
        return None
    tolerance = limits(check.half_precision).slope
    errors, eager = [slope.error for slope in check.slopes], check.eager_slopes
    if eager and all(slope.varies for slope in eager) and not any(slope.varies for slope in check.slopes):
        return "not_random"
    if min(errors) <= tolerance:
        return "sound"
    allowed = MARGIN * max(tolerance, *(slope.error for slope in eager)) if eager else math.inf
    return "wrong" if median(errors) > allowed else "sound" if median(errors) <= MARGIN * tolerance else "unknown"
