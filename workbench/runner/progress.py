"""What a front end shows while a comparison runs."""

from collections.abc import Callable
from dataclasses import dataclass, field

from workbench.results.analysis import Analysis
from workbench.runner.cancel import Cancel


@dataclass(frozen=True)
class VariantProgress:
    name: str
    stage: str = "waiting"
    losses: tuple[float, ...] = ()
    """The loss curve so far, from step 0."""
    samples_per_s: float | None = None
    letter: int | None = None


@dataclass(frozen=True)
class Progress:
    """A snapshot. Each one replaces the one before."""

    activity: str
    variants: tuple[VariantProgress, ...] = ()
    id: str | None = None
    """Unknown while the comparison waits for another to finish."""
    fraction: float = 0.0
    seconds_left: float | None = None
    """An upper estimate: timing stops early once the verdict is clear."""
    analysis: Analysis | None = None
    """The comparison so far: a new object whenever a figure lands."""


@dataclass(frozen=True)
class Watch:
    """A front end's hold on a run."""

    cancel: Cancel = field(default_factory=Cancel)
    on_progress: Callable[[Progress], None] = lambda _: None
