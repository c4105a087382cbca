"""How the timing budget is spent: how long a turn is, and how many series there are."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from workbench.experiment.spec import DEFAULT_BUDGET_S
from workbench.results.analysis.timing import SHORT_STEP_S

TURN_S = 0.12
"""Short enough that outside load touches all variants alike."""
LEAD_IN_S = 0.05
"""A worker that wakes is slow for about this long, while its caches are cold. So a turn begins with untimed steps."""
LAUNCH_SHARE = 0.6
"""Starting new series may add this much to the budget. The same rounds give a narrower interval in more series."""
DEAR_SHARE, DEAR_LAUNCH_S = 0.1, 2.0
"""At long steps, a series that takes more than this share of the budget and these seconds to start is the only one."""
MOST_SERIES = 40
"""At the default budget. It grows with the budget's root."""
FIRST_SERIES_S = 3.0
"""The first series gives the loss curve, so it gets this long, or a quarter of a smaller budget."""
USEFUL_ROUNDS = 4
"""With so many in one series, the noise is known well enough for an interval."""


@dataclass(frozen=True)
class Pace:
    """The steps of one turn."""

    lead_in: int
    timed: int

    def within(self, steps: float) -> "Pace":
        lead_in = int(min(self.lead_in, steps / 2))
        return Pace(lead_in, int(min(self.timed, steps - lead_in)))


def pace(step_s: Sequence[float], budget_s: float) -> Pace:
    """All variants take the same number of steps in a turn, so that they stay on the same batches."""
    mean_s = sum(step_s) / len(step_s)
    turn_s = min(TURN_S, budget_s / len(step_s) / 20)
    return Pace(round(min(LEAD_IN_S, turn_s) / mean_s), max(1, round(turn_s / mean_s)))


def least_rounds(step_s: Sequence[float], launch_s: float) -> int:
    """What a further series takes even beyond the budget, so that a slow start is not spent on a single step."""
    return max(1, min(USEFUL_ROUNDS, int(launch_s / sum(step_s))))


def takes_one_series(step_s: Sequence[float], budget_s: float, launch_s: float, steps: int | None) -> bool:
    """At long steps, processes hardly differ. Another set-up then buys less than the same time in more rounds would."""
    is_dear = launch_s > max(DEAR_SHARE * budget_s, DEAR_LAUNCH_S)
    return is_dear and min(step_s) >= SHORT_STEP_S and (steps or math.inf) >= 2 * USEFUL_ROUNDS


def series_count(step_s: Sequence[float], budget_s: float, launch_s: float) -> int:
    """`launch_s` is what it takes to start and warm up one series' workers."""
    rounds = budget_s / (sum(step_s) * pace(step_s, budget_s).timed)
    # With short steps the interval rests on the series alone, and Student's factor is 9.9 for three and 4.6 for five.
    least = 5 if min(step_s) < SHORT_STEP_S else 3
    affordable = 1 + LAUNCH_SHARE * budget_s / launch_s
    most = MOST_SERIES * math.sqrt(budget_s / DEFAULT_BUDGET_S)
    return max(2, int(min(max(least, min(affordable, rounds / 2)), rounds, most)))
