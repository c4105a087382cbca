"""Puts the shortcuts' calls into ORT's graph.

Each is exported as a PythonOp, the only node whose gradient ORT leaves to others. A kernel's two nodes then become ATen
nodes that hand their tensors on through the graph, with no copy and no autograd.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import onnx
import torch
from onnx import TensorProto
from onnxruntime.capi._pybind_state import register_shape_inference_function
from torch import Tensor

from workbench.engine.backends.ort.context import Setup, current_setup
from workbench.engine.backends.ort.functions import calls
from workbench.engine.backends.ort.functions.python_ops import function_name
from workbench.engine.backends.ort.functions.takeover import plain_apply
from workbench.engine.backends.ort.functions.tracing import trace_paused
from workbench.engine.backends.ort.kernels import attention, output_loss
from workbench.engine.backends.ort.mends.editing import Editor, attributes

_ATTENTION, _LOSS = "workbench.attention", "workbench.output_loss"


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, export: Callable[..., Any], results: list[Tensor], *inputs: Tensor) -> Any:
        fresh = tuple(results)
        results.clear()
        return fresh

    @staticmethod
    def symbolic(g: Any, export: Callable[..., Any], results: Any, *inputs: Any) -> Any:
        return export(g, inputs)


def call(name: str, function: Callable[..., Sequence[Tensor]], *inputs: Tensor) -> Any:
    """Run a function now, and have the graph run it too."""
    with trace_paused(), torch.no_grad():
        results = list(function(*(tensor.detach().contiguous() for tensor in inputs)))
        shapes = tuple(tuple(result.shape) for result in results)
    if not torch.jit.is_tracing():
        return tuple(results)
    setup, ranks = current_setup(), [tensor.dim() for tensor in inputs]
    assert setup is not None
    input_types, output_types = (tuple(tensor.dtype for tensor in side) for side in (inputs, results))
    described = calls.Call(name, function, input_types, output_types, shapes)

    def export(g: Any, values: Sequence[Any]) -> Any:
        outputs = calls.export(g, setup, described, values, ranks)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        for output, dtype, shape in zip(outputs, output_types, shapes, strict=True):
            output.setType(torch._C.TensorType.get().with_dtype(dtype).with_sizes([None] * len(shape)))
        return outputs

    return plain_apply(_Node, export, results, *inputs)


def attend(tensors: Sequence[Tensor], mask: Tensor | None, causal: bool, scale: float, ratio: float) -> Tensor:
    """`tensors` are the queries, keys and values, and the flags of the queries and of the keys."""
    run = partial(_run_attention, causal, scale, ratio)
    settings = [torch.tensor(causal), *(torch.tensor(number, dtype=torch.float64) for number in (scale, ratio))]
    return call(_ATTENTION, run, *tensors, *settings, *([] if mask is None else [mask]))[0]


def loss(x: Tensor, weight: Tensor, bias: Tensor | None, labels: Tensor, ignored: int, mean: bool) -> Tensor:
    inputs = (torch.tensor(ignored), torch.tensor(mean), labels, x, weight, *([] if bias is None else [bias]))
    return call(_LOSS, partial(_run_loss, ignored, mean), *inputs)[0]


def _run_attention(causal: bool, scale: float, ratio: float, *inputs: Tensor) -> Any:
    return attention.attention(False, causal, scale, ratio, *inputs[:5], *inputs[8:])[:1]


def _run_loss(ignored: int, mean: bool, *inputs: Tensor) -> Any:
    return output_loss.output_loss([], ignored, mean, *inputs[2:])[:1]


def install() -> None:
    register_shape_inference_function(_ATTENTION, lambda node, shapes, types: (shapes[:1], types[:1]))


def lower_kernels(model: onnx.ModelProto, setup: Setup) -> None:
    """Replace the PythonOps of the two kernels, and their gradients' nodes."""
    nodes = model.graph.node
    forward = {n.output[0]: n for n in nodes if n.op_type == "PythonOp" and function_name(n) in (_ATTENTION, _LOSS)}
    if not forward:
        return
    wanted = {
        node.input[0]: [index for index, name in enumerate(node.output) if name]
        for node in nodes
        if node.op_type == "PythonOpGrad"
    }
    edit = Editor(model)
    for node in edit.each("PythonOp", "PythonOpGrad"):
        is_forward = node.op_type == "PythonOp"
        if (handle := node.output[0] if is_forward else node.input[0]) in forward:
            lower = _lower_attention if attributes(node)["func_name"] == _ATTENTION else _lower_loss
            lower(edit, forward[handle], None if is_forward else node, wanted.get(handle, []))


def _floats(*names: str) -> list[tuple[str, int]]:
    return [(name, TensorProto.FLOAT) for name in names]


def _lower_attention(edit: Editor, forward: onnx.NodeProto, backward: onnx.NodeProto | None, wanted: list[int]) -> None:
    (handle, result), inputs = forward.output, forward.input
    saved, trains_mask = f"{handle}_saved", 8 in wanted
    arguments = [trains_mask, *inputs[5:8], *inputs[:5], *inputs[8:]]
    if backward is None:
        edit.call(attention.attention, arguments, _floats(result, saved))
    else:
        gradients = [*backward.output, *[""] * 9]
        outputs = _floats(*gradients[:3], *gradients[8:9] * trains_mask)
        edit.call(attention.attention_backward, [backward.input[1], result, saved, *arguments], outputs)


def _lower_loss(edit: Editor, forward: onnx.NodeProto, backward: onnx.NodeProto | None, wanted: list[int]) -> None:
    """Forward finds the gradients too, for a loss of weight 1."""
    handle, result = forward.output
    saved = [f"{handle}_gradient{index}" for index in wanted]
    if backward is None:
        edit.call(output_loss.output_loss, [[index - 3 for index in wanted], *forward.input], _floats(result, *saved))
    else:
        for index, name in zip(wanted, saved, strict=True):
            edit.op("Mul", name, backward.input[1], out=backward.output[index])
