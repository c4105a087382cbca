"""The parent side: starts workers, orders their turns, enforces time-outs and stores what they measure."""

from workbench.runner.cancel import Cancel, CancelledError
from workbench.runner.passes import run_experiment
from workbench.runner.progress import Progress, VariantProgress, Watch

__all__ = ["Cancel", "CancelledError", "Progress", "VariantProgress", "Watch", "run_experiment"]
