"""The search for the best switches, as a form asks for it."""

from typing import get_args

from workbench.experiment.search import Goal
from workbench.experiment.spec import DEFAULT_TUNE_BUDGET_S
from workbench.runner.background import RunFunction
from workbench.runner.tuning import tuner
from workbench.ui.forms.draft import Draft
from workbench.ui.forms.fields import Field

ABOUT = (
    "Tries every backend with the switches that can matter for this model, in place of your variants, and "
    "confirms the winner against eager and default ort."
)
GOAL = Field("goal", "Tune for", "speed", get_args(Goal))
CAP = Field("max_memory", "Memory cap", help="none, or 4GiB")
BUDGET = Field("budget", "Search time (s)", DEFAULT_TUNE_BUDGET_S)


def search(draft: Draft, goal: str, cap: str, budget_s: float | str | None) -> tuple[Draft, RunFunction]:
    """What to run, and its runner. The form's variants, budget and steps play no part."""
    budget_s = DEFAULT_TUNE_BUDGET_S if budget_s is None else budget_s
    runner = tuner(goal, cap.strip() or None)
    return Draft.of(draft.model, ["eager"], **draft.settings).with_settings(budget=budget_s, steps=None), runner
