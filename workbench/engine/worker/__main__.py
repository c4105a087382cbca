"""The fork server: imports the heavy libraries once, then forks a fresh worker for each request.

A comparison needs some twenty processes, and importing torch and transformers takes longer than most of them live.
The server never runs a torch kernel or touches CUDA, since neither survives a fork.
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

from workbench.engine.worker import process_memory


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


def preload(names: list[str]) -> None:
    for name in names:
        module, _, function = name.partition(":")
        try:
            imported = importlib.import_module(module)
            if function:
                getattr(imported, function)()
        except Exception:  # The worker that needs it meets the same error, and reports it.
            traceback.print_exc()
    gc.freeze()  # Otherwise each worker's first collection copies every page of these libraries.


def become_worker(channel: int, output: int, lifeline: int, pages: process_memory.Pages) -> NoReturn:
    status = 1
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

        from workbench.engine.worker.serve import serve

        serve(Connection(channel))
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def main() -> None:
    control = socket.socket(fileno=int(sys.argv[1]))
    die_with_parent(int(sys.argv[2]))
    preload(sys.argv[3:])
    pages = process_memory.library_pages()
    control.send(b"0")
    while True:
        request, descriptors, _, _ = socket.recv_fds(control, 64, 3)
        if not request:
            return
        if request == b"fork":
            answer = os.fork()
            if answer == 0:
                control.close()
                channel, output, lifeline = descriptors
                become_worker(channel, output, lifeline, pages)
            for descriptor in descriptors:
                os.close(descriptor)
        else:
            answer = os.waitstatus_to_exitcode(os.waitpid(int(request), 0)[1])
        control.send(str(answer).encode())


if __name__ == "__main__":
    main()
