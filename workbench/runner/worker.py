"""The runner's handle on one worker."""

import signal
from collections.abc import Callable
from typing import Any

from workbench.experiment.protocol import Job
from workbench.runner.cancel import Cancel
from workbench.runner.process import Parent, Process, WorkerError

__all__ = ["Worker", "WorkerError"]


class Worker(Process):
    """Runs only while it answers a request. In between, it is stopped, with every thread and child that it has.

    Otherwise its idle threads would spin on the cores of the worker that is being timed.
    """

    def __init__(self, server: Parent, job: Job, cancel: Cancel, on_close: Callable[["Worker"], None]) -> None:
        super().__init__(server, on_close)
        self.cancel, self.job = cancel, job
        self.send("work", job)

    def call(self, method: str, *arguments: object, extra_s: float = 0.0) -> Any:
        """Run a method of the worker's role and wait for its result."""
        self._signal(signal.SIGCONT)
        self.send(method, *arguments)
        answer = self.wait(self.cancel, self.job.experiment.timeout_s + extra_s)
        self._signal(signal.SIGSTOP)
        return answer
