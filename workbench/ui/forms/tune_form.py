"""The searches and the sweep, as a form asks for them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import get_args

from workbench.errors import InputError
from workbench.experiment.record import Record
from workbench.experiment.search import EACH_SWITCH_BUDGET_S, Goal
from workbench.experiment.spec import DEFAULT_TUNE_BUDGET_S, Prepared
from workbench.inputs.request import Factory, parse_bytes
from workbench.results.store import Store
from workbench.runner import Watch
from workbench.runner.background import RunFunction
from workbench.runner.tuning import run_sweep, try_each_switch, tuner
from workbench.runner.tuning.sweeps import Point
from workbench.ui.forms.draft import Draft
from workbench.ui.forms.fields import Field

EACH_SWITCH = "Which switches matter?"
ABOUT_EACH_SWITCH = "Changes each switch of the selected variant alone, and ranks them by their effect."
ABOUT_SWEEP = "Compares your variants at each batch size, up to the largest that fits in memory or under the cap."
ABOUT = (
    "Tries every backend with the switches that can matter for this model, in place of your variants, and "
    "confirms the winner against eager and default ort."
)
GOAL = Field("goal", "Tune for", "speed", get_args(Goal))
CAP = Field("max_memory", "Memory cap", help="none, or 4GiB")
BUDGET = Field(
    "budget",
    "Search time (s)",
    DEFAULT_TUNE_BUDGET_S,
    help=f"Empty gives Tune {DEFAULT_TUNE_BUDGET_S:g} s, and “{EACH_SWITCH}” {EACH_SWITCH_BUDGET_S:g} s.",
)
SIZES = Field("batch_sizes", "Batch sizes", help="doubling, or 8, 32")
FIELDS = (GOAL, CAP, BUDGET, SIZES)
_USUAL_BATCH, _DOUBLINGS = 8, 4


def search(draft: Draft, goal: str, cap: str, budget_s: float | str | None) -> tuple[Draft, RunFunction]:
    """What to run, and its runner. The form's variants, budget and steps play no part."""
    budget_s = DEFAULT_TUNE_BUDGET_S if budget_s is None else budget_s
    runner = tuner(goal, cap.strip() or None)
    return Draft.of(draft.model, ["eager"], **draft.settings).with_settings(budget=budget_s, steps=None), runner


def each_switch(draft: Draft, budget_s: float | str | None) -> tuple[Draft, RunFunction]:
    """Likewise, for the selected variant."""
    budget_s = EACH_SWITCH_BUDGET_S if budget_s is None else budget_s
    alone = replace(draft, variants=(draft.current,), selected=0)
    return alone.with_settings(budget=budget_s, steps=None), try_each_switch


def swept_workload(draft: Draft) -> str:
    """A sweep holds whatever batch size the form has."""
    return f"sweep {draft.with_settings(batch_size=None).workload}"


@dataclass
class Sweeper:
    """A runner that sweeps the batch size and keeps the points. The comparison that it returns is the last one."""

    sizes: Sequence[int]
    cap_bytes: int | None
    factory: Factory | None = None
    points: Sequence[Point] = ()
    cut_short: str = ""

    @classmethod
    def of(cls, sizes: str, cap: str, factory: Factory | None = None) -> "Sweeper":
        typed = sizes.replace(",", " ").split()
        if not all(re.fullmatch(r"[1-9][0-9]{0,8}", size) for size in typed):
            raise InputError(f"“{SIZES.label}” takes whole numbers, such as 8, 16, 32, not {sizes[:80]!r}.")
        return cls(sorted(set(map(int, typed))), parse_bytes(cap.strip() or None), factory)

    def __call__(self, prepared: Prepared, store: Store, watch: Watch) -> Record:
        experiment = prepared.experiment
        sizes = self.sizes or [(experiment.workload.batch_size or _USUAL_BATCH) << n for n in range(_DOUBLINGS)]
        self.points, self.cut_short = run_sweep(
            experiment, "batch_size", sizes, store, watch, self.factory, self.cap_bytes, prepared.factory
        )
        if not (ran := [analysis for _, analysis in self.points if analysis]):
            raise InputError(f"Not even a batch of {sizes[0]:,} can fit in memory. Give smaller “{SIZES.label}”.")
        return ran[-1].record
