"""The runner's handle on a fork server. See workbench/engine/worker/forks.py for its side."""

import contextlib
import os
import socket
import subprocess
import sys
from typing import Any

from workbench.runner.cancel import Cancel
from workbench.runner.process import Process, WorkerError

_FORK_TIMEOUT_S = 120


class ForkServer(Process):
    """It is the parent of the processes made with it, which start with all that it has loaded."""

    @property
    def alive(self) -> bool:
        """An idle server says nothing, so whatever can be read is the end of its channel."""
        return not self.closed and not self._channel.poll()

    def ask(self, method: str, *arguments: object, cancel: Cancel, timeout_s: float) -> Any:
        self.send(method, *arguments)
        return self.answer(cancel, timeout_s)

    def start(self, channel: int, output: int, lifeline: int) -> int:
        self.send("fork")
        with contextlib.suppress(OSError), socket.socket(fileno=os.dup(self._channel.fileno())) as control:
            socket.send_fds(control, [b"."], [channel, output, lifeline])
        return int(self.answer(Cancel(), _FORK_TIMEOUT_S))

    def reap(self, pid: int) -> int:
        return int(self.ask("reap", pid, cancel=Cancel(), timeout_s=_FORK_TIMEOUT_S))

    def answer(self, cancel: Cancel, timeout_s: float) -> Any:
        if self.closed:
            raise WorkerError("failed", "The process that workers start from has ended. Run the comparison again.")
        try:
            return self.wait(cancel, timeout_s)
        except BaseException:
            self.close()  # Its answer would be taken for that of the next request.
            raise


class NewPython:
    """The parent of the first fork server."""

    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = environment

    def start(self, channel: int, output: int, lifeline: int) -> int:
        self._process = subprocess.Popen(
            # -P: a file in the user's folder, random.py say, must not shadow a library.
            [sys.executable, "-P", "-u", "-m", "workbench.engine.worker", str(channel), str(lifeline)],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=(channel, lifeline),
            env=self._environment,
            start_new_session=True,
        )
        return self._process.pid

    def reap(self, pid: int) -> int:
        return self._process.wait()
