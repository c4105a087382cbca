"""Upstream fault: ORT's gradients sum over a broadcast dimension only if its size is known to be 1 beforehand.

The dimensions of inputs, and of the results of Functions, pooling and slices, are symbols to ORT. If one is 1 and
broadcasts, backward fails or is silently wrong. Where sizes have no names at all, ORT compares them on each step.
"""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
import torch
from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference
from torch.utils._pytree import tree_leaves

from workbench.engine.backends.ort.context import Setup, setting_up
from workbench.engine.backends.ort.functions.calls import calls_of
from workbench.engine.backends.ort.mends.graph import Shape, declared_shapes, values_with_gradient
from workbench.engine.backends.ort.mends.graph_editor import Editor, attributes
from workbench.experiment.observations import Mend

Batch = Mapping[str, Sequence[int]]
"""The shape of each input."""

_NAME = "hidden_broadcast"
_POOLS = ("_adaptive_avg_pool2d", "avg_pool2d", "max_pool2d_with_indices")
_NEW_SIZES = ("Concat", "Flatten", "Reshape")
_BROADCASTING = {"Add", "Sub", "Mul", "Div", "Min", "Max", "Where", "Pow", "Expand", "MatMul", "Gemm"}


def mend_hidden_broadcast(model: onnx.ModelProto, setup: Setup) -> Mend | None:
    """Drop the names of all sizes, if the first batch shows such a dimension."""
    setup.checked_ones = [_ones(setup.input_shapes)]
    if not setup.needs_gradient or not _may_hide_ones(model, setup):
        return None
    nodes = _missed_nodes(model, setup, setup.input_shapes)
    if not nodes:
        return None
    _forget_inner_sizes(model)
    for value in (*model.graph.output, *(value for value in model.graph.input if value.name in setup.input_shapes)):
        _forget_sizes(value)
    text = "Stock ORTModule does not sum gradients over a broadcast dimension that it did not know to be 1."
    return Mend(name=_NAME, text=text, nodes=tuple(dict.fromkeys(nodes)))


def shows_later(processed: Any, setup: Setup, args: Any, kwargs: Any) -> bool:
    """Whether a later batch has such a dimension, so that the graph must be built again for it.

    Looks once for each new set of dimensions that are 1.
    """
    readers = processed.onnx_graph_input_data_accessor_user_defined
    try:
        batch = {name: getattr(readers[name](args, kwargs), "shape", ()) for name in setup.input_shapes}
    except (LookupError, TypeError):  # other arguments, for which ORT exports again or refuses
        return False
    ones = _ones(batch)
    if not ones or ones in setup.checked_ones:
        return False
    setup.checked_ones.append(ones)
    if any(mend.name == _NAME for mend in setup.mends):
        return False
    with setting_up(setup):
        return bool(_missed_nodes(processed._post_export_processed_model, setup, batch))


def forget_result_sizes(model: onnx.ModelProto, setup: Setup) -> None:
    """ORT names each size of a call's result. With no inference to merge the names, ORT fails on them."""
    if not setup.switches["run_symbolic_shape_infer"] and calls_of(setup):
        _forget_inner_sizes(model)


def _ones(batch: Batch) -> set[tuple[str, int]]:
    return {(name, axis) for name, shape in batch.items() for axis, size in enumerate(shape) if size == 1}


def _missed_nodes(model: onnx.ModelProto, setup: Setup, batch: Batch) -> tuple[str, ...]:
    believed, real = declared_shapes(model), _shapes_for(model, setup, batch)
    with_gradient = values_with_gradient(model.graph, setup)
    return tuple(
        node.name
        for node in model.graph.node
        if node.op_type in _BROADCASTING
        for name in node.input
        if name in with_gradient and _is_missed(node, believed.get(name), real.get(name), real.get(node.output[0]))
    )


def _may_hide_ones(model: onnx.ModelProto, setup: Setup) -> bool:
    results = (shape for call in calls_of(setup) for shape in call.output_shapes)
    if any(1 in shape for shape in (*setup.input_shapes.values(), *results)):
        return True
    with_gradient, shrunk = values_with_gradient(model.graph, setup), set[str]()
    for node in model.graph.node:
        is_fed = not shrunk.isdisjoint(node.input)
        if is_fed and node.op_type in _BROADCASTING:
            return True
        if node.op_type in ("Conv", "Slice") or _is_pool(node) or (is_fed and node.op_type not in _NEW_SIZES):
            shrunk.update(with_gradient.intersection(node.output))
    return False


