"""Splits the edits into regions: nodes that changed together."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from workbench.results.graphs.edits import Edits
from workbench.results.graphs.model import Vertex
from workbench.results.graphs.vertex_pairs import UNPAIRED

_MAX_ACROSS_MODULES = 16
"""A fusion may span modules. A connected change larger than this, such as a backward pass, is told module by module."""

# The side (0 before, 1 after) and the index there. A changed node goes by its index before.
_Member = tuple[int, int]


@dataclass(frozen=True)
class Region:
    """`removed` and `changed` index the vertices of the graph before; `added` those of the graph after."""

    module: str
    backward: bool
    removed: tuple[int, ...]
    added: tuple[int, ...]
    changed: tuple[int, ...]

    @property
    def size(self) -> int:
        return len(self.removed) + len(self.added) + len(self.changed)


def find_regions(edits: Edits) -> list[Region]:
    vertices = {(0, i): edits.before.vertices[i] for i in (*edits.removed, *edits.changed)}
    vertices |= {(1, i): edits.after.vertices[i] for i in edits.added}
    links: dict[_Member, list[_Member]] = defaultdict(list)
    for x, y in _links(edits):
        if x in vertices and y in vertices and _belong_together(vertices[x], vertices[y]):
            links[x].append(y)
            links[y].append(x)
    regions = []
    for component in _components(vertices, links):
        parts: dict[str, list[_Member]] = defaultdict(list)
        for member in sorted(component):
            parts[vertices[member].module if len(component) > _MAX_ACROSS_MODULES else ""].append(member)
        for part in parts.values():
            old = [index for side, index in part if side == 0]
            regions.append(
                Region(
                    module=_home([vertices[member] for member in part]),
                    backward=vertices[part[0]].backward,
                    removed=tuple(index for index in old if index not in edits.changed),
                    added=tuple(index for side, index in part if side == 1),
                    changed=tuple(index for index in old if index in edits.changed),
                )
            )
    return regions


def _belong_together(x: Vertex, y: Vertex) -> bool:
    """Shape arithmetic that vanished next to a fusion is not part of it."""
    return x.backward == y.backward and x.shapes_only == y.shapes_only


def _links(edits: Edits) -> Iterator[tuple[_Member, _Member]]:
    """Every edge of both graphs, and a link between a removed node and the added one that took its place."""

    def member(index: int) -> _Member:
        return (1, index) if edits.backward[index] == UNPAIRED else (0, edits.backward[index])

    for a, old in enumerate(edits.before.vertices):
        yield from (((0, a), (0, edge.source)) for edge in old.inputs)
    for b, new in enumerate(edits.after.vertices):
        yield from ((member(b), member(edge.source)) for edge in new.inputs)
        if (a := edits.backward[b]) != UNPAIRED:
            yield from _replacements(edits, edits.before.vertices[a], new)


def _replacements(edits: Edits, old: Vertex, new: Vertex) -> Iterator[tuple[_Member, _Member]]:
    lost = [edge for edge in old.inputs if edits.forward[edge.source] == UNPAIRED]
    by_slot = {edge.slot: edge.source for edge in reversed(lost)}
    # The operands of Add share a slot. A fused node keeps the name of the output that it takes over.
    by_name = {(edge.slot, edits.before.vertices[edge.source].result): edge.source for edge in lost}
    for slot, source, _ in new.inputs:
        if slot in by_slot and edits.backward[source] == UNPAIRED:
            yield (0, by_name.get((slot, edits.after.vertices[source].result), by_slot[slot])), (1, source)


def _components(members: Iterable[_Member], links: dict[_Member, list[_Member]]) -> Iterator[list[_Member]]:
    seen: set[_Member] = set()
    for start in members:
        if start in seen:
            continue
        seen.add(start)
        component = [start]
        for member in component:
            for other in links.get(member, ()):
                if other not in seen:
                    seen.add(other)
                    component.append(other)
        yield component


def _home(nodes: list[Vertex]) -> str:
    """The innermost module that holds all the nodes, or else the one that holds most."""
    modules = Counter(node.module for node in nodes if node.module)
    shared = []
    for parts in zip(*(module.split(".") for module in modules), strict=False):
        if len(set(parts)) > 1:
            break
        shared.append(parts[0])
    return ".".join(shared) or max(sorted(modules), key=modules.__getitem__, default="")
