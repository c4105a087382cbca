"""Keeps 16-bit floats in the type that PyTorch gives them, where the exporter would change it."""

from contextlib import AbstractContextManager
from functools import reduce
from typing import Any

import torch
from onnx import TensorProto
from torch.onnx._internal.torchscript_exporter import jit_utils, symbolic_opset14

from workbench.engine.backends.ort.context import Setup, current_setup
from workbench.engine.overlays import Overlay, replaced
from workbench.experiment.observations import Mend

_PROMOTING = {
    "Add", "Concat", "Div", "Equal", "Gemm", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "MatMul", "Max", "Min",
    "Mod", "Mul", "Pow", "Sub", "Where",
}  # fmt: skip
_CASTS = Mend(
    name="bfloat16_casts",
    text="Stock ORTModule fails here, since the exporter writes some casts to bfloat16 as casts to complex numbers.",
)
_ATTENTION = Mend(
    name="attention_type",
    text="Stock ORTModule computes masked attention in float32 whatever the model's precision, or fails on it.",
)


def promoting_to_bfloat16(setup: Setup) -> AbstractContextManager[None]:
    """Upstream fault: the exporter's type promotion writes torch's number for bfloat16, which is ONNX's complex128.

    That is compiled code, and it infers further types from the wrong one. So the casts are made before it looks.
    """
    add_node = jit_utils._add_op

    def add_promoted(g: Any, name: str, *inputs: Any, **attributes: Any) -> Any:
        values = list(inputs)
        if name.removeprefix("onnx::") in _PROMOTING:
            operands = {
                index: value
                for index, value in enumerate(inputs)
                if _dtype(value) and not (index == 0 and name.endswith("Where")) and not _is_number(value)
            }
            dtypes = set(map(_dtype, operands.values()))
            if torch.bfloat16 in dtypes and len(dtypes) > 1 and _promoted(list(operands.values())) == torch.bfloat16:
                for index, value in operands.items():
                    if _dtype(value) != torch.bfloat16:
                        values[index] = add_node(g, "Cast", value, to_i=TensorProto.BFLOAT16)
                setup.add_mend(_CASTS)
        return add_node(g, name, *values, **attributes)

    return replaced(jit_utils, "_add_op", add_promoted)


def export_attention(g: Any, query: torch.Value, *arguments: Any) -> Any:
    """Upstream fault: the exporter makes attention's masks of float32, whatever the query's type.

    That promotes attention, and all that follows it, to float32, or leaves the graph with types that do not agree.
    """

    def add_node(name: str, *inputs: Any, **attributes: Any) -> Any:
        value = attributes.get("value_t")
        if value is not None and value.dim() and value.dtype == torch.float32:
            attributes["value_t"] = value.to(_dtype(query))
            if setup := current_setup():
                setup.add_mend(_ATTENTION)
        return g.op(name, *inputs, **attributes)

    is_half = _dtype(query) in (torch.float16, torch.bfloat16)
    return symbolic_opset14.scaled_dot_product_attention(Overlay(g, op=add_node) if is_half else g, query, *arguments)


def _dtype(value: Any) -> torch.dtype | None:
    return value.type().dtype() if isinstance(value, torch.Value) and value.type().kind() == "TensorType" else None


def _is_number(value: Any) -> bool:
    return bool(value.node().kind() == "onnx::Constant" and value.type().dim() == 0)


def _promoted(values: list[Any]) -> torch.dtype:
    """As in PyTorch, a float with dimensions takes precedence over one without."""
    floats = [value for value in values if value.type().dtype().is_floating_point]
    deciding = [value for value in floats if value.type().dim() != 0] or floats
    return reduce(torch.promote_types, (value.type().dtype() for value in deciding))
