"""Measures eager's own rounding error, at the steps where a variant's errors are over the floor."""

from pathlib import Path
from typing import Literal

from workbench.experiment.check import Deviation
from workbench.runner.parity.workers import in_parts, spawn_eager
from workbench.runner.run import Run
from workbench.runner.worker import Worker, WorkerError


class Gauge:
    """Its worker starts when it is first needed, which for many models is never."""

    def __init__(self, run: Run, exchange: Path) -> None:
        self.method: Literal["float64", "nudged"] = "float64"
        self._run, self._exchange = run, exchange
        self._worker: Worker | None = None
        self._last = -1

    def measure(self, step: int, attempt: int, taken: list[int]) -> Deviation:
        """`taken` are the steps that the reference has run."""
        try:
            return self._measure(step, attempt, taken)
        except WorkerError:
            if self.method == "nudged":
                raise
        self.method, self._worker, self._last = "nudged", None, -1  # The model does not run in float64.
        return self._measure(step, attempt, taken)

    def close(self) -> None:
        if self._worker:
            self._worker.close()

    def _measure(self, step: int, attempt: int, taken: list[int]) -> Deviation:
        self._worker = self._worker or spawn_eager(self._run, float64=self.method == "float64")
        for steps in in_parts(self._run, [missed for missed in taken if self._last < missed < step]):
            self._worker.call("pass_through", steps)
        self._last = step
        return self._worker.call("follow", step, attempt, self._exchange, True)
