"""Fork servers in which TorchDynamo has captured the model already, which is half of a guarded worker's set-up."""

import contextlib
from collections.abc import Hashable

from workbench.experiment.protocol import Job
from workbench.runner.cancel import Cancel
from workbench.runner.fork_server import ForkServer
from workbench.runner.process import WorkerError


class Rehearsals:
    """One for each way to capture the model. Where one fails, workers capture the model themselves."""

    def __init__(self, cancel: Cancel, timeout_s: float) -> None:
        self._cancel, self._timeout_s = cancel, timeout_s
        self._servers: dict[Hashable, ForkServer] = {}

    @property
    def under_way(self) -> bool:
        return any(server.busy and not server.closed for server in self._servers.values())

    def begin(self, key: Hashable, parent: ForkServer, job: Job) -> None:
        """It runs beside whatever comes next, until `server` or `wait` is called."""
        if key not in self._servers:
            self._servers[key] = ForkServer(parent)
            self._servers[key].send("rehearse", job)

    def server(self, key: Hashable) -> ForkServer | None:
        server = self._servers[key]
        if server.busy:
            with contextlib.suppress(WorkerError):
                if not server.answer(self._cancel, self._timeout_s):
                    server.close()
        return None if server.closed else server

    def wait(self) -> None:
        for key in self._servers:
            self.server(key)

    def close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()
