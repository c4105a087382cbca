"""The parity pass: eager repeats steps that each variant has recorded. docs/method.md explains the rules."""

from workbench.runner.parity.first_steps import check_parity, recording_for, take_probes
from workbench.runner.parity.later_steps import check_curves
from workbench.runner.parity.reference import Evidence

__all__ = ["Evidence", "check_curves", "check_parity", "recording_for", "take_probes"]
