"""Decides, for each traced operator, whether PyTorch runs it: for `torch_fallback`, or as a mend."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import onnx
import torch
from onnx import helper
from onnxruntime.training.ortmodule._custom_gradient_registry import CustomGradientRegistry
from torch.utils._pytree import tree_leaves

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.functions.calls import onnx_type
from workbench.engine.backends.ort.functions.operators import Operator, dtype_of, exporting_with
from workbench.engine.backends.ort.kernels.kernel_probe import probe
from workbench.engine.backends.ort.mends.graph import gpu_of
from workbench.engine.backends.ort.mends.wrong_operators import is_exported_wrongly, needs_mend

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


def routing_operators(setup: Setup) -> AbstractContextManager[None]:
    """Apply both within the export."""
    gpu, opset = gpu_of(setup), setup.switches["onnx_opset_version"]

    def choose(stock: Callable[[], Any], as_call: Callable[[], Any], operator: Operator, inputs: Any) -> Any:
        # Upstream fault: ORT's own form of this switch fails on current torch. With a call, PyTorch picks the kernel.
        fused = operator.name == "aten::scaled_dot_product_attention" and setup.switches["aten_sdpa_fallback"]
        if fused or operator.draws or needs_mend(operator, setup):
            return as_call()
        fallback = setup.switches["torch_fallback"]
        kinds = tree_leaves([list(operator.types.values()), operator.results])
        if fallback and any(dtype.is_complex for kind in kinds if (dtype := dtype_of(kind))):
            return as_call()
        try:
            results, nodes = stock()
        except Exception:  # symbolics refuse with errors of every kind
            if not fallback:
                raise
            return as_call()
        if is_exported_wrongly(operator, results, nodes, setup):
            return as_call()
        if not fallback:
            return results
        named = zip(operator.arguments, inputs, strict=False)
        trained = [
            part for name, value in named if setup.training and name in operator.trained for part in _parts(value)
        ]
        return results if results is not None and runs_in_ort(nodes, trained, gpu, opset) else as_call()

    return exporting_with(setup, choose)


def _parts(value: Any) -> list[Any]:
    return list(value.node().inputs()) if value.node().kind() == "prim::ListConstruct" else [value]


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
    if (formals := _type_names(name, opset)) is None:
        return False
    # The exporter later casts inputs that must agree; constants give way to the rest.
    values = [(formals[min(index, len(formals) - 1)], value) for index, value in enumerate(node.inputs())]
    agreed: dict[str, torch.dtype] = {}
    for formal, value in sorted(values, key=lambda pair: pair[1].node().kind() == "onnx::Constant"):
        if dtype := dtype_of(value.type()):
            agreed.setdefault(formal, torch.float32 if dtype in _WIDENED else dtype)
    if any(formal not in agreed and not value.node().mustBeNone() for formal, value in values):
        return True  # too little is known to ask
    inputs = ["" if value.node().mustBeNone() else formal for formal, value in values]
    plain = {key: getattr(node, node.kindOf(key))(key) for key in node.attributeNames() if node.kindOf(key) != "t"}
    given = tuple((key, tuple(item) if isinstance(item, list) else item) for key, item in plain.items() if item != [])
    return _runs_alone(name, tuple(inputs), node.outputsSize(), given, tuple(agreed.items()), opset, gpu)


@cache
def _type_names(operator: str, opset: int) -> list[str] | None:
    try:
        return [formal.type_str for formal in onnx.defs.get_schema(operator, opset).inputs]
    except onnx.defs.SchemaError:
        return None


@cache
def _runs_alone(name: str, inputs: Any, count: int, attributes: Any, agreed: Any, opset: int, gpu: int | None) -> bool:
    alone = helper.make_node(name, inputs, [f"output_{index}" for index in range(count)], **dict(attributes))
    types = {formal: onnx_type(dtype) for formal, dtype in agreed}
    if gpu is None or any(dtype.is_floating_point for _, dtype in agreed):
        return probe(alone, types, opset, gpu).runs
    # The CUDA provider leaves what it lacks to the CPU, which costs little for shapes and indices.
    return any(probe(alone, types, opset, place).runs for place in (None, gpu))
