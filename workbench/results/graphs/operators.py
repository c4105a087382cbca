"""What particular operators mean."""

import re

from workbench.results.graphs.model import Graph, Vertex

COMMUTATIVE = frozenset({"Add", "Mul", "Sum", "Mean", "Max", "Min", "And", "Or", "Xor", "Equal"})

_RELABELLING = frozenset({"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast"})
_FUSED = re.compile(r"Fused|Bias|Bitmask(Bias)|Skip|Gemm(Fast)?Gelu|(Fast|Quick)?Gelu|SimplifiedLayerNorm|ScaledSum")
_RECOMPUTED = re.compile(r"_recompute(_token_\d+)?$")


def is_fused(node: Vertex) -> bool:
    """Whether this is one of ORT's own operators that stand for several standard ones."""
    return (node.domain == "com.microsoft" or node.op.startswith("Simplified")) and bool(_FUSED.match(node.op))


def is_callback(node: Vertex) -> bool:
    return node.op.partition(" ")[0] in ("ATen", "PythonOp", "PythonOpGrad")


def is_recomputed(node: Vertex) -> bool:
    return bool(_RECOMPUTED.search(node.name) or _RECOMPUTED.search(node.result))


def mark_backward(graph: Graph) -> None:
    """ORTModule's forward pass ends at the `YieldOp`, so whatever that does not wait for serves the backward pass."""
    forward = [vertex.op == "YieldOp" for vertex in graph.vertices]
    if not any(forward):
        return
    for index in reversed(range(len(forward))):
        vertex = graph.vertices[index]
        vertex.backward = not forward[index]
        if forward[index]:
            for edge in vertex.inputs:
                forward[edge.source] = True


def mark_shape_arithmetic(graph: Graph) -> None:
    for vertex in graph.nodes:
        derived = all(graph.vertices[edge.source].shapes_only for edge in vertex.inputs)
        vertex.shapes_only = derived or vertex.op in ("Shape", "Size")


def is_bookkeeping(node: Vertex) -> bool:
    return node.shapes_only or node.op in _RELABELLING
