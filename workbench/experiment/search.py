"""What `tune` tried on its way to the comparison that confirms its winner."""

from typing import Literal

from workbench.experiment.base import Frozen
from workbench.experiment.spec import DEFAULT_TUNE_BUDGET_S, MAX_VARIANTS

Goal = Literal["speed", "memory"]
EACH_SWITCH_BUDGET_S = 300.0
GRAPHS_FROM = MAX_VARIANTS
"""A candidate's executed graph is stored like that of a variant, at this position plus its own."""


class Candidate(Frozen):
    """One variant that the search looked at. Its figures come from a short trial and only guide the search."""

    name: str
    """The variant, as `-v` takes it."""
    outcome: Literal["measured", "duplicate", "mismatch", "failed", "over_cap"]
    detail: str = ""
    step_ms: float | None = None
    peak_bytes: int | None = None
    change: str = ""
    """Where each switch is tried alone: how it differs from the base, as `SWITCH=VALUE`."""
    graph_change: str = ""
    """Likewise: a few words on how its executed graph differs, if it does."""
    same_as: str = ""
    """Of a duplicate: the candidate whose graph and session it has."""


class Search(Frozen):
    goal: Goal
    memory_cap_bytes: int | None = None
    budget_s: float = DEFAULT_TUNE_BUDGET_S
    """The search's own. The experiment has that of the confirming comparison."""
    candidates: tuple[Candidate, ...] = ()
    untried: int = 0
    """Candidates that the budget had no room for."""
    untried_changes: tuple[str, ...] = ()
    """What each of them would have changed."""
    base: str | None = None
    """The variant in which each switch was changed alone. It is the first candidate. `tune` has none."""
    left_out: dict[str, str] = {}
    """With a base: why a switch was not tried, by its name."""
