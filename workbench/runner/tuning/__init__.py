"""Searches for the best switches, and sweeps one setting over a range."""

from workbench.runner.tuning.sweeps import run_sweep
from workbench.runner.tuning.tune import rerun, try_each_switch, tuner

__all__ = ["rerun", "run_sweep", "try_each_switch", "tuner"]
