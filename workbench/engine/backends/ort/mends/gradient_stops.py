"""Upstream fault: the exporter drops `detach`, so ORT lets the gradient through.

Here it becomes a node that ORT's gradient builder does not cross, and goes once the gradient is built.
"""

from typing import Any

import onnx
from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference
from onnxruntime.training.ortmodule._custom_gradient_registry import CustomGradientRegistry

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.mends.graph import (
    ALIAS,
    DETACH,
    declared_shapes,
    stop_kind,
    values_reached_by_gradient,
    values_with_gradient,
)
from workbench.engine.backends.ort.mends.graph_editor import ATEN_DOMAIN
from workbench.experiment.observations import Mend

STOPPED = Mend(
    name="gradient_stop",
    text="Stock ORTModule lets gradients through detach() and no_grad, and keeps the first step's values of .data.",
)


def install() -> None:
    """Teach ORT the nodes."""
    for kind in (DETACH, ALIAS):
        CustomGradientRegistry.register_custom_stop_gradient_edges([0], ATEN_DOMAIN, "ATen", kind, "")
    construct = SymbolicShapeInference.__init__

    def construct_with_detach(inference: Any, *args: Any, **kwargs: Any) -> None:
        construct(inference, *args, **kwargs)
        inference.aten_op_dispatcher_ |= dict.fromkeys((DETACH, ALIAS), inference._propagate_shape_and_type)

    SymbolicShapeInference.__init__ = construct_with_detach


def export_stop(g: Any, value: Any) -> Any:
    """ORT differentiates every direct user of a weight, stop or not. The Neg keeps this node from being one."""
    return g.op(f"{ATEN_DOMAIN}::ATen", g.op("Neg", value), operator_s=DETACH).setType(value.type())


def report_stops(model: onnx.ModelProto, setup: Setup) -> Mend | None:
    """Report the stops without which a trained tensor would get another gradient."""
    graph = model.graph
    stops = [node for node in graph.node if stop_kind(node) == DETACH]
    if not stops:
        return None
    weights = setup.module.named_parameters("_original_module")
    frozen = {name for name, weight in weights if not weight.requires_grad}
    trained, shape_of = values_with_gradient(graph, setup, without=frozen), declared_shapes(model)
    outputs = [value.name for value in graph.output]
    # Beside a loss, an output that is detached as a whole is there to be logged.
    if any(name in trained and shape_of.get(name) == () for name in outputs):
        outputs = [name for name in outputs if name in trained]
    reached = values_reached_by_gradient(graph, outputs, through_stops=True)
    nodes = tuple(node.name for node in stops if node.input[0] in trained and node.output[0] in reached)
    return STOPPED.model_copy(update={"nodes": nodes}) if nodes else None


def remove_stops(model: onnx.ModelProto, setup: Setup) -> None:
    """Leave an Identity, which the session drops."""
    nodes = model.graph.node
    stops = [node for node in nodes if stop_kind(node)]
    if not stops:
        return
    negated = {node.output[0]: node.input[0] for node in nodes if node.op_type == "Neg"}
    shields = {node.input[0] for node in stops if stop_kind(node) == DETACH}
    for node in stops:
        source = negated[node.input[0]] if stop_kind(node) == DETACH else node.input[0]
        node.CopyFrom(onnx.helper.make_node("Identity", [source], node.output, node.name))
    shields -= {name for node in nodes for name in node.input}  # ORT may have merged one with the model's own
    for index in reversed(range(len(nodes))):
        if shields.intersection(nodes[index].output):
            del nodes[index]
