"""The runner's handle on the fork servers, from which workers start without importing anything."""

import contextlib
import os
import socket
import subprocess
import sys
from collections.abc import Sequence

from workbench.experiment.spec import Backend, Experiment
from workbench.inputs import catalog
from workbench.runner.cancel import Cancel
from workbench.runner.output import Output

IMPORT_TIMEOUT_S = 600


class ForkServerError(Exception):
    """The fork server died or stopped answering."""


class ForkServer:
    """One process that has imported `preload`. See workbench/engine/worker/__main__.py for its side."""

    def __init__(self, preload: Sequence[str], environment: dict[str, str]) -> None:
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        lifeline, self._lifeline = os.pipe()
        self._output = Output()
        self._ready = False
        self._process = subprocess.Popen(
            # -P: a file in the user's folder, random.py say, must not shadow a library.
            [
                sys.executable,
                "-P",
                "-u",
                "-m",
                "workbench.engine.worker",
                str(theirs.fileno()),
                str(lifeline),
                *preload,
            ],
            stdin=subprocess.DEVNULL,
            stdout=self._output.sink,
            stderr=self._output.sink,
            pass_fds=(theirs.fileno(), lifeline),
            env=environment,
            start_new_session=True,
        )
        theirs.close()
        os.close(lifeline)
        os.close(self._output.sink)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def wait_until_ready(self, cancel: Cancel) -> None:
        if not self._ready:
            if not cancel.wait_for(self._control, IMPORT_TIMEOUT_S):
                raise ForkServerError(f"Importing PyTorch took over {IMPORT_TIMEOUT_S} s.")
            self._receive()
            self._ready = True

    def fork(self, descriptors: Sequence[int]) -> int:
        """Start a worker with these descriptors (channel, output, lifeline). Returns its process id."""
        return self._ask(b"fork", descriptors)

    def reap(self, pid: int) -> int:
        """The exit status of a worker that has ended: negative for a signal."""
        return self._ask(str(pid).encode())

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._control.close()
        os.close(self._lifeline)

    def _ask(self, request: bytes, descriptors: Sequence[int] = ()) -> int:
        with contextlib.suppress(OSError):  # If the server has gone, reading says so.
            socket.send_fds(self._control, [request], descriptors)
        try:
            return self._receive()
        except KeyboardInterrupt:
            self._process.kill()  # Its answer would be taken for that of the next request.
            raise

    def _receive(self) -> int:
        with contextlib.suppress(OSError):
            if answer := self._control.recv(64):
                return int(answer)
        last_words = self._output.text().strip().rpartition("\n")[2]
        raise ForkServerError(f"Python ended while it loaded PyTorch ({last_words}). Run `ort-workbench doctor`.")


class ForkServers:
    """A server for each set of libraries. Eager's workers never see ORTModule, which patches torch on import.

    A series of comparisons can share one instance, and so pay for its imports once.
    """

    def __init__(self) -> None:
        self._servers: dict[tuple[str, ...], ForkServer] = {}

    def get(self, experiment: Experiment, backend: Backend) -> ForkServer:
        # An inherited switch would change a variant behind its name's back.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("ORTMODULE_")}
        environment["TOKENIZERS_PARALLELISM"] = "false"
        environment["PYTHONHASHSEED"] = "0"  # A model built from a set of names must come out the same in every server.
        preload: list[str] = []
        if experiment.device.startswith("cuda"):
            # Nothing is preloaded, since any import may initialise CUDA, which a forked process cannot use.
            environment.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")  # The order in which NVML counts.
        else:
            environment["CUDA_VISIBLE_DEVICES"] = ""
            preload = ["workbench.engine.worker.serve", "torch._dynamo", *catalog.preload(experiment.workload)]
            if backend == "ort":
                preload.append("workbench.engine.bridge:install")
        key = tuple(preload)
        if key in self._servers and not self._servers[key].alive:
            self._servers.pop(key).close()
        if key not in self._servers:
            self._servers[key] = ForkServer(preload, environment)
        return self._servers[key]

    def close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()
