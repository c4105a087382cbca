"""Sets of tokens: each is a formula when the graph is built, and becomes flags when a batch arrives.

The flags are flat, in the order in which the tokens lie in their tensor. No set is empty, since ORT's kernels divide by
the number of rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import Tensor

from workbench.engine.backends.ort.capture.ops import Size, Value, Values, filled, found_in

Dimension = int | sympy.Expr
_HIDDEN = 5000.0
"""A float mask hides a key that it puts this far below another. float32 rounds its weight to zero from 104 on."""


class Source:
    """One reason to keep tokens."""

    def flags(self, batch: "Batch") -> Tensor:
        raise NotImplementedError

    def parts(self) -> Any:
        """The values, sizes and other sets that `flags` reads."""
        return tuple(vars(self).values())


Rows = frozenset[Source]
"""The tokens that any of these keeps."""


@dataclass(frozen=True)
class Labelled(Source):
    labels: Value
    ignored: int

    def flags(self, batch: "Batch") -> Tensor:
        return batch.values[self.labels] != self.ignored


@dataclass(frozen=True)
class Weighted(Source):
    """Those that a mask does not multiply by zero."""

    mask: Value

    def flags(self, batch: "Batch") -> Tensor:
        mask = batch.values[self.mask]
        return (mask != 0).reshape(-1, mask.shape[-1]).any(-1)


@dataclass(frozen=True, eq=False)
class Indexed(Source):
    """Those from which `tokens[index]` takes the tokens `rows`, or all of its tokens."""

    grid: tuple[int | Size, ...]
    index: tuple[Any, ...]
    rows: Rows | None

    def flags(self, batch: "Batch") -> Tensor:
        grid, index = filled((self.grid, self.index), batch.values)
        flags = torch.zeros(grid, dtype=torch.bool)
        flags[index] = True if self.rows is None else batch.flags(self.rows).view(flags[index].shape)
        return flags


@dataclass(frozen=True)
class Attended(Source):
    """The keys that some queries see."""

    grid: tuple[int | Size, ...]
    """The numbers of sequences, of queries in one, and of keys."""
    mask: Value | None
    causal: bool
    queries: Rows

    @property
    def is_closed(self) -> bool:
        """Whether it also holds the queries, and all that its own tokens see. Then one set serves every layer."""
        return self.grid[1] == self.grid[2]

    def flags(self, batch: "Batch") -> Tensor:
        sequences, length, keys = filled(self.grid, batch.values)
        visible = torch.ones(1, 1, keys, dtype=torch.bool) if self.mask is None else batch.visible(self.mask)
        # NumPy reduces booleans many times faster than PyTorch.
        seen = visible.expand(-1, length, keys).numpy()
        seen = seen & torch.ones(length, keys, dtype=torch.bool).tril().numpy() if self.causal else seen
        queries = batch.flags(self.queries).view(sequences, length).numpy()
        while True:
            found = (seen & queries[:, :, None]).any(1)
            if not self.is_closed:
                return torch.from_numpy(found)
            if not (found & ~queries).any():
                return torch.from_numpy(queries.copy())
            queries = queries | found


def attended(grid: tuple[int | Size, ...], mask: Value | None, causal: bool, queries: Rows) -> Rows:
    keys = Attended(grid, mask, causal, queries)
    is_known = keys.is_closed and all(
        isinstance(source, Attended) and (source.grid, source.mask, source.causal) == (grid, mask, causal)
        for source in queries
    )
    return queries if is_known else frozenset({keys})


def union(first: Rows, second: Rows) -> Rows:
    """Leave out what another source holds already, so that equal sets are seen to be equal."""
    sources = first | second
    return sources - {held for source in sources for held in _held_by(source)}


def _held_by(source: Source) -> Iterator[Source]:
    if isinstance(source, Attended) and source.is_closed:
        for held in source.queries:
            yield held
            yield from _held_by(held)


def read_by(sets: list[Rows]) -> tuple[list[Value], set[sympy.Symbol]]:
    """Return the tensors and the sizes that are needed to find these sets."""
    values: set[Value] = set()
    symbols: set[sympy.Symbol] = set()
    pending, done = [source for rows in sets for source in rows], set()
    while pending:
        if (source := pending.pop()) not in done:
            done.add(source)
            values.update(found_in(source.parts(), Value))
            symbols.update(symbol for size in found_in(source.parts(), Size) for symbol in size.formula.free_symbols)
            pending += [inner for rows in found_in(source.parts(), frozenset) for inner in rows]
    return sorted(values, key=lambda value: value.name), symbols


class Batch:
    """Finds sets in one batch."""

    def __init__(self, values: Values) -> None:
        self.values = values
        self._found: dict[Source | Value, Tensor] = {}

    def flags(self, rows: Rows) -> Tensor:
        for source in rows:
            if source not in self._found:
                flags = self._found[source] = source.flags(self).flatten()
                flags[0] |= not flags.numpy().any()
        first, *others = (self._found[source] for source in rows)
        for other in others:
            first = first | other
        return first

    def visible(self, mask: Value) -> Tensor:
        """Whether any head lets a query see a key, by sequence, query and key."""
        if mask not in self._found:
            seen = self.values[mask]
            seen = seen.reshape((1,) * (4 - seen.dim()) + seen.shape)
            # A row that a float mask lowers as a whole is not hidden at all, and neither is one that holds a NaN.
            flags = seen.numpy() if seen.dtype == torch.bool else ~_far_below(seen.float())
            self._found[mask] = torch.from_numpy(flags.any(1))
        return self._found[mask]


def _far_below(mask: Tensor) -> Any:
    return mask.numpy() < (mask.amax(-1, keepdim=True) - _HIDDEN).numpy()
