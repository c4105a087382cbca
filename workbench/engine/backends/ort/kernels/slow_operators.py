"""`torch_kernels`: replaces nodes of the finished graph, after ORT's own fusions and its label sparsity.

A route adds nothing for a form of its operator that it does not cover, and ORT's node then stays.
"""

from collections.abc import Callable
from functools import partial

import onnx
from onnx import NodeProto, TensorProto

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.kernels import arena, torch_versions
from workbench.engine.backends.ort.mends.graph import on_cpu
from workbench.engine.backends.ort.mends.graph_editor import Editor, attributes

FLOAT = TensorProto.FLOAT
_FEW_CLASSES = 32
"""With so few, the call into PyTorch takes longer than ORT's own kernel."""
_REDUCTIONS = ("none", "mean", "sum")


def route_slow_operators(model: onnx.ModelProto, setup: Setup) -> None:
    """Route the float32 nodes of the chosen groups."""
    groups = setup.switches["torch_kernels"]
    if not groups or not on_cpu(setup):
        return
    routes = {name: route for group in groups for name, route in GROUPS[group].items()}
    if _recomputes(setup):  # ORT can only repeat forward nodes of its own
        routes.pop("Dropout", None)
    if setup.switches["enable_cpu_mem_arena"]:
        arena.recycle_for(setup.module)
    edit = Editor(model)
    for node in edit.each("ATen", *routes):
        route = routes.get(attributes(node)["operator"] if node.op_type == "ATen" else node.op_type)
        # A gradient node's first input often has no declared type, but a value from forward has.
        known = [edit.types[name] for name in (*node.input[:2], *node.output[:1]) if edit.types.get(name)]
        if route and FLOAT in known and set(known) <= {FLOAT, TensorProto.BOOL, TensorProto.INT64}:
            route(edit, node)
    _skip_mask_casts(model.graph)


def has_work_for_ort(graph: onnx.GraphProto) -> bool:
    """Not so in a convolutional network whose convolutions PyTorch runs. Its threads had better stay."""
    products = sum(node.op_type in ("Gemm", "MatMul", "FusedMatMul") for node in graph.node)
    return sum(_calls(node, "convolution") for node in graph.node) <= products


def _recomputes(setup: Setup) -> bool:
    names = ("memory_optimization_level", "recompute_plans", "memory_optimizer_config_file_path")
    return any(setup.switches[name] for name in names)


def _floats(node: NodeProto, count: int = 1) -> list[tuple[str, int]]:
    return [(name, FLOAT) for name in _padded(node.output, count)]


def _padded(names: object, count: int) -> list[str]:
    return [*names, *[""] * count][:count]  # type: ignore[misc]


def _gelu_backward(tanh: bool, edit: Editor, node: NodeProto) -> None:
    edit.call(torch_versions.gelu_backward, [tanh, *node.input], _floats(node))


def _relu_backward(edit: Editor, node: NodeProto) -> None:
    edit.call(torch_versions.relu_backward, node.input, _floats(node))


def _silu_backward(edit: Editor, node: NodeProto) -> None:
    if attributes(node).get("alpha") == 1:
        edit.call(torch_versions.silu_backward, node.input, _floats(node))


def _cross_entropy(edit: Editor, node: NodeProto) -> None:
    forward = not node.op_type.endswith("Grad")
    *tensors, ignored = _padded(node.input, 4 if forward else 5)
    classes = edit.shapes.get(node.input[0 if forward else 1], ())[1:2]
    if ignored and len(node.input) <= 5 and not any(isinstance(size, int) and size <= _FEW_CLASSES for size in classes):
        reduction = _REDUCTIONS.index(attributes(node).get("reduction", "mean"))
        kernel = torch_versions.cross_entropy if forward else torch_versions.cross_entropy_backward
        edit.call(kernel, [reduction, ignored, *tensors], _floats(node, 2 if forward else 1))


def _dropout(edit: Editor, node: NodeProto) -> None:
    if len(node.input) == 3 and all(node.input):
        result, mask = _padded(node.output, 2)
        edit.call(torch_versions.dropout, [*node.input[1:], node.input[0]], [(result, FLOAT), (mask, TensorProto.BOOL)])


def _dropout_backward(edit: Editor, node: NodeProto) -> None:
    if len(node.input) == 4 and all(node.input):
        edit.call(torch_versions.dropout_backward, [*node.input[2:], *node.input[:2]], _floats(node))


