"""Upstream fault: shape inference works out small constants as integers, and fails on an infinity among them.

Attention with a constant boolean mask has one.
"""

from typing import Any

from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

from workbench.engine.bridge.context import current_setup
from workbench.experiment.observations import Mend

_MEND = Mend(name="infinite_constant", text="Stock ORTModule fails on an infinity that is combined with constants.")


def install() -> None:
    """Leave such a value unknown. It cannot be a size."""
    compute = SymbolicShapeInference._compute_on_sympy_data

    def compute_if_finite(inference: Any, *args: Any) -> None:
        try:
            compute(inference, *args)
        except OverflowError:
            if setup := current_setup():
                setup.add_mend(_MEND)

    SymbolicShapeInference._compute_on_sympy_data = compute_if_finite
