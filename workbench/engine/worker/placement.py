"""Keeps the main thread on the cores that ORT leaves for it.

ORT pins a spinning thread to each core but the first. On two cores, a short step takes over twice as long while the
main thread shares that core. That is rare in a loop that never stops, and common in a worker that is woken for each
turn, which would make ORT look slower than it is, and by a different amount each time.
"""

import contextlib
import os
from collections.abc import Iterator


def free_cores() -> set[int] | None:
    """The cores to which no thread of this process is pinned. `None` if that is all of them, or none."""
    allowed, pinned = os.sched_getaffinity(0), set()
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError):  # It has ended.
            if (cores := os.sched_getaffinity(int(thread))) < allowed:
                pinned |= cores
    return (allowed - pinned or None) if pinned else None


@contextlib.contextmanager
def on(cores: set[int] | None) -> Iterator[None]:
    """Only for a block, since a loader's processes would inherit it."""
    if cores is None:
        yield
        return
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)