def _norm_backward(kernel: Callable[..., object], outputs: int, edit: Editor, node: NodeProto) -> None:
    if attributes(node).get("axis", -1) == -1 and all(node.input):
        edit.call(kernel, node.input, _floats(node, outputs))


def _convolution(edit: Editor, node: NodeProto) -> None:
    found = attributes(node)
    if found.get("auto_pad", "NOTSET") != "NOTSET" or not {"strides", "pads", "dilations"} <= found.keys():
        return
    rank = len(found["strides"])
    if found["pads"][:rank] != found["pads"][rank:]:
        return
    settings = [found["strides"], found["pads"][:rank], found["dilations"], found.get("group", 1)]
    if node.op_type == "Conv":
        edit.call(torch_versions.convolution, [*settings, *node.input], _floats(node))
    else:
        wanted = [index for index, name in enumerate(node.output) if name]
        outputs = [(node.output[index], FLOAT) for index in wanted]
        edit.call(torch_versions.convolution_backward, [*settings, wanted, *node.input], outputs)


def _max_pool(edit: Editor, node: NodeProto) -> None:
    result, indices = _padded(node.output, 2)
    edit.call(torch_versions.max_pool, node.input, [(result, FLOAT), (indices, TensorProto.INT64)])


def _gather_backward(edit: Editor, node: NodeProto) -> None:
    if attributes(node).get("axis", 0) == 0:
        edit.call(torch_versions.gather_backward, node.input, _floats(node))


def _embedding_backward(edit: Editor, node: NodeProto) -> None:
    gradient, ids, count, padding, *flags = node.input
    if len(flags) == 2 and all(edit.value_of(flag) == 0 for flag in flags):
        edit.call(torch_versions.embedding_backward, [count, padding, gradient, ids], _floats(node))


def _bias_backward(edit: Editor, node: NodeProto) -> None:
    """Only over the tokens of a batch. A sum over its samples alone is too small to pay for the call."""
    axes = edit.value_of(node.input[1]) if len(node.input) == 2 else None
    if axes is not None and axes.size > 1 and axes.min() == 0:
        keep = bool(attributes(node).get("keepdims", 1))
        edit.call(torch_versions.sum_over, [node.input[1], keep, node.input[0]], _floats(node))


def _skip_mask_casts(graph: onnx.GraphProto) -> None:
    """A mask that goes from one of these kernels to another can stay as bytes."""
    masks = {node.output[1] for node in graph.node if _calls(node, "dropout")}
    casts = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Cast" and node.input[0] in masks}
    for node in graph.node:
        if _calls(node, "dropout_backward"):
            node.input[3] = casts.get(node.input[3], node.input[3])
    unused = casts.keys() - {name for node in graph.node for name in node.input}
    for index in reversed(range(len(graph.node))):
        if graph.node[index].output and graph.node[index].output[0] in unused:
            del graph.node[index]


def _calls(node: NodeProto, kernel: str) -> bool:
    return node.op_type == "ATen" and attributes(node)["operator"] == f"workbench::{kernel}"


GROUPS: dict[str, dict[str, Callable[[Editor, NodeProto], None]]] = {
    "activation": {
        "GeluGrad": partial(_gelu_backward, False),
        "BiasGeluGrad_dX": partial(_gelu_backward, False),
        "FastGeluGrad": partial(_gelu_backward, True),
        "BiasFastGeluGrad_dX": partial(_gelu_backward, True),
        "QuickGeluGrad": _silu_backward,
        "ReluGrad": _relu_backward,
    },
    "cross_entropy": {
        "SoftmaxCrossEntropyLossInternal": _cross_entropy,
        "SoftmaxCrossEntropyLossInternalGrad": _cross_entropy,
    },
    "dropout": {"Dropout": _dropout, "DropoutGrad": _dropout_backward},
    "layer_norm": {
        "LayerNormalizationGrad": partial(_norm_backward, torch_versions.layer_norm_backward, 3),
        "SimplifiedLayerNormalizationGrad": partial(_norm_backward, torch_versions.rms_norm_backward, 2),
    },
    "convolution": {"Conv": _convolution, "ConvGrad": _convolution, "max_pool2d_with_indices": _max_pool},
    "embedding": {"GatherGrad": _gather_backward, "embedding_backward": _embedding_backward},
    "bias": {"ReduceSum": _bias_backward},
}
