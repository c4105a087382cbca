"""Compares one run of a subgraph under ORT, forward and backward, with the same run in PyTorch."""

from collections.abc import Callable

from workbench.engine.parity.calls import Call, off_by
from workbench.engine.parity.reference import Reference
from workbench.experiment.tolerance import excess


class FaultError(Exception):
    """ORT cannot build or run a subgraph, or gets it wrong. The message is a clause, for `InPyTorch.reason`."""


def compare(actual: Call, expected: Call, repeat: Callable[[], Call], reference: Reference) -> None:
    if any(actual.forms[name][0] != dtype for name, (dtype, _) in expected.forms.items()):
        raise FaultError("ORT's result has another type than PyTorch's")
    for value in excess(reference.gaps(actual.outcome, expected.outcome, lambda: repeat().outcome)):
        raise FaultError(
            f"ORT's {'gradient' if value.kind == 'gradient' else 'result'} differs from PyTorch's{off_by(value)}"
        )
