"""Is it the same training? docs/method.md gives the rules."""

from workbench.results.analysis.parity.verdict import judge

__all__ = ["judge"]
