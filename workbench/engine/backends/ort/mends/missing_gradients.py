"""Upstream faults in how ORT's gradient builder counts the uses of a value."""

from collections import Counter
from collections.abc import Callable
from functools import wraps
from typing import Any

import onnx
from onnxruntime.training.ortmodule._graph_execution_manager import GraphExecutionManager

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.mends.graph import ALIAS, values_reached_by_gradient, values_with_gradient
from workbench.engine.backends.ort.mends.graph_editor import ATEN_DOMAIN, Editor, attributes
from workbench.experiment.observations import Mend


def mend_partly_used_split(model: onnx.ModelProto, setup: Setup) -> Mend | None:
    """Split's gradient joins only the pieces that have one. So take slices, whose gradients fill in zeros."""
    if all(node.op_type != "Split" for node in model.graph.node):
        return None
    with_gradient = values_with_gradient(model.graph, setup) & values_reached_by_gradient(model.graph)
    edit = Editor(model)
    for node in edit.each("Split"):
        if len({name in with_gradient for name in node.output}) == 1:
            continue
        found, whole = attributes(node), node.input[0]
        axis, start = edit.constant([found.get("axis", 0)]), edit.constant([0])
        for index, piece in enumerate(node.output):
            if len(node.input) > 1 or "split" in found:
                sizes = node.input[1] if len(node.input) > 1 else edit.constant(found["split"])
                size = edit.op("Gather", sizes, edit.constant([index]))
            else:
                size = edit.op(
                    "Div", edit.op("Gather", edit.op("Shape", whole), axis), edit.constant([len(node.output)])
                )
            end = edit.op("Add", start, size)
            if piece in edit.used:
                edit.op("Slice", whole, start, end, axis, out=piece)
            start = end
    text = "Stock ORTModule gets the gradient of split, chunk or unbind wrong, or fails, when a piece is unused."
    return edit.mend("partly_used_split", text)


def mend_repeated_weight(model: onnx.ModelProto, setup: Setup) -> Mend | None:
    """A weight's users are counted by node. So give the node that has it twice a copy which ORT does not remove."""
    reached = values_reached_by_gradient(model.graph)
    nodes = [node for node in model.graph.node if not reached.isdisjoint(node.output) and node.op_type != "Shape"]
    users = Counter(name for node in nodes for name in setup.needs_gradient.intersection(node.input))
    edit = Editor(model)
    for node in edit.each(*{node.op_type for node in nodes}):
        inputs = list(node.input)
        repeats = [index for index, name in enumerate(inputs) if users[name] == 1 and name in inputs[:index]]
        if repeats and not reached.isdisjoint(node.output):
            for index in repeats:
                node.input[index] = edit.op("Neg", edit.op("Neg", inputs[index]))
            edit.keep()
    return edit.mend("repeated_weight", "Stock ORTModule fails when one operator takes a weight twice, as in w * w.")


def mend_shared_operand(model: onnx.ModelProto, setup: Setup) -> Mend | None:
    """These operators' gradients write a result for each operand, needed or not, so two that share one clash.

    ORT merges equal values first. A stop is a copy that it never merges.
    """
    operators = ("BatchNormalization", "LayerNormalization", "Concat")
    with_gradient, edit = values_with_gradient(model.graph, setup), Editor(model)
    nodes = [node for node in model.graph.node if node.op_type in operators and node.output[0] in with_gradient]
    users = Counter(name for node in nodes for name in _operands(node) if name not in with_gradient)
    if users.total() < 2:
        return None
    for node in edit.each(*operators):
        if node.output[0] in with_gradient and (
            positions := [index for index, name in enumerate(_operands(node)) if name in users]
        ):
            kind = edit.types.get(node.output[0]) or onnx.TensorProto.FLOAT
            for index in positions:
                name = node.input[index]
                copy = edit.op("ATen", name, domain=ATEN_DOMAIN, operator=ALIAS)
                node.input[index] = edit.declare(copy, edit.types.get(name) or kind)
            edit.keep()
    edit.import_aten()
    text = "Stock ORTModule fails when two normalisations or concatenations share an operand that needs no gradient."
    return edit.mend("shared_operand", text) if max(users.values()) > 1 else None


def _operands(node: onnx.NodeProto) -> list[str]:
    return node.input[: 3 if node.op_type == "BatchNormalization" else None]


def mend_repeated_cast(model: onnx.ModelProto, setup: Setup) -> Mend | None:
    """ORT removes a cast that changes nothing, but only one of the edges to a user that takes it twice."""
    twice = {name for node in model.graph.node for name, uses in Counter(node.input).items() if uses > 1}
    edit = Editor(model)
    for node in edit.each("Cast"):
        if node.output[0] in twice and edit.types.get(node.input[0]) == attributes(node)["to"]:
            edit.op("Identity", node.input[0], out=node.output[0])
    text = "Stock ORTModule fails when one operator takes a needless cast twice, as in x.float().square()."
    return edit.mend("repeated_cast", text)


def mend_unreached_weight(model: onnx.ModelProto, setup: Setup) -> Mend | None:
    """ORT insists on a gradient for every weight in the graph. Eager mode leaves such a weight's gradient None."""
    reached = setup.needs_gradient & values_reached_by_gradient(model.graph)
    if reached == setup.needs_gradient:
        return None
    unreached = setup.needs_gradient - values_reached_by_gradient(model.graph, through_stops=True)
    setup.needs_gradient = reached
    text = "Stock ORTModule fails when a weight is used only where no gradient flows, as in a comparison."
    nodes = tuple(node.name for node in model.graph.node if not unreached.isdisjoint(node.input))
    return Mend(name="unreached_weight", text=text, nodes=nodes) if nodes else None


def install() -> None:
    """Have ORT ask for gradients only where `Setup.needs_gradient` says so."""
    GraphExecutionManager._initialize_graph_builder = _narrowed(GraphExecutionManager._initialize_graph_builder)


def _narrowed(initialize: Callable[..., None]) -> Callable[..., None]:
    @wraps(initialize)
    def narrow_and_initialize(manager: Any, processed: Any) -> None:
        if (setup := getattr(manager, "setup", None)) and setup.training:
            for field in ("onnx_graph_input_names_require_grad", "onnx_graph_input_names_require_grad_user_defined"):
                setattr(processed, field, [name for name in getattr(processed, field) if name in setup.needs_gradient])
        initialize(manager, processed)

    return narrow_and_initialize
