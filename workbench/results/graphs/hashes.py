"""Hashes of each vertex and its surroundings, blind to names and order and equal in every process."""

import hashlib
from collections.abc import Hashable
from functools import cached_property, lru_cache

from workbench.results.graphs.model import Edge, Graph

# Each round carries information the whole depth of the graph and back. Real graphs settle in two.
_MAX_ROUNDS = 8


@lru_cache(maxsize=4096)
def _stable(value: Hashable) -> int:
    """Python salts the hashes of strings, but not those of integers and their tuples."""
    return int.from_bytes(hashlib.blake2b(repr(value).encode(), digest_size=7).digest())


def _mix(own: int, edges: tuple[Edge, ...] | list[Edge], hashes: list[int]) -> int:
    if len(edges) == 1:
        slot, other, output = edges[0]
        return hash((own, hash((slot, output, hashes[other]))))
    return hash((own, *sorted([hash((slot, output, hashes[other])) for slot, other, output in edges])))


class Hashes:
    """Lists with one hash for each vertex, from the loosest notion of "the same" to the strictest."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    @cached_property
    def op(self) -> list[int]:
        """The operator alone. An input and a weight are alike, since ORTModule turns one into the other."""
        return [_stable((v.op, v.domain, v.kind == "output", v.scope)) for v in self.graph.vertices]

    @cached_property
    def own(self) -> list[int]:
        """The operator with its attributes and constants."""
        vertices = zip(self.op, self.graph.vertices, strict=True)
        return [_stable((op, v.type, v.attributes, *map(tuple, v.constants))) for op, v in vertices]

    @cached_property
    def near(self) -> list[int]:
        """The vertex and its neighbours."""
        return self._widen(self.own)

    @cached_property
    def wide(self) -> list[int]:
        """Everything within three edges."""
        return self._widen(self._widen(self.near))

    @cached_property
    def above(self) -> list[int]:
        """The vertex and all that it is computed from."""
        return self._downwards(self.own)

    @cached_property
    def below(self) -> list[int]:
        """The vertex and all that is computed from it."""
        return self._upwards(self.own)

    @cached_property
    def whole(self) -> list[int]:
        """The vertex's place in the whole graph. Only symmetric vertices share one."""
        hashes = self._upwards(self.above)
        for _ in range(_MAX_ROUNDS):
            distinct = len(set(hashes))
            hashes = self._upwards(self._downwards(hashes))
            if len(set(hashes)) == distinct:
                break
        return hashes

    def fingerprint(self) -> str:
        return hashlib.blake2b(repr(sorted(self.whole)).encode(), digest_size=16).hexdigest()

    def _widen(self, hashes: list[int]) -> list[int]:
        rows = zip(hashes, self.graph.vertices, self.graph.consumers, strict=True)
        return [_mix(_mix(own, vertex.inputs, hashes), consumers, hashes) for own, vertex, consumers in rows]

    def _downwards(self, start: list[int]) -> list[int]:
        hashes = start.copy()
        for index, vertex in enumerate(self.graph.vertices):
            hashes[index] = _mix(start[index], vertex.inputs, hashes)
        return hashes

    def _upwards(self, start: list[int]) -> list[int]:
        hashes = start.copy()
        for index in reversed(range(len(start))):
            hashes[index] = _mix(start[index], self.graph.consumers[index], hashes)
        return hashes
