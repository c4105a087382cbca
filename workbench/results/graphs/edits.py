"""What a matching leaves over: the nodes that were removed, added or changed."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest

from workbench.results.graphs.hashes import Hashes
from workbench.results.graphs.model import Constant, Edge, Graph, Vertex
from workbench.results.graphs.operators import COMMUTATIVE
from workbench.results.graphs.vertex_pairs import UNPAIRED, Matching

# Exporters renumber names after an edit. Trusting those makes a much larger diff, and honest names a similar one.
_NAMES_SLACK = 1.2


@dataclass(frozen=True, eq=False)
class Edits:
    """Indices are those of `before.vertices`, except in `added` and `backward`."""

    before: Graph
    after: Graph
    forward: list[int]
    backward: list[int]
    removed: list[int]
    added: list[int]
    changed: dict[int, tuple[str, ...]]
    """How each changed node differs, in words."""

    @property
    def size(self) -> int:
        return len(self.removed) + len(self.added) + len(self.changed)


def find_edits(before: Graph, after: Graph) -> Edits:
    """Match by structure, and let names settle what structure leaves open, but only where they prove reliable."""
    hashes = Hashes(before), Hashes(after)
    if not _names_agree(before, after):
        return _edits(before, after, Matching(*hashes, trust_names=False))
    named = _edits(before, after, Matching(*hashes, trust_names=True))
    old, new = (Counter(node.op for node in graph.nodes) for graph in (before, after))
    smallest_possible = (old - new).total() + (new - old).total()
    if named.size <= _NAMES_SLACK * smallest_possible:
        return named
    structural = _edits(before, after, Matching(*hashes, trust_names=False))
    return named if named.size <= _NAMES_SLACK * structural.size else structural


def _names_agree(before: Graph, after: Graph) -> bool:
    """Whether most nodes of the smaller graph have a namesake with the same operator in the other."""
    old, new = ({(node.name or node.result, node.op) for node in graph.nodes} for graph in (before, after))
    return 2 * len(old & new) > min(len(old), len(new))


def _edits(before: Graph, after: Graph, matching: Matching) -> Edits:
    def unpaired(graph: Graph, partners: list[int]) -> list[int]:
        return [i for i, vertex in enumerate(graph.vertices) if vertex.kind == "node" and partners[i] == UNPAIRED]

    forward, backward = matching.forward, matching.backward
    edits = Edits(before, after, forward, backward, unpaired(before, forward), unpaired(after, backward), {})
    for a, b in enumerate(forward):
        old = before.vertices[a]
        if b == UNPAIRED or old.kind != "node":
            continue
        new = after.vertices[b]
        if found := (*_attributes(old, new), *_inputs(edits, old, new), *_outputs(edits, a, b)):
            edits.changed[a] = found
    return edits


def _attributes(old: Vertex, new: Vertex) -> Iterator[str]:
    if old.attributes != new.attributes:
        was, now = dict(old.attributes), dict(new.attributes)
        for name in sorted(was.keys() | now.keys()):
            if was.get(name) != now.get(name):
                yield f"{name} went from {was.get(name, 'unset')} to {now.get(name, 'unset')}"


def _inputs(edits: Edits, old: Vertex, new: Vertex) -> Iterator[str]:
    gained: Counter[Edge | Constant] = Counter((*new.inputs, *new.constants))
    slots: dict[int, tuple[list[Edge | Constant], list[Edge | Constant]]] = defaultdict(lambda: ([], []))
    reads: list[Edge | Constant] = [*old.inputs, *old.constants]
    for read in reads:
        same = Edge(read.slot, edits.forward[read.source], read.output) if isinstance(read, Edge) else read
        if not gained[same]:
            slots[read.slot][0].append(read)
            continue
        gained[same] -= 1
        if isinstance(read, Edge) and isinstance(same, Edge):
            was, now = edits.before.vertices[read.source].type, edits.after.vertices[same.source].type
            if was and now and was != now:
                yield f"{_slot(old, read.slot)} went from {was} to {now}"
    for read in gained.elements():
        slots[read.slot][1].append(read)
    for slot, (lost, found) in sorted(slots.items()):
        for x, y in zip_longest(lost, found):
            if not _is_accounted_for(edits, x, y):
                yield _rewiring(_slot(old, slot), edits, x, y)


def _is_accounted_for(edits: Edits, old: Edge | Constant | None, new: Edge | Constant | None) -> bool:
    """A node is not changed just because what feeds it was added or removed."""
    if old is None or new is None:
        return False
    if isinstance(old, Constant) and isinstance(new, Constant):
        return old.type == new.type and None in (old.value, new.value)
    return any(
        isinstance(read, Edge) and partners[read.source] == UNPAIRED and graph.vertices[read.source].kind == "node"
        for read, graph, partners in ((old, edits.before, edits.forward), (new, edits.after, edits.backward))
    )


def _slot(node: Vertex, slot: int) -> str:
    return "an input" if node.op in COMMUTATIVE else f"input {slot}"


def _rewiring(slot: str, edits: Edits, old: Edge | Constant | None, new: Edge | Constant | None) -> str:
    typed = isinstance(old, Constant) and isinstance(new, Constant) and old.value == new.value
    was, now = _source(edits.before, old, typed), _source(edits.after, new, typed)
    return f"{slot} now comes from another {now}" if was == now else f"{slot} went from {was} to {now}"


def _source(graph: Graph, read: Edge | Constant | None, typed: bool) -> str:
    if read is None:
        return "nothing"
    if isinstance(read, Constant):
        return read.type if typed or read.value is None else read.value
    vertex = graph.vertices[read.source]
    if vertex.kind != "node":
        return f"{vertex.kind} {vertex.type}".strip()
    return f"{vertex.op} (output {read.output})" if read.output else vertex.op


def _outputs(edits: Edits, a: int, b: int) -> Iterator[str]:
    """Graph outputs are not nodes, so a change of outputs is put down to the node that provides them."""
    before, after = edits.before, edits.after
    was = {(e.source, e.output) for e in before.consumers[a] if before.vertices[e.source].kind == "output"}
    now = {(e.source, e.output) for e in after.consumers[b] if after.vertices[e.source].kind == "output"}
    if any(edits.forward[output] == UNPAIRED for output, _ in was):
        yield "it is no longer an output of the graph"
    for output, position in sorted(now):
        earlier = edits.backward[output]
        if (earlier, position) in was:
            continue
        sources = before.vertices[earlier].inputs if earlier != UNPAIRED else ()
        if not sources or edits.forward[sources[0].source] != UNPAIRED:
            yield "it is now an output of the graph"
            return
