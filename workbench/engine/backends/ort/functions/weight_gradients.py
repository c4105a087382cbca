"""`enable_mem_efficient_grad_management`: each weight enters the graph through a call, which takes its gradient.

Upstream fault: ORT's own rewrite is handed a dict in place of a device, and its nodes need the compiled runner.
"""

from functools import partial
from typing import Any

import onnx
import torch
from onnx import TensorProto, helper
from onnxruntime.capi._pybind_state import register_shape_inference_function
from onnxruntime.training.ortmodule import _mem_efficient_grad_mgmt as stock

from workbench.engine.backends.ort.context import current_setup
from workbench.engine.backends.ort.functions import calls
from workbench.engine.backends.ort.mends.graph_editor import attributes

FETCH = "workbench.fetch_weight"
_TRIGGER = stock.MEM_EFFICIENT_PARAM_TRIGGER_INPUT_NAME


def install() -> None:
    """Replace ORT's rewrite."""
    stock.post_processing_enable_mem_efficient_training = _fetch_weights


def _fetch_weights(model: onnx.ModelProto, _: Any, weights: dict[str, torch.nn.Parameter]) -> tuple[bool, Any, None]:
    setup, graph = current_setup(), model.graph
    assert setup is not None, "Only a module from workbench.wrap can manage its gradients this way."
    register_shape_inference_function(FETCH, _shape_of_weight)
    for name, weight in reversed(weights.items()):
        call = calls.Call(FETCH, partial(_fetch, weight), (torch.float32,), (weight.dtype,), (tuple(weight.shape),))
        found = calls.register(setup, call, [1])
        node = helper.make_node("PythonOp", [_TRIGGER], [f"{name}_ctx", name], f"fetch_{name}", **found)
        node.domain = "com.microsoft"
        graph.node.insert(0, node)
    # ORT matches inputs by position, and has put the trigger last in its own list.
    kept = [value for value in graph.input if value.name not in weights]
    graph.ClearField("input")
    graph.input.extend([*kept, helper.make_tensor_value_info(_TRIGGER, TensorProto.FLOAT, [1])])
    if all(opset.domain != "com.microsoft" for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return True, model, None


def _fetch(weight: torch.nn.Parameter, trigger: torch.Tensor) -> list[torch.Tensor]:
    return [weight]


def _shape_of_weight(node: onnx.NodeProto, shapes: Any, types: Any) -> tuple[list[list[int]], list[int]]:
    setup, found = current_setup(), attributes(node)
    assert setup is not None
    return [list(calls.calls_of(setup)[int(found["comment"])].output_shapes[0])], found["output_tensor_types"]
