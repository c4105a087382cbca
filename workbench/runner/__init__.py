"""The parent side: starts workers, orders their turns, enforces time-outs and stores what they measure."""

from workbench.runner.cancel import Cancel, CancelledError
from workbench.runner.passes import run_experiment
from workbench.runner.pool import warm_up
from workbench.runner.progress import Progress, VariantProgress, Watch
from workbench.runner.stored_runs import explainer, lacks_evidence, refiner

__all__ = [
    "Cancel",
    "CancelledError",
    "Progress",
    "VariantProgress",
    "Watch",
    "explainer",
    "lacks_evidence",
    "refiner",
    "run_experiment",
    "warm_up",
]
