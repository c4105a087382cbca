"""Replaces PythonOp nodes by ATen nodes that run the same calls. One that was left would crash the process."""

import onnx
from onnx import TensorProto
from onnxruntime.training.ortmodule._custom_autograd_function_exporter import post_process_enabling_autograd_function
from onnxruntime.training.ortmodule._fallback_exceptions import ORTModuleONNXModelException

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.functions.call_kernels import python_call, python_call_backward
from workbench.engine.backends.ort.functions.weight_gradients import FETCH
from workbench.engine.backends.ort.mends.graph import shapes
from workbench.engine.backends.ort.mends.graph_editor import Editor, attributes


def function_name(node: onnx.NodeProto) -> str:
    """Return the qualified name of the autograd Function that a PythonOp stands for."""
    return next(attribute.s.decode() for attribute in node.attribute if attribute.name == "func_name")


def drop_density_markers(model: onnx.ModelProto, setup: Setup) -> None:
    """ORT marks sparse inputs with a PythonOp, and leaves it in when its optimizer finds nothing to do there."""
    if setup.switches["print_input_density"]:
        return
    for node in model.graph.node:
        if node.op_type == "PythonOp" and function_name(node).endswith(".FlagAndPrintDensity"):
            node.CopyFrom(onnx.helper.make_node("Identity", node.input[:1], node.output[1:], name=node.name))


def refuse_python_ops(model: onnx.ModelProto, setup: Setup) -> None:
    """Raise an error that a fallback policy can catch, if any PythonOp is left that names no call."""
    if names := sorted(_functions_in(model.graph)):
        raise ORTModuleONNXModelException(
            f"The custom autograd Function {', '.join(names)} cannot run under ORT here. Call it as "
            "`TheFunction.apply(...)`, not through a reference in a closure or a partial; or write it with ordinary "
            "PyTorch operators."
        )


def _functions_in(graph: onnx.GraphProto) -> set[str]:
    names = {function_name(node) for node in graph.node if node.op_type in ("PythonOp", "PythonOpGrad")}
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                names |= _functions_in(attribute.g)
    return names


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
    """Lower every node that names a call. `refuse_python_ops` deals with any other."""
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
