"""Keeps `PythonOp` nodes from being run. Their compiled runner is absent, so running one crashes the process."""

import onnx
from onnxruntime.training.ortmodule._fallback_exceptions import ORTModuleONNXModelException

from workbench.engine.backends.ort.context import Setup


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
    """Raise an error that a fallback policy can catch, if any PythonOp is left that `functions` did not replace."""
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
