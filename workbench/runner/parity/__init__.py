"""The parity pass: every variant repeats eager's steps from eager's weights. docs/method.md explains the rules."""

from workbench.runner.parity.first_steps import check_parity
from workbench.runner.parity.later_steps import check_curves

__all__ = ["check_curves", "check_parity"]
