"""A graph with only what matters to its structure: no tensor names, no node order, no large values."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple


class Edge(NamedTuple):
    """One input of a vertex."""

    slot: int
    source: int
    """Index of the producing vertex."""
    output: int
    """Which of the producer's outputs."""


class Constant(NamedTuple):
    """A small value that a node reads, whether the file holds it in an initializer or a `Constant` node."""

    slot: int
    type: str
    value: str | None
    """`None` when the value lives in an external file."""


@dataclass(slots=True, eq=False)
class Vertex:
    """A node, or one of the graph's inputs, weights or outputs."""

    kind: Literal["node", "input", "weight", "output"]
    name: str
    op: str = ""
    """The operator. An `ATen` or `PythonOp` node adds what it calls: `ATen embedding`."""
    domain: str = ""
    type: str = ""
    """Element type and shape of an input or weight, with `?` for every symbolic dimension."""
    scope: str = ""
    """The subgraph or function that holds it, such as `If.then_branch`."""
    attributes: tuple[tuple[str, str], ...] = ()
    constants: tuple[Constant, ...] = ()
    inputs: tuple[Edge, ...] = ()
    result: str = ""
    """Name of the first output tensor. Like `name`, only ever a hint."""
    module: str = ""
    backward: bool = False
    shapes_only: bool = False
    """Whether it computes on nothing but shapes and small constants."""


@dataclass(slots=True, eq=False)
class Graph:
    """Vertices in topological order. Subgraphs are laid flat: their results are further inputs of their owner."""

    vertices: list[Vertex]
    inputs: list[int]
    outputs: list[int]
    constant_nodes: list[str]
    """The value of each `Constant` node. These are not vertices: each is part of the nodes that read it."""
    consumers: list[list[Edge]] = field(init=False)
    """For each vertex, the edges that leave it, with the consumer as their `source`."""

    def __post_init__(self) -> None:
        self.consumers = [[] for _ in self.vertices]
        for index, vertex in enumerate(self.vertices):
            for slot, source, output in vertex.inputs:
                self.consumers[source].append(Edge(slot, index, output))

    @property
    def nodes(self) -> list[Vertex]:
        return [vertex for vertex in self.vertices if vertex.kind == "node"]
