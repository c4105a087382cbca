"""Calls a function in a fork, which sees this process's memory as it is and can change nothing in it."""

import contextlib
import fcntl
import multiprocessing
import os
import signal
import stat
import sys
import threading
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import TypeVar

T = TypeVar("T")


def call_in_fork(function: Callable[[], T], timeout_s: float) -> T | str:
    """Its result, or else why there is none."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    with warnings.catch_warnings(action="ignore"):  # Of threads, as for a DataLoader's fork.
        child = os.fork()
    if not child:
        try:
            _detach(sender.fileno(), timeout_s)
            # OpenMP would wait for ever for the pool of the thread that forked. A new thread gets a new pool.
            (thread := threading.Thread(target=_answer, args=(function, sender))).start()
            thread.join()
        finally:
            os._exit(0)
    sender.close()
    try:
        with receiver:
            return receiver.recv() if receiver.poll(timeout_s) else f"it took over {timeout_s:g} s"
    except EOFError:
        return "its process died"
    finally:
        with contextlib.suppress(OSError):
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)


def _answer(function: Callable[[], object], sender: Connection) -> None:
    try:
        sender.send(function())
    except BaseException as error:
        sender.send(in_a_line(error))


def in_a_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".partition("\n")[0][:200].rstrip(".")


def _detach(kept: int, timeout_s: float) -> None:
    """A fork shares connections, logs and the positions in open files. It also ends if nobody is left to end it."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(int(timeout_s) + 2)
    for descriptor in {int(name) for name in os.listdir("/proc/self/fd")} - {kept}:
        with contextlib.suppress(OSError):  # The listing's own descriptor has gone.
            is_read = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_WRONLY
            if is_read and stat.S_ISREG(os.fstat(descriptor).st_mode):
                own = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
                os.lseek(own, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
            else:
                own = os.open(os.devnull, os.O_RDWR)
            os.dup2(own, descriptor)
            os.close(own)
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
