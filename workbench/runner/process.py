"""The runner's handle on one process: a fork server or a worker."""

import contextlib
import os
import re
import signal
import socket
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, Protocol, Self

from workbench.experiment.protocol import Fault
from workbench.experiment.record import Status
from workbench.results.analysis.failures import explain_error, explain_exit
from workbench.runner.cancel import Cancel
from workbench.runner.output import Output

_STACK = re.compile(r'^Stack .*\n  File "(.+)", line (\d+) in', re.MULTILINE)


class WorkerError(Exception):
    """A process failed, and is gone. The message gives the cause in plain words."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status


class RefusedError(WorkerError):
    """The workload is bad input. Before anything was measured, that refuses the whole comparison."""


class Parent(Protocol):
    def start(self, channel: int, output: int, lifeline: int) -> int:
        """Start a process with these descriptors, and return its id."""

    def reap(self, pid: int) -> int:
        """The exit status of a process that has ended: negative for a signal."""


class Process:
    """Leads a process group of its own, which the kernel kills when the runner ends."""

    def __init__(self, parent: Parent, on_close: Callable[[Any], None] = lambda _: None) -> None:
        self._parent, self._on_close = parent, on_close
        self._exit_status: int | None = None
        self.closed = False
        self.busy = False
        """Whether a request is still to be answered."""
        ours, theirs = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        self.output = Output()
        self._channel = Connection(ours.detach())
        try:
            self.pid = parent.start(theirs.fileno(), self.output.sink, lifeline)
        except BaseException:
            self._channel.close()
            os.close(self._lifeline)
            raise
        finally:
            theirs.close()
            os.close(lifeline)
            os.close(self.output.sink)

    def send(self, method: str, *arguments: object) -> None:
        self.busy = True
        with contextlib.suppress(OSError):  # If the process has gone, reading says so.
            self._channel.send((method, arguments))

    def wait(self, cancel: Cancel, timeout_s: float) -> Any:
        """The answer to the last request."""
        try:
            if not cancel.wait_for(self._channel, timeout_s):
                raise self._timed_out(cancel, timeout_s)
            answer = self._channel.recv()
        except (EOFError, OSError):
            self.close()
            raise WorkerError(*explain_exit(self._exit_status, self.output.text())) from None
        self.busy = False
        if isinstance(answer, Fault):
            self.close()
            if answer.kind == "refused":
                raise RefusedError("failed", answer.message)
            if answer.kind == "died":
                raise WorkerError(*explain_exit(int(answer.message), self.output.text(), answer.where))
            raise WorkerError(*explain_error(answer))
        return answer

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        self._signal(signal.SIGKILL)
        self._channel.close()
        os.close(self._lifeline)
        with contextlib.suppress(WorkerError):
            self._exit_status = self._parent.reap(self.pid)
        self._on_close(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _timed_out(self, cancel: Cancel, seconds: float) -> WorkerError:
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGUSR1)  # Makes it print its stack.
        for _ in range(15):
            cancel.wait_for(None, 0.1)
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
