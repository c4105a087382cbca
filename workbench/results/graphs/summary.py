"""Counts a graph's nodes."""

from collections import Counter

from workbench.experiment.graph import GraphSummary
from workbench.results.graphs.hashes import Hashes
from workbench.results.graphs.model import Graph
from workbench.results.graphs.operators import is_callback, is_fused, is_recomputed


def summarize(graph: Graph) -> GraphSummary:
    nodes = graph.nodes
    operators = Counter(node.op for node in nodes) + Counter(Constant=len(graph.constant_nodes))
    backward = sum(node.backward for node in nodes)
    return GraphSummary(
        nodes=operators.total(),
        operators=dict(sorted(operators.items(), key=lambda item: (-item[1], item[0]))),
        forward=operators.total() - backward,
        backward=backward,
        fused=sum(map(is_fused, nodes)),
        callbacks=sum(map(is_callback, nodes)),
        recomputed=sum(map(is_recomputed, nodes)),
        fingerprint=Hashes(graph).fingerprint(),
    )
