"""Questions that mends ask about a graph."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import onnx
from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

from workbench.engine.backends.ort.context import Setup

Shape = tuple[int | str | None, ...]
"""Each dimension is a size, a symbol, or None when unknown."""

DETACH, ALIAS = "detach", "alias"
"""The operators of the ATen nodes at which gradients stop: the model's own stops, and those that mends add."""

_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16, onnx.TensorProto.DOUBLE)
_NO_GRADIENT = {"Shape", "Size", "ConstantOfShape", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}


def gpu_of(setup: Setup) -> int | None:
    """Return the index of the GPU on which the graph will run, or None for the CPU."""
    tensors = (*setup.module.parameters(), *setup.module.buffers())
    return next((tensor.device.index or 0 for tensor in tensors if tensor.is_cuda), None)


def on_cpu(setup: Setup) -> bool:
    """Whether the graph will run on the CPU."""
    return gpu_of(setup) is None


def backward_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Return the nodes that forward, which is whatever leads to the YieldOp, does not need."""
    makers = {name: node for node in graph.node for name in node.output}
    forward: set[str] = set()
    pending = [name for node in graph.node if node.op_type == "YieldOp" for name in node.input]
    while pending:
        if (name := pending.pop()) in makers and name not in forward:
            forward.update(makers[name].output)
            pending += filter(None, makers[name].input)
    return [node for node in graph.node if forward.isdisjoint(filter(None, node.output))]


def shapes(model: onnx.ModelProto, setup: Setup) -> dict[str, Shape]:
    """Return the shape of each value whose rank is known."""
    if not setup.switches["run_symbolic_shape_infer"]:
        try:
            model = SymbolicShapeInference.infer_shapes(model, auto_merge=True, guess_output_rank=True) or model
        except Exception:  # which may be why the user turned it off
            model = onnx.shape_inference.infer_shapes(model)
    return declared_shapes(model)


def declared_shapes(model: onnx.ModelProto) -> dict[str, Shape]:
    """Return the shapes that the graph states."""
    return {
        value.name: tuple(
            dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None
            for dim in value.type.tensor_type.shape.dim
        )
        for value in _values(model.graph)
        if value.type.tensor_type.HasField("shape")
    }


def stop_kind(node: onnx.NodeProto) -> str | None:
    """Return the kind of a node at which gradients stop, else None."""
    names = (attribute.s.decode() for attribute in node.attribute if node.op_type == "ATen")
    return next((name for name in names if name in (DETACH, ALIAS)), None)


def values_with_gradient(graph: onnx.GraphProto, setup: Setup, without: Iterable[str] = ()) -> set[str]:
    """Return the values through which a gradient can reach a trained input, other than those in `without`."""
    types = {value.name: value.type.tensor_type.elem_type for value in _values(graph)}
    found = set(setup.needs_gradient).difference(without)
    for node in graph.node:
        if node.op_type not in _NO_GRADIENT and not found.isdisjoint(node.input) and not stop_kind(node):
            found.update(name for name in node.output if not types.get(name) or types[name] in _FLOATS)
    return found - {""}


def values_reached_by_gradient(
    graph: onnx.GraphProto, outputs: Iterable[str] | None = None, through_stops: bool = False
) -> set[str]:
    """Return the values that a gradient from these outputs, or from all, can reach."""
    whole = {value.name for value in _values(graph) if value.type.tensor_type.elem_type not in (0, *_FLOATS)}
    found = ({value.name for value in graph.output} if outputs is None else set(outputs)) - whole
    for node in reversed(graph.node):
        if node.op_type in _NO_GRADIENT or found.isdisjoint(node.output):
            continue
        if through_stops or not stop_kind(node):
            found.update(set(_inputs_of(node)) - whole)
    return found - {""}


def _inputs_of(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:  # the branches of an If, or a Loop's body, read values from outside
        yield from (value.name for value in attribute.g.output)
        for inner in attribute.g.node:
            yield from _inputs_of(inner)


def values_from_data(graph: onnx.GraphProto) -> set[str]:
    """Return the values that depend on the contents of an input or a weight, and so are never folded to constants."""
    found = {value.name for value in graph.input}
    for node in graph.node:
        if node.op_type not in ("Shape", "Size") and not found.isdisjoint(node.input):
            found.update(node.output)
    return found - {""}


def constant_value(name: str, producers: Mapping[str, onnx.NodeProto]) -> np.ndarray | None:
    """Return a value's contents if a Constant node gives them, whatever was done to their type or rank."""
    while (node := producers.get(name)) and node.op_type in ("Cast", "Identity", "Unsqueeze"):
        name = node.input[0]
    if node and node.op_type == "Constant" and node.attribute[0].name == "value":
        return onnx.numpy_helper.to_array(node.attribute[0].t)
    return None


def insert_before(graph: onnx.GraphProto, additions: dict[int, list[onnx.NodeProto]]) -> None:
    """Insert nodes, each list just before the node at its index."""
    for index in sorted(additions, reverse=True):
        for node in reversed(additions[index]):
            graph.node.insert(index, node)


def _values(graph: onnx.GraphProto) -> Iterable[onnx.ValueInfoProto]:
    return (*graph.input, *graph.output, *graph.value_info)
