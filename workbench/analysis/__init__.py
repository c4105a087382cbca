"""Pure functions from raw samples to intervals, verdicts and findings."""

from workbench.analysis.analysis import Analysis

__all__ = ["Analysis"]
