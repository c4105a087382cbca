"""Pairs the vertices of two graphs.

Vertices whose surroundings are unique in both graphs are paired first. Pairs then spread along edges, always on the
strongest evidence that is left anywhere, so that a guess is only made once nothing certain remains. Every step looks at
a pair's own neighbours, which keeps the whole near linear.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import islice

from workbench.results.graphs.hashes import Hashes
from workbench.results.graphs.model import Edge, Graph

UNPAIRED = -1
_EVIDENCE = ("whole", "wide", "near", "above", "below", "own", "op")
_STRONG = _EVIDENCE.index("own")
_GAP_NODES = 24
"""How many unpaired vertices to search past, for the place where two graphs agree again."""
_TIE_CANDIDATES = 12

_Pair = tuple[int, int]


class Matching:
    """`forward[i]` is the vertex of `after` that vertex `i` of `before` became; `backward` is the reverse."""

    def __init__(self, before: Hashes, after: Hashes, *, trust_names: bool) -> None:
        self._hashes = before, after
        self._graphs = before.graph, after.graph
        self.forward = [UNPAIRED] * len(before.graph.vertices)
        self.backward = [UNPAIRED] * len(after.graph.vertices)
        self._partners = self.forward, self.backward
        self._queues: list[deque[_Pair]] = [deque() for _ in _EVIDENCE]
        self._ties: list[Iterator[_Pair]] = []
        self._gaps: deque[_Pair] = deque()

        self._pair_interfaces()
        if trust_names:
            for name in ("name", "result"):
                self._pair_unique(*(self._names(side, name) for side in self._hashes))
        for evidence in ("whole", "above", "below", "wide"):
            self._pair_unique(getattr(before, evidence), getattr(after, evidence))
            # Where a layer was added, counting from the top and from the bottom disagree. Finish one before the other.
            self._drain(self._queues[:_STRONG])
        self._spread()
        # What is left has no path to any pair: identical components, or stretches between long changes.
        for evidence in ("whole", "wide", "near"):
            groups = [self._unpaired_by(side, getattr(self._hashes[side], evidence)) for side in (0, 1)]
            self._ties.append(self._break_ties(*groups))
            self._spread()

    def _pair(self, a: int, b: int) -> None:
        if self.forward[a] == UNPAIRED and self.backward[b] == UNPAIRED:
            self.forward[a], self.backward[b] = b, a
            self._queues[0].append((a, b))

    def _pair_interfaces(self) -> None:
        """Inputs and outputs go by position, unless their names show that the list was only reordered."""
        before, after = self._graphs
        for ours, theirs in ((before.inputs, after.inputs), (before.outputs, after.outputs)):
            old, new = [before.vertices[i] for i in ours], [after.vertices[i] for i in theirs]
            reordered = {v.name for v in old} == {v.name for v in new}
            if [v.type for v in old] == [v.type for v in new]:
                for a, b, x, y in zip(ours, theirs, old, new, strict=True):
                    if x.name == y.name or not reordered:
                        self._pair(a, b)

    @staticmethod
    def _names(side: Hashes, field: str) -> list[Hashable]:
        names = (getattr(vertex, field) for vertex in side.graph.vertices)
        return [(name, op) if name else None for name, op in zip(names, side.op, strict=True)]

    def _pair_unique(self, ours: Sequence[Hashable], theirs: Sequence[Hashable]) -> None:
        our_counts, their_counts = Counter(ours), Counter(theirs)
        where = {key: index for index, key in enumerate(theirs)}
        for index, key in enumerate(ours):
            if key is not None and our_counts[key] == their_counts[key] == 1:
                self._pair(index, where[key])

    def _unpaired_by(self, side: int, hashes: list[int]) -> dict[Hashable, list[int]]:
        groups: dict[Hashable, list[int]] = defaultdict(list)
        for index, partner in enumerate(self._partners[side]):
            if partner == UNPAIRED:
                groups[hashes[index]].append(index)
        return groups

    def _neighbours(self, side: int, index: int, evidence: str) -> dict[Hashable, list[int]]:
        """The unpaired neighbours of a vertex, grouped by how they are attached and what they are."""
        graph, partners, hashes = self._graphs[side], self._partners[side], getattr(self._hashes[side], evidence)
        groups: dict[Hashable, list[int]] = defaultdict(list)
        for direction, edges in enumerate((graph.vertices[index].inputs, graph.consumers[index])):
            for slot, other, output in edges:
                if partners[other] == UNPAIRED:
                    groups[direction, slot, output, hashes[other]].append(other)
        return groups

    def _drain(self, queues: list[deque[_Pair]]) -> None:
        level = 0
        while level < len(queues):
            if queues[level]:
                self._pair_neighbours(queues[level].popleft(), level)
                level = 0
            else:
                level += 1

    def _spread(self) -> None:
        while True:
            self._drain(self._queues)
            if self._ties:
                # The newest tie first: a guess between equals must be followed through before the next is made.
                if pair := next(self._ties[-1], None):
                    self._pair(*pair)
                else:
                    self._ties.pop()
            elif self._gaps:
                self._cross_gap(*self._gaps.popleft())
            else:
                return

    def _pair_neighbours(self, pair: _Pair, level: int) -> None:
        ours = self._neighbours(0, pair[0], _EVIDENCE[level])
        theirs = self._neighbours(1, pair[1], _EVIDENCE[level]) if ours else {}
        if not theirs:
            return
        if level == 0 and self._neighbours(0, pair[0], "op").keys().isdisjoint(self._neighbours(1, pair[1], "op")):
            self._gaps.append(pair)  # With no operator in common, no other evidence can agree.
            return
        for key, group in ours.items():
            if len(group) == len(theirs.get(key, ())) == 1:
                self._pair(group[0], theirs[key][0])
        if level + 1 < len(_EVIDENCE):
            self._queues[level + 1].append(pair)
        else:
            self._ties.append(self._tied_neighbours(*pair))
            self._gaps.append(pair)

    def _tied_neighbours(self, a: int, b: int) -> Iterator[_Pair]:
        for evidence in _EVIDENCE:
            yield from self._break_ties(self._neighbours(0, a, evidence), self._neighbours(1, b, evidence))

    def _break_ties(self, ours: dict[Hashable, list[int]], theirs: dict[Hashable, list[int]]) -> Iterator[_Pair]:
        """Yield one pair at a time from groups that look alike, preferring those with paired neighbours in common."""
        for key, group in ours.items():
            left, right = deque(group), deque(theirs.get(key, ()))
            while (xs := _first_unpaired(left, self.forward)) and (ys := _first_unpaired(right, self.backward)):
                old = {x: {self.forward[n] for n in _around(self._graphs[0], x)} for x in xs}
                new = {y: _around(self._graphs[1], y) for y in ys}
                yield max(((x, y) for x in xs for y in ys), key=lambda pair: len(old[pair[0]] & new[pair[1]]))

    def _cross_gap(self, a: int, b: int) -> None:
        """Pair the closest like nodes beyond a stretch that was inserted, removed or replaced."""
        for upstream in (False, True):
            ours, theirs = self._reach(0, a, upstream), self._reach(1, b, upstream)
            shared = [key for key in ours if key in theirs]
            if shared:
                key = min(shared, key=lambda key: ours[key][0] + theirs[key][0])
                self._pair(ours[key][1], theirs[key][1])
                self._gaps.append((a, b))
                return

    def _reach(self, side: int, start: int, upstream: bool) -> dict[int, tuple[int, int]]:
        """For each kind of unpaired node close to `start`: the distance to the closest, and its index."""
        graph, partners, own = self._graphs[side], self._partners[side], self._hashes[side].own
        edges: Callable[[int], Iterable[Edge]] = (
            (lambda index: graph.vertices[index].inputs) if upstream else graph.consumers.__getitem__
        )
        closest: dict[int, tuple[int, int]] = {}
        seen, queue = {start}, deque([(0, start)])
        while queue and len(seen) <= _GAP_NODES:
            distance, index = queue.popleft()
            for _, other, _ in islice(edges(index), 4 * _GAP_NODES):
                if partners[other] == UNPAIRED and other not in seen and graph.vertices[other].kind == "node":
                    seen.add(other)
                    queue.append((distance + 1, other))
                    closest.setdefault(own[other], (distance + 1, other))
        return closest


def _first_unpaired(queue: deque[int], partners: list[int]) -> list[int]:
    """The first few unpaired entries. Drops paired ones on the way, so that a long queue is read only once."""
    found: list[int] = []
    while queue and len(found) < _TIE_CANDIDATES:
        if partners[index := queue.popleft()] == UNPAIRED:
            found.append(index)
    queue.extendleft(reversed(found))
    return found


def _around(graph: Graph, index: int) -> set[int]:
    return {edge.source for edge in (*graph.vertices[index].inputs[:_GAP_NODES], *graph.consumers[index][:_GAP_NODES])}
