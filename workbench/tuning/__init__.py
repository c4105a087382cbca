"""Searches for the best switches, and sweeps one setting over a range."""

from workbench.tuning.sweeping import Sweep, run_sweep
from workbench.tuning.tuning import parse_bytes, tuner

__all__ = ["Sweep", "parse_bytes", "run_sweep", "tuner"]
