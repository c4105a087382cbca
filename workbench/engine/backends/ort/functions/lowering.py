"""Replaces the finished graph's PythonOp and PythonOpGrad nodes by ATen nodes that run the same calls."""

import onnx
from onnx import TensorProto
from onnxruntime.training.ortmodule._custom_autograd_function_exporter import post_process_enabling_autograd_function

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.functions.running import python_call, python_call_backward
from workbench.engine.backends.ort.functions.weight_gradients import FETCH
from workbench.engine.backends.ort.mends.editing import Editor, attributes
from workbench.engine.backends.ort.mends.graph import shapes


def add_handles(model: onnx.ModelProto, setup: Setup) -> None:
    """ORT gives each PythonOp its first output, the handle, only if custom Functions are on. Operators need it too."""
    if not setup.switches["enable_custom_autograd_function"]:
        post_process_enabling_autograd_function(model)


def correct_input_ranks(model: onnx.ModelProto, setup: Setup) -> None:
    """ORT gives gradients the ranks that a PythonOp states, but the exporter loses them after an assignment."""
    if nodes := [node for node in model.graph.node if node.op_type == "PythonOp" and attributes(node)["comment"]]:
        shape_of = shapes(model, setup)
        for node in nodes:
            ranks = next(attribute.ints for attribute in node.attribute if attribute.name == "input_tensor_ranks")
            ranks[:] = [rank or len(shape_of.get(name, ())) for name, rank in zip(node.input, ranks, strict=True)]


def lower_python_ops(model: onnx.ModelProto, setup: Setup) -> None:
    """Lower every node that names a call. `python_ops.refuse_python_ops` deals with any other."""
    if not any(node.op_type == "PythonOp" for node in model.graph.node):
        return
    edit = Editor(model)
    graph_inputs = {value.name for value in model.graph.input}
    differentiated = {
        node.input[0]: [index for index, name in enumerate(node.output) if name]
        for node in model.graph.node
        if node.op_type == "PythonOpGrad"
    }
    # A weight need not be copied if backward's node lists it as an input: ORT overwrites only at the last use.
    lent = {
        node.output[0]: node.output[1]
        for node in model.graph.node
        if node.op_type == "PythonOp" and node.output[0] in differentiated and attributes(node)["func_name"] == FETCH
    }
    for node in edit.each("PythonOp", "PythonOpGrad"):
        found = attributes(node)
        if not found.get("comment", "").isdigit():
            continue
        if node.op_type == "PythonOp":
            shared = [index for index, name in enumerate(node.input) if name in graph_inputs]
            handle = node.output[0]
            inputs = [int(found["comment"]), differentiated.get(handle, []), shared, handle in lent, *node.input]
            types = [TensorProto.INT64, *found["output_tensor_types"]]
            edit.call(python_call, inputs, list(zip(node.output, types, strict=True)))
        else:
            # That switch keeps the results of forward nodes, handles among them, for several steps.
            retain = setup.switches["enable_grad_acc_optimization"]
            gradients = [*node.input[1:], *[""] * (len(found["input_tensor_types"]) + 1 - len(node.input))]
            outputs = [pair for pair in zip(node.output, found["output_tensor_types"], strict=False) if pair[0]]
            edit.call(python_call_backward, [node.input[0], retain, lent.get(node.input[0], ""), *gradients], outputs)
    # ORT declares a handle as a scalar, but it holds one element.
    for value in model.graph.value_info:
        if value.name.endswith("_ctx"):
            value.type.tensor_type.ClearField("shape")
