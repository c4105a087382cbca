"""Upstream fault: the compute optimizer moves a selection such as `x[..., 0]` ahead of the operators before it.

At an operand of lower rank, such as a bias, it counts the axis as if the ranks were equal.
"""

from collections.abc import Iterator, Mapping

import onnx

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.mends.graph import constant_value, shapes
from workbench.engine.backends.ort.mends.graph_editor import Editor, attributes
from workbench.experiment.observations import Mend

_BROADCASTING = ("Add", "Div")
# With the parts of the activations that ORT fuses first.
_PASSED = (
    *_BROADCASTING, "Cast", "Dropout", "Erf", "Identity", "LayerNormalization", "MatMul", "Mul", "Reshape", "Softmax",
    "Transpose",
)  # fmt: skip


def mend_moved_selection(model: onnx.ModelProto, setup: Setup) -> Mend | None:
    """Give each such operand the full rank."""
    if not setup.switches["enable_compute_optimizer"]:
        return None
    producers = {name: node for node in model.graph.node for name in node.output}
    pending = list(_selections(model.graph, producers))
    ranks = {name: len(shape) for name, shape in shapes(model, setup).items()} if pending else {}
    seen, missing = set(), {}
    while pending:
        name, axis = pending.pop()
        node, rank = producers.get(name), ranks.get(name)
        if node is None or node.op_type not in _PASSED or not rank or (name, axis) in seen:
            continue
        seen.add((name, axis))
        axis = attributes(node)["perm"][axis] if node.op_type == "Transpose" else axis % rank
        for position, operand in enumerate(node.input[: 2 if node.op_type in (*_BROADCASTING, "Mul", "MatMul") else 1]):
            lacks = rank - ranks.get(operand, rank)
            if node.op_type in _BROADCASTING and 0 < lacks <= axis:
                missing[name, position] = lacks
            elif not lacks or (node.op_type == "Reshape" and axis < ranks[operand]):
                pending.append((operand, axis))
    edit = Editor(model)
    for node in edit.each(*_BROADCASTING):
        for position, operand in enumerate(node.input):
            if lacks := missing.get((node.output[0], position), 0):
                node.input[position] = edit.with_axes("Unsqueeze", operand, list(range(lacks)))
                edit.keep()
    text = "Stock ORTModule can fail on a selection along the axis of a bias, as in linear(x)[..., 0]."
    return edit.mend("moved_selection", text)


def _selections(graph: onnx.GraphProto, producers: Mapping[str, onnx.NodeProto]) -> Iterator[tuple[str, int]]:
    for node in graph.node:
        if not node.input or getattr(producers.get(node.input[0]), "op_type", "") not in _PASSED:
            continue
        if node.op_type == "Gather":
            yield node.input[0], attributes(node).get("axis", 0)
        elif node.op_type == "Slice" and len(node.input) > 3:
            axes = constant_value(node.input[3], producers)
            if axes is not None and axes.size == 1:
                yield node.input[0], axes.item()
