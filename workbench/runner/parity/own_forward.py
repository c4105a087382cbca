"""Checks the graph that is timed, with its own dropout and noise, against its own forward pass."""

import contextlib
from collections.abc import Iterable

from workbench.experiment.check import Slope
from workbench.runner.parity import workers
from workbench.runner.run import Run
from workbench.runner.worker import Worker, WorkerError

SEEDS = (1, 2, 3)


class OwnForward:
    """A variant's first seed runs beside the other steps of the check, if it is begun early."""

    def __init__(self, run: Run, tolerance: float) -> None:
        self._run, self._tolerance = run, tolerance
        self._workers: dict[int, Worker] = {}
        self._eager: tuple[Slope, ...] = ()

    def begin_early(self, variants: Iterable[int]) -> None:
        for index in variants:
            with contextlib.suppress(WorkerError):  # Its follower meets the same error.
                self._begin(index)

    def _begin(self, index: int) -> None:
        if index not in self._workers:
            self._workers[index] = workers.spawn_variant(self._run, index, "timed")
            self._workers[index].send("slope", SEEDS[0], self._tolerance)

    def measure(self, index: int) -> tuple[Slope, ...]:
        self._begin(index)
        with self._workers[index] as worker:
            first: Slope = worker.receive()
            if self.passes(first):
                return (first,)
            return (first, *(worker.call("slope", seed, self._tolerance) for seed in SEEDS[1:]))

    def passes(self, slope: Slope) -> bool:
        return slope.varies and slope.error <= self._tolerance

    def eager(self) -> tuple[Slope, ...]:
        if not self._eager:
            with workers.spawn_eager(self._run) as worker:
                self._eager = tuple(worker.call("slope", seed, self._tolerance) for seed in SEEDS)
        return self._eager

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()
