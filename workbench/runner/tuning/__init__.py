"""Searches for the best switches, and sweeps one setting over a range."""

from workbench.runner.tuning.sweeping import run_sweep
from workbench.runner.tuning.tuning import parse_bytes, tuner

__all__ = ["parse_bytes", "run_sweep", "tuner"]
