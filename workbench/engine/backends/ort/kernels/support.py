"""Whether ORT 1.19.2 can run a node of the exporter's graph, and differentiate it."""

from typing import Any

import onnx
import torch
from onnx import helper
from onnxruntime.training.ortmodule._custom_gradient_registry import CustomGradientRegistry

from workbench.engine.backends.ort.functions.calls import onnx_type
from workbench.engine.backends.ort.functions.operators import dtype_of
from workbench.engine.backends.ort.kernels.probing import probe

# ORT has no way to list its gradient builders.
_ANY_TYPE = {
    "Cast",
    "Concat",
    "Flatten",
    "Identity",
    "PythonOp",
    "Reshape",
    "Split",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
}
_DIFFERENTIABLE = _ANY_TYPE | {
    "Abs", "Add", "AveragePool", "BatchNormalization", "Clip", "Conv", "Cos", "Div", "Dropout", "Erf", "Exp", "Expand",
    "GRU", "Gather", "GatherElements", "GatherND", "Gemm", "GlobalAveragePool", "LSTM", "LayerNormalization",
    "LeakyRelu", "Log", "LogSoftmax", "MatMul", "Max", "MaxPool", "Min", "Mul", "Neg",
    "NegativeLogLikelihoodLossInternal", "Pad", "Pow", "Reciprocal", "ReduceL2", "ReduceLogSumExp", "ReduceMean",
    "ReduceSum", "Relu", "ScatterElements", "ScatterND", "Sigmoid", "Sin", "Slice", "Softmax",
    "SoftmaxCrossEntropyLossInternal", "Sqrt", "Sub", "Tanh", "Tile", "TopK", "Trilu", "Where",
}  # fmt: skip
_GRADIENT_ON_CUDA_ONLY = {"ConvTranspose", "Resize"}
_WIDENED = (torch.float16, torch.bfloat16)  # see half_precision
_SHAPE_ONLY = {"Shape", "Size"}


def runs_in_ort(nodes: list[Any], trained: list[Any], gpu: int | None, opset: int) -> bool:
    """Whether ORT can train with these nodes. `trained` holds those of their inputs that a gradient may reach."""
    with_gradient = {value.unique() for value in trained}
    for node in nodes:
        name = node.kind().partition("::")[2]
        if node.kind().startswith("onnx::") and not _has_kernel(node, name, opset, gpu):
            return False
        reached = [index for index, value in enumerate(node.inputs()) if value.unique() in with_gradient]
        if any(True for _ in node.blocks()) and with_gradient:
            return False
        floats = [value for value in node.outputs() if (dtype_of(value.type()) or torch.float32).is_floating_point]
        if reached and floats and name not in _SHAPE_ONLY and not node.kind().startswith("prim::"):
            if not _has_gradient(node, name, reached, gpu is None):
                return False
            with_gradient.update(value.unique() for value in floats)
    return True


def _has_gradient(node: Any, name: str, reached: list[int], cpu: bool) -> bool:
    def text(attribute: str, default: str) -> str:
        return str(node.s(attribute)) if node.hasAttribute(attribute) else default

    if name == "ATen":
        key = "::".join(("org.pytorch.aten", name, text("operator", ""), text("overload_name", "")))
        return key in CustomGradientRegistry._GRADIENTS or key in CustomGradientRegistry._STOP_GRADIENT_EDGES
    if cpu and name not in _ANY_TYPE and dtype_of(node.outputsAt(0).type()) == torch.float64:
        return False
    if name in ("Pow", "Clip", "Pad") and reached != [0]:
        return False
    if text("mode", "constant") != "constant" and name == "Pad":
        return False
    if name.startswith("Scatter") and text("reduction", "none") != "none":
        return False
    return name in _DIFFERENTIABLE or (name in _GRADIENT_ON_CUDA_ONLY and not cpu)


def _has_kernel(node: Any, name: str, opset: int, gpu: int | None) -> bool:
    if name in ("Constant", "ConstantOfShape") or any(True for _ in node.blocks()):
        return True
    try:
        formals = onnx.defs.get_schema(name, opset).inputs
    except onnx.defs.SchemaError:
        return False
    # The exporter later casts inputs that must agree; constants give way to the rest.
    values = [(formals[min(index, len(formals) - 1)].type_str, value) for index, value in enumerate(node.inputs())]
    agreed: dict[str, torch.dtype] = {}
    for formal, value in sorted(values, key=lambda pair: pair[1].node().kind() == "onnx::Constant"):
        if dtype := dtype_of(value.type()):
            agreed.setdefault(formal, torch.float32 if dtype in _WIDENED else dtype)
    if any(formal not in agreed and not value.node().mustBeNone() for formal, value in values):
        return True  # too little is known to ask
    inputs = ["" if value.node().mustBeNone() else formal for formal, value in values]
    plain = {key: getattr(node, node.kindOf(key))(key) for key in node.attributeNames() if node.kindOf(key) != "t"}
    outputs = [f"output_{index}" for index in range(node.outputsSize())]
    alone = helper.make_node(name, inputs, outputs, **{key: value for key, value in plain.items() if value != []})
    types = {formal: onnx_type(dtype) for formal, dtype in agreed.items()}
    if gpu is None or any(dtype.is_floating_point for dtype in agreed.values()):
        return probe(alone, types, opset, gpu).runs
    # The CUDA provider leaves what it lacks to the CPU, which costs little for shapes and indices.
    return any(probe(alone, types, opset, place).runs for place in (None, gpu))
