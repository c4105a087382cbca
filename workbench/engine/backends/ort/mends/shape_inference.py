"""Upstream faults in ORT's symbolic shape inference."""

from collections.abc import Callable
from typing import Any

import onnx
import sympy
from onnxruntime.tools import symbolic_shape_infer
from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

from workbench.engine.backends.ort.context import current_setup
from workbench.engine.overlays import Overlay
from workbench.experiment.observations import Mend

_INFINITE = Mend(name="infinite_constant", text="Stock ORTModule fails on an infinity that is combined with constants.")
_SIZES = Mend(name="computed_size", text="Stock ORTModule fails to infer a shape that this model computes from others.")


def install() -> None:
    """Where the inference works out small constants, because they may be sizes, leave unknown what it cannot."""
    for name, error, mend in (
        ("_compute_on_sympy_data", OverflowError, _INFINITE),  # attention with a constant boolean mask
        ("_infer_Gather", TypeError, _SIZES),  # a list of indices that is itself computed
    ):
        setattr(SymbolicShapeInference, name, _forgiving(getattr(SymbolicShapeInference, name), error, mend))
    SymbolicShapeInference._infer_Expand = _naming_unknown_sizes(SymbolicShapeInference._infer_Expand)
    SymbolicShapeInference._infer_PythonOp = _naming_each_result(SymbolicShapeInference._infer_PythonOp)
    symbolic_shape_infer.helper = Overlay(onnx.helper, make_tensor_value_info=_declare)


def _forgiving(infer: Callable[..., None], error: type[Exception], mend: Mend) -> Callable[..., None]:
    def infer_if_possible(*args: Any) -> None:
        try:
            infer(*args)
        except error:
            _report(mend)

    return infer_if_possible


def _naming_unknown_sizes(infer: Callable[..., None]) -> Callable[..., None]:
    """An Expand to sizes that are the values of inputs leaves them unnamed, on which the inference then fails."""

    def infer_and_name(inference: Any, node: onnx.NodeProto) -> None:
        infer(inference, node)
        if inference._try_get_value(node, 1) is None:
            for axis, dim in enumerate(inference.known_vi_[node.output[0]].type.tensor_type.shape.dim):
                if not dim.WhichOneof("value") or inference._is_none_dim(dim.dim_param):
                    dim.dim_param = str(inference._new_symbolic_dim_from_output(node, 0, axis))
                    _report(_SIZES)

    return infer_and_name


def _naming_each_result(infer: Callable[..., None]) -> Callable[..., None]:
    """All results of one call get the same names for their sizes, so ORT reads the shape of one for another's."""

    def infer_and_rename(inference: Any, node: onnx.NodeProto) -> None:
        infer(inference, node)
        for index, name in enumerate(node.output[2:], 1):
            kind = inference.known_vi_[name].type.tensor_type
            shape = inference._new_symbolic_shape(len(kind.shape.dim), node, index)
            sizes = symbolic_shape_infer.get_shape_from_sympy_shape(shape)
            inference.known_vi_[name].CopyFrom(onnx.helper.make_tensor_value_info(name, kind.elem_type, sizes))

    return infer_and_rename


def _declare(name: str, element_type: int, shape: Any, *args: Any, **kwargs: Any) -> onnx.ValueInfoProto:
    """Some operators, such as interpolation to another tensor's size, hand over sizes that are still formulas."""
    if shape is not None and any(isinstance(size, sympy.Basic) for size in shape):
        shape = symbolic_shape_infer.get_shape_from_sympy_shape(shape)
        _report(_SIZES)
    return onnx.helper.make_tensor_value_info(name, element_type, shape, *args, **kwargs)


def _report(mend: Mend) -> None:
    if setup := current_setup():
        setup.add_mend(mend)
