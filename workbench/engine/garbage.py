"""Spares a set-up the garbage collector's full passes."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_NEVER = 2**30


@contextmanager
def only_young_collections() -> Iterator[None]:
    """A graph is a great many objects that stay, and each full pass that they bring on walks all of torch's too."""
    before = gc.get_threshold()
    gc.set_threshold(before[0], before[1], _NEVER)
    try:
        yield
    finally:
        if before[2] != _NEVER:  # Else another block, perhaps on another thread, is open and will restore it.
            gc.set_threshold(*before)
