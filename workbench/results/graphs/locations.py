"""Where a change lies in each of the two graphs, so that a viewer can go there."""

from collections.abc import Iterable
from typing import NamedTuple

from workbench.results.graphs.edits import Edits
from workbench.results.graphs.model import Graph
from workbench.results.graphs.regions import Region
from workbench.results.graphs.vertex_pairs import UNPAIRED


class Spot(NamedTuple):
    """A region in one graph, as indices of its vertices."""

    own: list[int]
    """The nodes that this graph has and the other lacks, and those that changed."""
    around: list[int]
    """Their neighbours in either graph, so that a graph which lacks the change still has a place for it."""


def locate(edits: Edits, region: Region) -> tuple[Spot, Spot]:
    """In the graph before, and in the graph after."""
    old = [*region.removed, *region.changed]
    new = [*region.added, *(edits.forward[index] for index in region.changed)]
    shared = {index for index in _neighbours(edits.before, old) if edits.forward[index] != UNPAIRED}
    shared |= {edits.backward[index] for index in _neighbours(edits.after, new)} - {UNPAIRED}
    shared -= set(old)
    # What merely hands the change a shape says little about where it is.
    around = sorted({index for index in shared if not edits.before.vertices[index].shapes_only} or shared)
    return (
        _spot(edits.before, old, around, region.module),
        _spot(edits.after, new, [edits.forward[index] for index in around], region.module),
    )


def drawn_name(graph: Graph, index: int) -> str:
    """What a viewer knows a node by: its first output, or that of the If or Loop which holds it."""
    while graph.vertices[index].scope and graph.consumers[index]:
        index = graph.consumers[index][-1].source
    return graph.vertices[index].result or graph.vertices[index].name


def _neighbours(graph: Graph, indices: Iterable[int]) -> set[int]:
    linked = {edge.source for index in indices for edge in (*graph.vertices[index].inputs, *graph.consumers[index])}
    return {index for index in linked if graph.vertices[index].kind == "node"}


def _spot(graph: Graph, own: list[int], around: list[int], module: str) -> Spot:
    if own or around:
        return Spot(own, around)
    # Much of a backward pass touches nothing but more of itself. Its module's forward pass is the nearest thing.
    return Spot([], [i for i, vertex in enumerate(graph.vertices) if vertex.kind == "node" and vertex.module == module])
