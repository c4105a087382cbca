"""Puts the compiler's operators into ORT's graph.

Each is exported as a PythonOp, the only node whose gradient ORT leaves to others. Its two nodes then become ATen nodes
that hand their tensors on through the graph, with no copy and no autograd.
"""

import inspect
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
from workbench.engine.backends.ort.functions.custom_functions import plain_apply, trace_paused
from workbench.engine.backends.ort.functions.python_ops import function_name
from workbench.engine.backends.ort.kernels.aten import kernel
from workbench.engine.backends.ort.kernels.threads import using
from workbench.engine.backends.ort.mends.graph_editor import Editor, attributes
from workbench.engine.compiler.ops import attention, linear_cross_entropy


def _as_kernel(function: Any) -> Callable[..., Any]:
    """The registered operator, with the name and signature of its function."""

    def run(*args: Any) -> Any:
        with using():
            return getattr(torch.ops.workbench, function.__name__).default(*args)

    run.__name__, run.__signature__ = function.__name__, inspect.signature(function)  # type: ignore[attr-defined]
    return kernel(run)


_ATTENTION, _LOSS = "workbench.attention", "workbench.output_loss"
NAMES = {attention.packed_attention: _ATTENTION, linear_cross_entropy.linear_cross_entropy: _LOSS}
_KERNELS: dict[str, Any] = {
    _ATTENTION: (*map(_as_kernel, (attention.attention, attention.attention_backward)), 1),
    _LOSS: (*map(_as_kernel, (linear_cross_entropy.output_loss, linear_cross_entropy.output_loss_backward)), 3),
}
"""Forward, backward, and the number of float32 tensors that the first saves for the second."""


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: calls.Call, ranks: list[int], results: list[Tensor], *inputs: Tensor) -> Any:
        return results.pop()

    @staticmethod
    def symbolic(g: Any, call: calls.Call, ranks: list[int], results: Any, *inputs: Any) -> Any:
        setup = current_setup()
        assert setup is not None
        kind = torch._C.TensorType.get().with_dtype(call.output_types[0])
        return calls.export(g, setup, call, inputs, ranks).setType(kind.with_sizes([None] * len(call.output_shapes[0])))


def traced(function: Callable[..., Tensor], args: Sequence[Any]) -> Tensor:
    """Run one of `NAMES` now, and have the graph run it too."""
    bound = inspect.signature(function).bind(*args)
    bound.apply_defaults()
    tensors = [item for item in bound.args if isinstance(item, Tensor)]
    template = tuple(... if isinstance(item, Tensor) else item for item in bound.args)
    run = partial(_run, function, template)
    with trace_paused(), torch.no_grad():
        [result] = run(*(tensor.detach() for tensor in tensors))
        shape = tuple(result.shape)
    described = calls.Call(NAMES[function], run, tuple(tensor.dtype for tensor in tensors), (result.dtype,), (shape,))
    return plain_apply(_Node, described, [tensor.dim() for tensor in tensors], [result], *tensors)


def _run(function: Callable[..., Tensor], template: Sequence[Any], *tensors: Tensor) -> list[Tensor]:
    given = iter(tensors)
    return [function(*(next(given) if item is ... else item for item in template))]


def install() -> None:
    register_shape_inference_function(_ATTENTION, lambda node, shapes, types: (shapes[:1], types[:1]))


def lower_kernels(model: onnx.ModelProto, setup: Setup) -> None:
    """Replace the operators' PythonOps, and their gradients' nodes."""
    nodes = model.graph.node
    forward = {node.output[0]: node for node in nodes if node.op_type == "PythonOp" and function_name(node) in _KERNELS}
    if not forward:
        return
    backward = {node.input[0]: list(node.output) for node in nodes if node.op_type == "PythonOpGrad"}
    edit = Editor(model)
    for node in edit.each("PythonOp", "PythonOpGrad"):
        if (handle := node.output[0] if node.op_type == "PythonOp" else node.input[0]) not in forward:
            continue
        call = calls.calls_of(setup)[int(attributes(forward[handle])["comment"])]
        template = call.function.args[1]  # type: ignore[attr-defined]
        places = [at for at, item in enumerate(template) if item is ...]
        tensors = dict(zip(places, forward[handle].input, strict=True))
        gradients = {at: name for at, name in zip(places, backward.get(handle, ()), strict=False) if name}
        arguments = [*(tensors.get(at, "" if item is None else item) for at, item in enumerate(template)), [*gradients]]
        run, run_backward, saved_count = _KERNELS[call.name]
        results = [(forward[handle].output[1], calls.onnx_type(call.output_types[0]))]
        results += [(f"{handle}_saved{index}", TensorProto.FLOAT) for index in range(saved_count)]
        if node.op_type == "PythonOp":
            edit.call(run, arguments, results)
        else:
            types = dict(zip(places, map(calls.onnx_type, call.input_types), strict=True))
            outputs = [(gradients.get(at, ""), types[at if at in gradients else 0]) for at in range(max(gradients) + 1)]
            edit.call(run_backward, [node.input[1], *(name for name, _ in results), *arguments], outputs)
