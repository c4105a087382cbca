"""Where one comparison's workers come from: a fork server that has built the workload, once."""

import os
import sys
import time
from collections.abc import Iterable
from typing import Any

from workbench.experiment.protocol import Built, Job, Started
from workbench.experiment.spec import Variant
from workbench.inputs import catalog
from workbench.runner import fingerprint
from workbench.runner.cancel import Cancel
from workbench.runner.fork_server import ForkServer
from workbench.runner.pool import Imports, Pool, load
from workbench.runner.process import WorkerError

_WORTH_A_SERVER = 100


class SourceChangedError(Exception):
    """One of the user's files changed while workers were still to read it."""


class Source:
    """Call `build` first. Where a built workload cannot be forked, each worker builds its own, from warm libraries."""

    def __init__(self, pool: Pool, job: Job, cancel: Cancel) -> None:
        self._pool, self._job, self._cancel = pool, job, cancel
        self._experiment = job.experiment
        self._servers: list[ForkServer] = []
        self._branches: dict[Imports, ForkServer] = {}
        self._first_step_imports: dict[str, Imports] = {}
        self._began_ns = 0
        self.files: dict[str, str] = {}
        """The hash of each of the user's files that the workload has read."""
        self._unfrozen: dict[str, int | None] = {}
        """The files that each worker reads anew, and which must therefore stay as they are, by when they were saved."""
        self.log = ""
        self.learned_libraries = False

    def build(self) -> None:
        several = self._experiment.nproc > 1  # Ranks build for themselves, since a model's code may ask for its rank.
        try:
            built = self._build()
            if not built.can_fork and self.learned_libraries:  # Perhaps only an import stood in the way.
                built = self._build()
        except WorkerError:
            if not several:
                raise
            self._plain = self._enter()
            return
        data = self._experiment.workload.data
        self.files = fingerprint.hash_files({*built.code, *built.data, *([data] if data else [])}, self._began_ns)
        self._watch([data] if data else [])
        if several or not built.can_fork:
            self.close()
            self._plain = self._enter()
            # What the build itself wrote, it will write again.
            self._watch({*built.code, *(path for path in built.data if (_saved_ns(path) or 0) < self._began_ns)})

    def server(self, job: Job) -> ForkServer:
        """Each backend has its own, since ORTModule patches torch on import."""
        backend = job.variant.backend
        server = self._branch(self._plain, (f"workbench.engine.backends:install:{backend}",))
        later = () if job.cold else self._first_step_imports.get(backend, ())
        return self._branch(server, later) if len(later) >= _WORTH_A_SERVER else server

    def learn(self, variant: Variant, started: Started) -> None:
        """Take note of what a first step imported, which can take longer than the step itself."""
        self._first_step_imports.setdefault(variant.backend, started.libraries)

    def add_code(self, files: frozenset[str]) -> None:
        """Take note of the modules that a worker has imported."""
        later = fingerprint.hash_files(files - self.files.keys(), self._began_ns)
        self.files |= later
        self._watch(later)

    def check_unchanged(self) -> None:
        now = {path: _saved_ns(path) for path in self._unfrozen}
        saved = [path for path in now if now[path] != self._unfrozen[path]]
        if changed := fingerprint.changed_files({path: self.files[path] for path in saved}):
            raise SourceChangedError(
                f"The source changed while the comparison ran ({changed[0]}), so it stopped rather than mix two "
                "models. Run it again."
            )
        self._unfrozen = now

    def close(self) -> None:
        while self._servers:
            self._servers.pop().close()

    def _branch(self, parent: ForkServer, names: Imports) -> ForkServer:
        if names not in self._branches:
            self._servers.append(server := ForkServer(parent))
            if not (can_fork := load(server, names, self._cancel)):
                server.close()  # It has started CUDA, and would go on holding the GPU.
            self._branches[names] = server if can_fork else parent
        return self._branches[names]

    def _watch(self, paths: Iterable[str]) -> None:
        """With no time at first, so that the first check compares their contents."""
        self._unfrozen |= {path: -1 for path in paths if path in self.files}

    def _enter(self) -> ForkServer:
        libraries, changes = self._pool.server(self._experiment.workload, self._experiment.device, self._cancel)
        self._servers.append(server := ForkServer(libraries))
        self._ask(server, "enter", changes, os.getcwd(), tuple(sys.path) if self._job.factory else ())
        return server

    def _build(self) -> Built:
        self.close()
        self._plain = self._enter()
        self._began_ns = time.time_ns()
        try:
            built: Built = self._ask(self._plain, "build", self._job)
        finally:
            self.log = self._plain.output.text(wait_s=0.02)
        model = self._experiment.workload.model
        if built.variables_set & fingerprint.named_variables(built.code, self._job.factory):
            # The code sets variables, which its libraries may read as they are imported.
            if self._pool.forget(model):
                return self._build()
        elif built.libraries and catalog.model_kind(model) != "builtin":
            self._pool.learn(model, built.code, built.libraries)
            self.learned_libraries = True
        return built

    def _ask(self, server: ForkServer, method: str, *arguments: object) -> Any:
        return server.ask(method, *arguments, cancel=self._cancel, timeout_s=self._experiment.timeout_s)


def _saved_ns(path: str) -> int | None:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return None
