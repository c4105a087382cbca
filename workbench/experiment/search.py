"""What `tune` tried on its way to the comparison that confirms its winner."""

from typing import Literal

from workbench.experiment.base import Frozen
from workbench.experiment.spec import DEFAULT_TUNE_BUDGET_S

Goal = Literal["speed", "memory"]


class Candidate(Frozen):
    """One variant that the search looked at. Its figures come from a short trial and only guide the search."""

    name: str
    """The variant, as `-v` takes it."""
    outcome: Literal["measured", "duplicate", "mismatch", "failed", "over_cap"]
    detail: str = ""
    step_ms: float | None = None
    peak_bytes: int | None = None


class Search(Frozen):
    goal: Goal
    memory_cap_bytes: int | None = None
    budget_s: float = DEFAULT_TUNE_BUDGET_S
    """The search's own. The experiment has that of the confirming comparison."""
    candidates: tuple[Candidate, ...] = ()
    untried: int = 0
    """Candidates that the budget had no room for."""
