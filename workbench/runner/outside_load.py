"""How much of the cores other programs took while the workers were timed."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence

import psutil

NOTICEABLE_SHARE = 0.15
SHORTEST_S = 2.0
"""The kernel counts in ticks of 10 ms, so a shorter look says little."""


class OutsideLoad:
    def __init__(self) -> None:
        self._seconds = self._taken_s = 0.0

    @contextlib.contextmanager
    def watching(self, workers: Sequence[int]) -> Iterator[None]:
        began, before = time.monotonic(), (_busy_s(), _own_s(workers))
        yield
        if (own_s := _own_s(workers) - before[1]) >= 0:  # Otherwise a worker has died, and its count with it.
            self._taken_s += _busy_s() - before[0] - own_s
            self._seconds += time.monotonic() - began

    @property
    def share(self) -> float:
        return self._taken_s / self._seconds / len(os.sched_getaffinity(0)) if self._seconds >= SHORTEST_S else 0.0


def _busy_s() -> float:
    ours = os.sched_getaffinity(0)
    return sum(core.user + core.nice + core.system for n, core in enumerate(psutil.cpu_times(percpu=True)) if n in ours)


def _own_s(workers: Sequence[int]) -> float:
    """The workers' CPU time, with that of their ranks and data loaders."""
    total = 0.0
    for pid in workers:
        with contextlib.suppress(psutil.Error):
            worker = psutil.Process(pid)
            for times in (process.cpu_times() for process in (worker, *worker.children(recursive=True))):
                total += times.user + times.system + times.children_user + times.children_system
    return total
