"""A fork server: loads what its workers have in common once, and forks for each. Each fork is a fork server again.

Importing torch and transformers takes longer than most workers live. A server never starts a thread pool or touches
CUDA, since neither survives a fork.
"""

import contextlib
import faulthandler
import fcntl
import gc
import importlib
import os
import signal
import socket
import sys
import traceback
from multiprocessing.connection import Connection
from typing import NoReturn

from workbench.engine import sources
from workbench.engine.worker import process_memory
from workbench.engine.worker.faults import fault_of
from workbench.experiment.protocol import Built, Job


def die_with_parent(lifeline: int) -> None:
    """Have the kernel kill this process group once the runner's end of the pipe closes, however the runner ended.

    Nothing in this process could do it: a waiting worker is stopped, and ORT holds the GIL while it computes.
    """
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    with contextlib.suppress(BlockingIOError):
        os.read(lifeline, 1)  # Returns only if the runner has gone already.
        os._exit(1)


def answer_requests(channel: Connection) -> None:
    server = _Server(channel)
    with contextlib.suppress(EOFError):
        while True:
            method, arguments = channel.recv()
            try:
                answer = getattr(server, method)(*arguments)
            except BaseException as error:  # A model may call sys.exit().
                answer = fault_of(error)
            channel.send(answer)


class _Server:
    """Each public method is a request that the runner can make."""

    def __init__(self, channel: Connection) -> None:
        self._channel = channel
        self._pages: process_memory.Pages | None = None

    def load(self, names: tuple[str, ...]) -> bool:
        """Import modules, calling those given as `module:function[:argument]`. Returns whether it can still fork."""
        young, middle, old = gc.get_threshold()
        gc.set_threshold(young, middle, 1 << 30)  # Full collections would take an eighth of the time.
        for name in names:
            module, *call = name.split(":")
            with contextlib.suppress(Exception):  # The worker that needs it meets the same error, and reports it.
                imported = importlib.import_module(module)
                if call:
                    getattr(imported, call[0])(*call[1:])
        gc.freeze()
        gc.set_threshold(young, middle, old)
        return not _has_touched_cuda()

    def enter(self, changes: dict[str, str | None], folder: str, import_path: tuple[str, ...]) -> None:
        """Catch up with the front end, whose environment and working folder may have changed since the pool started."""
        for name, value in changes.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        os.chdir(folder)
        sys.path.extend(path for path in import_path if path not in sys.path)
        importlib.invalidate_caches()

    def build(self, job: Job) -> Built:
        from workbench.engine.worker import snapshot

        return snapshot.take(job)

    def work(self, job: Job) -> NoReturn:
        """Become a worker. This request alone is not answered."""
        from workbench.engine.worker.serve import serve

        serve(job, self._channel)
        os._exit(0)

    def fork(self) -> int:
        """The new process's channel, output and lifeline follow the request."""
        with socket.socket(fileno=os.dup(self._channel.fileno())) as control:
            _, descriptors, _, _ = socket.recv_fds(control, 1, 3)
        if self._pages is None:
            gc.freeze()  # Otherwise each worker's first collection copies every page of the libraries.
            self._pages = process_memory.library_pages()
        pid = os.fork()
        if pid == 0:
            self._channel.close()
            channel, output, lifeline = descriptors
            _start_afresh(channel, output, lifeline, self._pages)
        for descriptor in descriptors:
            os.close(descriptor)
        return pid

    def reap(self, pid: int) -> int:
        """The exit status of a fork that has ended: negative for a signal."""
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _start_afresh(channel: int, output: int, lifeline: int, pages: process_memory.Pages) -> NoReturn:
    try:
        os.setsid()
        die_with_parent(lifeline)
        os.dup2(output, 1)
        os.dup2(output, 2)
        for descriptor in (channel, output, lifeline):
            os.set_inheritable(descriptor, False)
        faulthandler.enable(output)  # Not standard error, which ORT diverts while it exports.
        faulthandler.register(signal.SIGUSR1, output, all_threads=False)  # The runner asks a hung worker where it is.
        process_memory.touch(pages)
        connection = Connection(channel)
        # A DataLoader's processes must not hold the channel open after this one has died.
        os.register_at_fork(after_in_child=connection.close)
        answer_requests(connection)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _has_touched_cuda() -> bool:
    """CUDA and ROCm open these devices when they start. Counting the GPUs through NVML does not."""
    started = "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized()
    return started or any(
        target.startswith(("/dev/nvidia-uvm", "/dev/kfd")) for target in sources.open_files().values()
    )
