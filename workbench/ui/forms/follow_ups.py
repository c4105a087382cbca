"""The runs that a result offers with one click."""

from dataclasses import dataclass

from workbench.experiment.spec import Experiment
from workbench.results.analysis import Analysis, repair
from workbench.runner import run_experiment
from workbench.runner.background import RunFunction

MOST_ADDED_S = 120.0
"""One click never takes longer than this, however much time a verdict would need."""


@dataclass(frozen=True)
class FollowUp:
    key: str
    label: str
    help: str
    advised: bool
    """Whether it is the recommendation's next step."""
    experiment: Experiment
    runner: RunFunction


def follow_ups(analysis: Analysis) -> list[FollowUp]:
    record, variants, advised = analysis.record, analysis.variants, analysis.recommendation.next_step
    offered: list[FollowUp] = []
    if record.state == "running":
        return offered
    if repair.to_repair(record, variants):
        help = "Runs the same comparison with recipe=safe, which leaves to PyTorch what ORT cannot run as written."
        repaired = repair.repaired_experiment(record, variants)
        offered.append(
            FollowUp("repair", "Run again with the repair", help, advised == "repair", repaired, run_experiment)
        )
    # REFINE
    return offered
