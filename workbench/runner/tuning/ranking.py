"""Which of two candidates is the better one."""

from collections.abc import Sequence
from dataclasses import dataclass

from workbench.experiment.search import Search
from workbench.experiment.spec import Variant

GAIN = 0.97
"""A candidate must be this much better. Below that, a short trial cannot tell, and fewer switches are worth more."""


@dataclass(frozen=True)
class Trial:
    variant: Variant
    step_ms: float
    peak_bytes: int


def excess(search: Search, trial: Trial) -> int:
    """By how much it is over the memory cap."""
    return max(0, trial.peak_bytes - (search.memory_cap_bytes or trial.peak_bytes))


def beats(search: Search, trial: Trial, leader: Trial) -> bool:
    if excess(search, leader) or excess(search, trial):
        return excess(search, trial) < excess(search, leader)
    faster = trial.step_ms < GAIN * leader.step_ms
    if search.goal == "speed":
        return faster
    return trial.peak_bytes < GAIN * leader.peak_bytes or (faster and trial.peak_bytes < 1.01 * leader.peak_bytes)


def ranked(search: Search, trials: Sequence[Trial], leader: Trial) -> list[Trial]:
    """The leader, then those that would stand in for it."""

    def rank(trial: Trial) -> tuple[float, float]:
        return excess(search, trial), trial.step_ms if search.goal == "speed" else trial.peak_bytes

    return [leader, *sorted((trial for trial in trials if trial is not leader), key=rank)]
