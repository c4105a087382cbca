"""Pure functions from raw samples to intervals, verdicts and findings."""

from workbench.results.analysis.analysis import Analysis, analyse

__all__ = ["Analysis", "analyse"]
