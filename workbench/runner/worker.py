"""The runner's handle on one worker process."""

import contextlib
import os
import re
import signal
import socket
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from workbench.experiment.protocol import Fault, Job
from workbench.experiment.record import Status
from workbench.results.analysis.failures import explain_error, explain_exit
from workbench.runner.cancel import Cancel
from workbench.runner.fork_server import ForkServer, ForkServerError
from workbench.runner.output import Output

_STACK = re.compile(r'^Stack .*\n  File "(.+)", line (\d+) in', re.MULTILINE)


class WorkerError(Exception):
    """A worker failed, and is gone. The message gives the cause in plain words."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status


class RefusedError(WorkerError):
    """The workload is bad input. Before anything was measured, that refuses the whole comparison."""


class Worker:
    """Runs only while it answers a request. In between, it is stopped, with every thread and child that it has."""

    def __init__(self, server: ForkServer, job: Job, cancel: Cancel, on_close: Callable[["Worker"], None]) -> None:
        self._server, self._cancel, self._on_close = server, cancel, on_close
        self._timeout_s = job.experiment.timeout_s
        self._exit_status: int | None = None
        self.closed = False
        ours, theirs = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        self.output = Output()
        self._channel = Connection(ours.detach())
        try:
            self.pid = server.fork([theirs.fileno(), self.output.sink, lifeline])
        except BaseException:
            self._channel.close()
            os.close(self._lifeline)
            raise
        finally:
            theirs.close()
            os.close(lifeline)
            os.close(self.output.sink)
        self._unsent: Job | None = job

    def call(self, method: str, *arguments: object, extra_s: float = 0.0) -> Any:
        """Run a method of the worker's role and wait for its result."""
        self._signal(signal.SIGCONT)
        try:
            if self._unsent:
                self._channel.send(self._unsent)
                self._unsent = None
            self._channel.send((method, arguments))
            if not self._cancel.wait_for(self._channel, self._timeout_s + extra_s):
                raise self._timed_out(self._timeout_s + extra_s)
            answer = self._channel.recv()
        except (EOFError, OSError):
            self.close()
            raise WorkerError(*explain_exit(self._exit_status, self.output.text())) from None
        if isinstance(answer, Fault):
            self.close()
            if answer.kind == "refused":
                raise RefusedError("failed", answer.message)
            if answer.kind == "died":
                raise WorkerError(*explain_exit(int(answer.message), self.output.text(), answer.where))
            raise WorkerError(*explain_error(answer))
        self._signal(signal.SIGSTOP)
        return answer

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        self._signal(signal.SIGKILL)
        self._channel.close()
        os.close(self._lifeline)
        with contextlib.suppress(ForkServerError):
            self._exit_status = self._server.reap(self.pid)
        self._on_close(self)

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _timed_out(self, seconds: float) -> WorkerError:
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGUSR1)  # Makes it print its stack.
        for _ in range(15):
            self._cancel.wait_for(None, 0.1)
            if _STACK.search(self.output.text(wait_s=0)):
                break
        self.close()
        frame = _STACK.search(self.output.text())
        where = f" It was at {frame[1]}:{frame[2]}." if frame else ""
        return WorkerError(
            "timed_out", f"No answer within {seconds:g} s.{where} If the model is only slow, raise the time-out."
        )

    def _signal(self, number: signal.Signals) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)
