"""Upstream fault: ORT's gradients sum over a broadcast dimension only if its size is known to be 1 beforehand.

Every dimension of an input, and of a custom Function's result, is a symbol to ORT. If one is 1 and broadcasts,
backward fails or is silently wrong. Where sizes have no names at all, ORT compares them on each step instead.
"""

import copy

import onnx
from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

from workbench.engine.bridge.context import Setup
from workbench.engine.bridge.functions.calls import calls_of
from workbench.engine.bridge.mends.editing import Editor, attributes
from workbench.engine.bridge.mends.graph import Shape, declared_shapes, values_with_gradient
from workbench.experiment.observations import Mend

_BROADCASTING = {"Add", "Sub", "Mul", "Div", "Min", "Max", "Where", "Pow", "Expand", "MatMul", "Gemm"}


def mend_hidden_broadcast(model: onnx.ModelProto, setup: Setup) -> Mend | None:
    """Drop the names of all sizes, if the first batch shows such a dimension."""
    if not setup.needs_gradient or not _has_hidden_ones(setup):
        return None
    believed, real = declared_shapes(model), _first_batch_shapes(model, setup)
    with_gradient = values_with_gradient(model.graph, setup)
    nodes = tuple(
        node.name
        for node in model.graph.node
        if node.op_type in _BROADCASTING
        for name in node.input
        if name in with_gradient and _is_missed(node, believed.get(name), real.get(name), real.get(node.output[0]))
    )
    if not nodes:
        return None
    _forget_inner_sizes(model)
    for value in (*model.graph.output, *(value for value in model.graph.input if value.name in setup.input_shapes)):
        _forget_sizes(value)
    text = "Stock ORTModule does not sum gradients over a dimension of size 1 that comes from an input or a Function."
    return Mend(name="hidden_broadcast", text=text, nodes=tuple(dict.fromkeys(nodes)))


def forget_result_sizes(model: onnx.ModelProto, setup: Setup) -> None:
    """ORT names each size of a call's result. With no inference to merge the names, ORT fails on them."""
    if not setup.switches["run_symbolic_shape_infer"] and calls_of(setup):
        _forget_inner_sizes(model)


def _has_hidden_ones(setup: Setup) -> bool:
    results = (shape for call in calls_of(setup) for shape in call.output_shapes)
    return any(1 in shape for shape in (*setup.input_shapes.values(), *results))


def _is_missed(node: onnx.NodeProto, believed: Shape | None, real: Shape | None, result: Shape | None) -> bool:
    if believed is None or real is None or result is None:
        return False
    dims = list(zip(reversed(believed), reversed(real), reversed(result), strict=False))
    return any(size == 1 != full and guess != 1 for guess, size, full in dims[2 if node.op_type == "MatMul" else 0 :])


def _first_batch_shapes(model: onnx.ModelProto, setup: Setup) -> dict[str, Shape]:
    fixed = copy.deepcopy(model)
    for value in fixed.graph.input:
        for dim, size in zip(value.type.tensor_type.shape.dim, setup.input_shapes.get(value.name, ()), strict=False):
            dim.dim_value = size
    inference = SymbolicShapeInference(2**31 - 1, True, True, 0)

    def traced_shapes(node: onnx.NodeProto) -> None:
        found = attributes(node)
        if not found["comment"]:  # one of ORT's own markers
            inference._infer_PythonOp(node)
            return
        shapes = ((), *calls_of(setup)[int(found["comment"])].output_shapes)
        kinds = (onnx.TensorProto.INT64, *found["output_tensor_types"])
        for name, kind, shape in zip(node.output, kinds, shapes, strict=True):
            inference.known_vi_[name].CopyFrom(onnx.helper.make_tensor_value_info(name, kind, shape))

    inference.dispatcher_["PythonOp"] = traced_shapes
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
