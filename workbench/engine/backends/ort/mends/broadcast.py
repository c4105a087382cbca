"""Upstream fault: ORT's gradients of `Where` and of `Pow`'s base do not sum over broadcast dimensions.

Backward then fails on the shape or, where the broadcast tensor has a second use, is silently wrong. An explicit
`Expand`, whose gradient does sum, leaves these operators nothing to broadcast.
"""

import onnx
from onnx import helper

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.mends.graph import Shape, insert_before, shapes, values_with_gradient
from workbench.experiment.observations import Mend


def mend_where(model: onnx.ModelProto, setup: Setup) -> Mend | None:
    """Expand each branch of a Where that has a gradient."""
    nodes = _expand_inputs(model, setup, "Where", (1, 2))
    text = "Stock ORTModule gets the gradient of a broadcast where or masked_fill wrong, or fails in backward."
    return Mend(name="broadcast_where", text=text, nodes=nodes) if nodes else None


def mend_pow(model: onnx.ModelProto, setup: Setup) -> Mend | None:
    """Expand each base of a Pow that has a gradient."""
    nodes = _expand_inputs(model, setup, "Pow", (0,))
    text = "Stock ORTModule gets the gradient of a power with a broadcast base wrong, or fails in backward."
    return Mend(name="broadcast_pow", text=text, nodes=nodes) if nodes else None


def _expand_inputs(model: onnx.ModelProto, setup: Setup, operator: str, positions: tuple[int, ...]) -> tuple[str, ...]:
    """Expand every input that may be broadcast, and return the nodes where one surely is."""
    graph = model.graph
    if not any(node.op_type == operator for node in graph.node):
        return ()
    with_gradient, shape_of = values_with_gradient(graph, setup), shapes(model, setup)
    additions: dict[int, list[onnx.NodeProto]] = {}
    surely: list[str] = []
    for index, node in enumerate(graph.node):
        if node.op_type != operator:
            continue
        inputs = list(node.input)
        for position in positions:
            if inputs[position] not in with_gradient:
                continue
            own = shape_of.get(inputs[position])
            for other_position, other in enumerate(inputs):
                if other == inputs[position] or _covers(own, shape_of.get(other)):
                    continue
                if _is_smaller(own, shape_of.get(other)):
                    surely.append(node.name)
                stem = f"{node.name or node.output[0]}_broadcast_{position}_{other_position}"
                additions.setdefault(index, []).extend(
                    [
                        helper.make_node("Shape", [other], [f"{stem}_shape"], name=f"{stem}_Shape"),
                        helper.make_node(
                            "Expand", [node.input[position], f"{stem}_shape"], [stem], name=f"{stem}_Expand"
                        ),
                    ]
                )
                node.input[position] = stem
    insert_before(graph, additions)
    return tuple(dict.fromkeys(surely))


def _covers(own: Shape | None, other: Shape | None) -> bool:
    """Whether broadcasting against `other` is known to leave `own` as it is."""
    if other == ():
        return True
    if own is None or other is None or len(own) < len(other):
        return False
    return all(
        theirs == 1 or (mine is not None and mine == theirs) or (isinstance(mine, int) and mine > 1)
        for mine, theirs in zip(reversed(own), reversed(other), strict=False)
    )


def _is_smaller(own: Shape | None, other: Shape | None) -> bool:
    if own is None or other is None:
        return False
    pairs = zip(reversed(own), reversed(other), strict=False)
    return len(own) < len(other) or any(mine == 1 and theirs != 1 for mine, theirs in pairs)
