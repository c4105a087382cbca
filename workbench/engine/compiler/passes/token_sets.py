"""Sets of tokens: each is a formula when the graph is built, and becomes flags when a batch arrives.

The flags are flat, in the order in which the tokens lie in their tensor. No set has fewer than two: ORT's kernels
divide by the number of rows, and `torch.compile` compiles afresh for a size of 0 or 1.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate

from workbench.engine.compiler import effects
from workbench.engine.compiler.graph import Size, Sizes, form, found_in, inputs_of, name_of, origin
from workbench.engine.compiler.ops.attention import CAUSAL, FULL, GENERAL, positions_of

Grid = tuple[int | Size, ...]
_HIDDEN = 5000.0
"""A float mask hides a key that it puts this far below another. float32 rounds its weight to zero from 104 on."""
_COSTLY = ("linear", "matmul", "mm", "conv", "attention", "einsum", *effects.RECURRENT)


class Source:
    """One reason to keep tokens."""

    def flags(self, batch: "Batch") -> Tensor:
        raise NotImplementedError


Rows = frozenset[Source]
"""The tokens that any of these keeps."""


@dataclass(frozen=True)
class Every(Source):
    grid: Grid
    device: torch.device | None

    def flags(self, batch: "Batch") -> Tensor:
        return torch.ones(batch.filled(self.grid), dtype=torch.bool, device=self.device)


@dataclass(frozen=True)
class Labelled(Source):
    labels: Node
    ignored: int
    among: Rows | None = None

    def flags(self, batch: "Batch") -> Tensor:
        flags = batch.filled(self.labels).flatten() != self.ignored
        return flags if self.among is None else flags & batch.flags(self.among)


@dataclass(frozen=True)
class Weighted(Source):
    """Those that a mask does not multiply by zero or, if it `is_inverted`, does not overwrite."""

    mask: Node
    token_rank: int
    is_inverted: bool

    def flags(self, batch: "Batch") -> Tensor:
        mask = batch.filled(self.mask)[..., None]
        return (mask == 0 if self.is_inverted else mask != 0).flatten(self.token_rank).any(-1)


@dataclass(frozen=True, eq=False)
class Indexed(Source):
    """Those from which `tokens[index]` takes the tokens `rows`, or all of its tokens."""

    grid: Grid
    device: torch.device | None
    index: tuple[Any, ...]
    rows: Rows | None

    def flags(self, batch: "Batch") -> Tensor:
        grid, index = batch.filled((self.grid, self.index))
        flags = torch.zeros(grid, dtype=torch.bool, device=self.device)
        flags[index] = flags.new_ones(()) if self.rows is None else batch.flags(self.rows).view(flags[index].shape)
        return flags


@dataclass(frozen=True)
class Attended(Source):
    """The keys that some queries see."""

    grid: Grid
    """The numbers of sequences, of queries in one, and of keys."""
    mask: Node | None
    causal: bool
    queries: Rows

    @property
    def is_closed(self) -> bool:
        """Whether it also holds the queries, and all that its own tokens see. Then one set serves every layer."""
        return self.grid[1] == self.grid[2]

    def as_rows(self) -> Rows:
        """The queries themselves, if they are closed under the same mask."""
        own = self.grid, self.mask, self.causal
        is_known = all(
            isinstance(each, Attended) and (each.grid, each.mask, each.causal) == own for each in self.queries
        )
        return self.queries if self.is_closed and is_known else frozenset({self})

    def flags(self, batch: "Batch") -> Tensor:
        queries = batch.flags(self.queries).view(batch.filled(self.grid[:2]))
        visible = batch.visible(self, queries.device)
        found = _any(visible & queries[:, :, None], 1)
        if not self.is_closed:
            return found
        # Following the mask until nothing is added would wait for the device. For the usual masks, one step is all.
        found |= queries
        is_done = ~(_any(visible & found[:, :, None], 1) & ~found).any(1, keepdim=True)
        return torch.where(is_done, found, found | _any(visible, 1))

    def pattern(self, batch: "Batch", keys: Rows) -> Tensor:
        """How the queries see these keys, as `packed_attention` is told."""
        sequences, length, key_count = batch.filled(self.grid)
        asking, asked = batch.flags(self.queries).view(sequences, length), batch.flags(keys).view(sequences, key_count)
        visible, pairs = batch.visible(self, asked.device), asking[:, :, None] & asked[:, None]
        left = [(flags.sum(1, keepdim=True) - flags.cumsum(1)).int() for flags in (asking, asked)]
        is_causal = ~_any((pairs & (visible ^ (left[0][:, :, None] <= left[1][:, None]))).flatten(), 0)
        return torch.where(_any((pairs & ~visible).flatten(), 0), torch.where(is_causal, CAUSAL, GENERAL), FULL)


@dataclass(eq=False)
class Unpadded(Source):
    """The keys that a mask shows to any query, and the token before each, which is trained to predict it.

    Until it is `trusted` that nothing reads the others, it keeps them too.
    """

    attended: Attended
    trusted: bool = field(default=False, repr=False)
    marks: Sequence[tuple[Tensor, float]] = field(default=(), repr=False)
    """Arguments of the module, such as labels, each with the value that marks nothing. A marked token is kept too."""

    def flags(self, batch: "Batch") -> Tensor:
        flags = self.if_trusted(batch)
        return flags if self.trusted else torch.ones_like(flags)

    def if_trusted(self, batch: "Batch") -> Tensor:
        sequences, length, _ = batch.filled(self.attended.grid)
        shown = _any(batch.visible(self.attended, None), 1).expand(sequences, length)
        for marks, blank in self.marks:
            if marks.shape == shown.shape:
                shown = shown | (marks != blank).to(shown.device)
        return shown | torch.nn.functional.pad(shown[:, 1:], (0, 1))


def _any(flags: Tensor, axis: int) -> Tensor:
    """On the CPU, many times faster than `any`."""
    return flags.view(torch.uint8).amax(axis).view(torch.bool)


def union(first: Rows, second: Rows) -> Rows:
    """Leave out what another source holds already, so that equal sets are seen to be equal."""
    sources = first | second
    return sources - {held for source in sources for held in _held_by(source)}


def _held_by(source: Source) -> Iterator[Source]:
    if isinstance(source, Attended) and source.is_closed:
        for held in source.queries:
            yield held
            yield from _held_by(held)


def read_by(items: Iterable[Any], kind: type) -> list[Any]:
    """Return the nodes, or the sizes, that are needed to find these sets."""
    found: dict[Any, None] = {}
    pending, done = list(items), set()
    while pending:
        if (item := pending.pop()) not in done:
            done.add(item)
            parts = tuple(item if isinstance(item, frozenset | tuple) else vars(item).values())
            found |= dict.fromkeys(found_in(parts, kind))
            pending += found_in(parts, (frozenset, Source))
    return list(found)


def ancestors(graph: Graph, nodes: Iterable[Node]) -> list[Node] | None:
    """The calls that give these tensors their last values. None unless it is cheap and harmless to make them twice."""
    wanted, found = set(nodes), []
    storages = {form(node).storage for node in wanted}
    given = {form(node).storage for node in graph.nodes if not node.op.startswith("call")}
    for node in reversed(graph.nodes):
        written = {form(each).storage for each in effects.changed_by(node)}
        if node in wanted or not storages.isdisjoint(written):
            if node.op.startswith("call") and (
                effects.is_random(node)
                or effects.drops(node)
                or effects.has_unknown_effects(node)
                or not given.isdisjoint(written)
                or any(word in _COSTLY or word[:4] == "conv" for word in name_of(node).replace("add", "").split("_"))
            ):
                return None
            found.append(node)
            wanted.update(node.all_input_nodes)
            storages.update(form(each).storage for each in (node, *node.all_input_nodes))
    return found[::-1]


class Input(NamedTuple):
    """A tensor that a rewritten graph takes in addition."""

    kind: Literal["positions", "ranks", "flags", "pattern"]
    """Where the kept tokens are; for each token its place among them, or any place; whether it is kept, as a byte."""
    rows: Rows
    detail: Any = None
    """For flags their grid, and for a pattern the `Attended` whose queries see `rows`, if it can be found."""


def graph_for(graph: Graph, nodes: Sequence[Node]) -> Graph:
    """A graph with the same inputs that returns these nodes."""
    part, copies = Graph(), dict[Node, Node]()
    for node in dict.fromkeys((*inputs_of(graph), *(ancestors(graph, nodes) or ()))):
        copies[node] = part.node_copy(node, copies.__getitem__)
    part.output([copies[node] for node in nodes]).meta["origin"] = origin(inputs_of(graph)[0])
    return part


class Batch:
    """Finds sets in one batch."""

    def __init__(self, values: dict[Node, Any], sizes: Sizes) -> None:
        self._values, self._sizes = values, sizes
        self._found: dict[Any, Tensor] = {}

    def filled(self, arguments: Any) -> Any:
        def fill(item: Any) -> Any:
            return (
                self._values[item] if type(item) is Node else item.evaluate(self._sizes) if type(item) is Size else item
            )

        return map_aggregate(arguments, fill)

    def flags(self, rows: Rows) -> Tensor:
        for source in rows - self._found.keys():
            flags = self._found[source] = source.flags(self).flatten()
            flags[:2] |= flags.sum() < 2
        first, *others = (self._found[source] for source in rows)
        for other in others:
            first = first | other
        return first

    def visible(self, keys: Attended, device: torch.device | None) -> Tensor:
        """Whether any head lets a query see a key, by sequence, query and key. The first two may have size 1."""
        if (name := (keys.grid, keys.mask, keys.causal)) not in self._found:
            _, length, key_count = self.filled(keys.grid)
            if keys.mask is None:
                seen = torch.ones(1, length if keys.causal else 1, key_count, dtype=torch.bool, device=device)
                seen = seen.tril() if keys.causal else seen
            else:
                seen = self._values[keys.mask]
                # A row that a float mask lowers as a whole is not hidden at all, and neither is one that holds a NaN.
                seen = seen if seen.dtype == torch.bool else ~(seen < seen.amax(-1, keepdim=True).float() - _HIDDEN)
                seen = _any(seen[(None,) * (4 - seen.dim())], 1).expand(-1, -1, key_count)
            self._found[name] = seen
        return self._found[name]

    def inputs(self, wanted: Sequence[Input], device: torch.device | None) -> list[Tensor]:
        """Make these tensors. The host waits for the device once, for the numbers that become their lengths."""
        asked = [item for item in wanted if item.kind == "positions" or (item.kind == "pattern" and item.detail)]
        numbers = [
            self.flags(item.rows).sum() if item.kind == "positions" else item.detail.pattern(self, item.rows)
            for item in asked
        ]
        lengths = dict(zip(asked, torch.stack(numbers).tolist() if asked else (), strict=True))

        def make(item: Input) -> Tensor:
            if item.kind == "pattern":
                return torch.zeros(lengths.get(item, GENERAL), dtype=torch.uint8, device=device)
            flags = self.flags(item.rows)
            if item.kind == "flags":
                return flags.to(torch.uint8).reshape(self.filled(item.detail)).clone()
            return (
                positions_of(flags, lengths[item]).clone() if item in lengths else flags.cumsum(0).sub_(1).clamp_(min=0)
            )

        return list(map(make, wanted))
