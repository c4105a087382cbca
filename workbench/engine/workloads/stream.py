"""Turns any iterable of batches into an endless, reproducible stream."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import cycle
from typing import Any

from workbench.engine.seeds import OwnRandomness
from workbench.engine.workloads.batch import Batch, to_batch
from workbench.errors import InputError

REPLAY_BYTES = 32 << 20
REPLAY_BATCHES = 4096
MIN_REPLAY_BATCHES = 4


def endless(source: Iterable[Any], *, has_target: bool) -> Iterator[Batch]:
    """Cycle `source`. Every batch is a fresh copy, so a model may change its inputs in place."""
    return _isolated(_cycled(source, has_target), OwnRandomness())


def _isolated(batches: Iterator[Batch], randomness: OwnRandomness) -> Iterator[Batch]:
    while True:
        with randomness.active():
            batch = next(batches)
        yield batch.clone()


def _cycled(source: Iterable[Any], has_target: bool) -> Iterator[Batch]:
    # A generator can be read only once, so its first batches are kept to be played again. Only the first: it may
    # never end, and what is kept counts towards the memory of the run.
    limit = MIN_REPLAY_BATCHES if _can_restart(source) else REPLAY_BATCHES
    kept: list[Batch] = []
    kept_bytes = 0
    for item in source:
        batch = to_batch(item, has_target=has_target)
        if len(kept) < MIN_REPLAY_BATCHES or (len(kept) < limit and kept_bytes < REPLAY_BYTES):
            kept.append(batch.clone())
            kept_bytes += sum(tensor.numel() * tensor.element_size() for tensor in batch.tensors())
        yield batch
    if not kept:
        raise InputError("The model's batches are empty. Give at least one; a DataLoader's drop_last can leave none.")

    restarts = True
    while restarts:
        restarts = False
        for item in source:
            restarts = True
            yield replace(to_batch(item, has_target=has_target), repeated=True)
    yield from cycle([replace(batch, repeated=True) for batch in kept])


def _can_restart(source: Any) -> bool:
    try:
        len(source)
    except TypeError:
        return False
    return not isinstance(source, Iterator)