def _is_pool(node: onnx.NodeProto) -> bool:
    return node.op_type == "ATen" and attributes(node)["operator"] in _POOLS


def _is_missed(node: onnx.NodeProto, believed: Shape | None, real: Shape | None, result: Shape | None) -> bool:
    if believed is None or real is None or result is None:
        return False
    dims = list(zip(reversed(believed), reversed(real), reversed(result), strict=False))
    return any(size == 1 != full and guess != 1 for guess, size, full in dims[2 if node.op_type == "MatMul" else 0 :])


def _shapes_for(model: onnx.ModelProto, setup: Setup, batch: Batch) -> dict[str, Shape]:
    fixed = copy.deepcopy(model)
    for value in fixed.graph.input:
        for dim, size in zip(value.type.tensor_type.shape.dim, batch.get(value.name, ()), strict=False):
            dim.dim_value = size
    inference = SymbolicShapeInference(2**31 - 1, True, True, 0)

    def traced_shapes(node: onnx.NodeProto) -> None:
        found = attributes(node)
        if not found["comment"]:  # one of ORT's own markers
            inference._infer_PythonOp(node)
            return
        shapes: tuple[Shape, ...] = ((), *calls_of(setup)[int(found["comment"])].output_shapes)
        if batch is not setup.input_shapes:  # A call's sizes are only known for the traced batch.
            shapes = tuple(
                tuple(f"{name}_{axis}" for axis in range(len(shape)))
                for name, shape in zip(node.output, shapes, strict=True)
            )
        kinds = (onnx.TensorProto.INT64, *found["output_tensor_types"])
        for name, kind, shape in zip(node.output, kinds, shapes, strict=True):
            inference.known_vi_[name].CopyFrom(onnx.helper.make_tensor_value_info(name, kind, shape))

    def pooled_shapes(node: onnx.NodeProto) -> None:
        inference._infer_aten_pool2d(node)
        operator = getattr(torch.ops.aten, attributes(node)["operator"]).default
        shape, settings = inference._get_shape(node, 0), []
        for index, formal in enumerate(operator._schema.arguments[1 : len(node.input)], 1):
            value = inference._try_get_value(node, index) if node.input[index] else None
            settings.append(value if value is None else np.array(value, dtype=int).tolist())
            if formal.type.kind() == "BoolType":
                settings[-1] = bool(settings[-1])
        with suppress(TypeError, RuntimeError):  # a size that even this batch does not tell
            pooled = tree_leaves(operator(torch.empty(shape, device="meta"), *settings))[0]
            dims = inference.known_vi_[node.output[0]].type.tensor_type.shape.dim
            for dim, size in zip(dims, pooled.shape, strict=True):
                dim.dim_value = size

    inference.dispatcher_["PythonOp"] = traced_shapes
    inference.aten_op_dispatcher_ |= dict.fromkeys(_POOLS, pooled_shapes)
    try:
        inference._preprocess(fixed)
        while inference.run_:
            inference._infer_impl()
    except Exception:  # it is the inference that the user may have turned off; the shapes found so far still hold
        pass
    return declared_shapes(inference.out_mp_)


def _forget_inner_sizes(model: onnx.ModelProto) -> None:
    edit = Editor(model)
    for node in edit.each("PythonOp"):
        found = attributes(node)
        if not found["comment"] or found["func_name"].endswith(".FlagAndPrintDensity"):
            continue
        # ORT would name the sizes of a call's results again, but cannot see through a Reshape.
        results = list(node.output[1:])
        node.output[1:] = [edit.fresh("named") for _ in results]
        edit.keep()
        for named, result in zip(node.output[1:], results, strict=True):
            edit.op("Reshape", named, edit.op("Shape", named), out=result)
    for value in model.graph.value_info:
        _forget_sizes(value)


def _forget_sizes(value: onnx.ValueInfoProto) -> None:
    for dim in value.type.tensor_type.shape.dim:
        dim.Clear()
