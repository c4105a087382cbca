"""Goes on from the batches that a loop's first steps showed, with the DataLoader that they came from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from workbench.engine.workloads.batch import Batch
from workbench.engine.workloads.script.tape import Path, Recipe, at, tensors_in

_BLANK = torch.empty(0)


@dataclass(frozen=True)
class _Source:
    """Where in a loader's item a tensor of the batch is. With `rows`, it was reshaped to rows of that shape."""

    path: Path
    rows: tuple[int, ...] | None


class LoaderBatches:
    """The recorded batches first, so that the losses are the script's own, and then the rest of the loader's."""

    def __init__(self, loader: Any, recorded: Sequence[Batch], sources: Sequence[_Source | None], shapes: Any) -> None:
        self.loader, self._recorded, self._sources, self._shapes = loader, recorded, sources, shapes
        self._recorded_at = loader.batch_size
        self._has_begun = False

    @classmethod
    def of(cls, loader: Any, items: Sequence[Any], recorded: Sequence[Batch]) -> "LoaderBatches | None":
        """`None` unless each of the `recorded` is the loader's item in the same place, at most cast or reshaped."""
        first, tensors = recorded[0], [_tensors(batch) for batch in recorded]
        if len(items) < len(recorded) or not all(_is_alike(batch, first) for batch in recorded):
            return None
        sources: list[_Source | None] = []
        for path, tensor in tensors[0].items():
            found = set.intersection(*(_sources(each[path], item) for each, item in zip(tensors, items, strict=False)))
            if not found and not all(torch.equal(each[path], tensor) for each in tensors):
                return None
            # Until the first padding, the labels can equal the inputs.
            ranked = sorted(found, key=lambda each: (each.path[-1:] != path[-1:], each.rows is not None, str(each)))
            sources.append(ranked[0] if ranked else None)
        shapes = [_shapes(item) for item in items[: len(recorded)]]
        has_sizes = any(
            not source and tensor.dim() for source, tensor in zip(sources, tensors[0].values(), strict=True)
        )
        has_sizes = has_sizes or (isinstance(first.target, tuple) and first.target[0].may_fix_sizes)
        if not any(sources) or len(sources) != len(first.tensors()) or (has_sizes and shapes[1:] != shapes[:-1]):
            return None
        return cls(loader, recorded, sources, shapes[0] if has_sizes else None)

    @property
    def batch_size(self) -> int | None:
        """`None` if the loop's step may hold for one size alone."""
        return None if self._shapes else self.loader.batch_size

    def __iter__(self) -> Iterator[Batch]:
        skipped = 0
        if not self._has_begun and self.loader.batch_size == self._recorded_at:
            self._has_begun, skipped = True, len(self._recorded)
            yield from self._recorded
        for item in islice(self.loader, skipped, None):
            if self._shapes in (None, _shapes(item)):  # An epoch's last batch may be smaller.
                yield self._batch(item)

    def _batch(self, item: Any) -> Batch:
        sources = iter(self._sources)

        def taken(recorded: Tensor) -> Tensor:
            if (source := next(sources)) is None:
                return recorded
            tensor = at(item, source.path).to(recorded.dtype)
            return tensor if source.rows is None else tensor.reshape(-1, *source.rows)

        filled = self._recorded[0].map(taken)
        return Batch.of(filled.args, filled.kwargs, filled.target)


def _tensors(batch: Batch) -> dict[Path, Tensor]:
    return dict(tensors_in((batch.args, batch.kwargs, batch.target)))


def _shapes(item: Any) -> list[torch.Size]:
    return [tensor.shape for _, tensor in tensors_in(item)]


def _sources(tensor: Tensor, item: Any) -> set[_Source]:
    found = set()
    for path, leaf in tensors_in(item):
        if tensor.dim() and leaf.numel() == tensor.numel() and torch.equal(leaf.to(tensor).reshape_as(tensor), tensor):
            found |= {_Source(path, tuple(tensor.shape[1:])), *[_Source(path, None)] * (leaf.shape == tensor.shape)}
    return found


def _is_alike(one: Batch, other: Batch) -> bool:
    """Whether they differ in their tensors alone."""
    blanked = (batch.map(lambda _: _BLANK) for batch in (one, other))
    ours, theirs = (tree_leaves((batch.args, batch.kwargs, batch.target)) for batch in blanked)
    if _tensors(one).keys() != _tensors(other).keys() or len(ours) != len(theirs):
        return False
    pairs = zip(ours, theirs, strict=True)
    return all(a.is_like(b) if isinstance(a, Recipe) else a is b or (a == b) is True for a, b in pairs)
