"""The fork servers that stay warm between comparisons, so that libraries are imported once in a front end's life."""

import atexit
import contextlib
import os
import threading
from collections.abc import Iterator, Sequence

from workbench.errors import InputError
from workbench.experiment.spec import Experiment
from workbench.experiment.workload import WorkloadSpec
from workbench.inputs import catalog
from workbench.runner import fingerprint
from workbench.runner.cancel import Cancel, CancelledError
from workbench.runner.fork_server import ForkServer, NewPython
from workbench.runner.process import WorkerError

IDLE_S = 900.0
IMPORT_TIMEOUT_S = 600.0
MOST_SERVERS = 10

Imports = tuple[str, ...]
_TORCH: Imports = ("workbench.engine.worker.serve", "torch._dynamo", "ml_dtypes")
"""The last is for ONNX. It adds 6 MiB to every worker, and would take two thirds of each comparison's import of ORT."""
_TRANSFORMERS: Imports = (
    "workbench.engine.workloads.vision:import_torchvision",
    "transformers.modeling_utils",
    "transformers.generation.utils",
)


class Pool:
    """A tree of servers. Each has imported what its parent has and some more, so no model pays for another's memory."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._roots: dict[bool, tuple[object, dict[str, str]]] = {}
        self._servers: dict[tuple[object, ...], ForkServer] = {}
        """The least recently used first."""
        self._unforkable: set[tuple[object, ...]] = set()
        self._learned: dict[str, tuple[frozenset[str], str, Imports]] = {}
        self._idle: threading.Timer | None = None

    @contextlib.contextmanager
    def lease(self, cancel: Cancel) -> Iterator["Pool"]:
        """One user at a time, so that nothing is imported while something is measured."""
        while not self._lock.acquire(timeout=0.1):
            cancel.wait_for(None, 0)
        try:
            if self._idle:
                self._idle.cancel()
            yield self
        finally:
            self._idle = threading.Timer(IDLE_S, self.close)
            self._idle.daemon = True
            self._idle.start()
            self._lock.release()

    def server(self, spec: WorkloadSpec, device: str, cancel: Cancel) -> tuple[ForkServer, dict[str, str | None]]:
        """A server with this workload's libraries, and how the environment has changed since the server began."""
        on_cuda = device.startswith("cuda")
        environment = _environment(on_cuda)
        state = (fingerprint.software(), fingerprint.library_variables(environment), os.sched_getaffinity(0))
        if self._roots.get(on_cuda, (None,))[0] != state:
            self._drop((on_cuda,))
            self._roots[on_cuda] = state, environment
        first = self._roots[on_cuda][1]
        changes = {name: environment.get(name) for name, _ in environment.items() ^ first.items()}
        return self._branch((on_cuda, *self._imports(spec)), cancel), changes

    def learn(self, model: str, code: frozenset[str], libraries: Sequence[str]) -> None:
        """Have the libraries that a model's code imported ready for its next build."""
        self._learned[model] = code, fingerprint.import_lines(code), (*self._known(model), *libraries)

    def forget(self, model: str) -> bool:
        """Returns whether anything had been learned."""
        return self._learned.pop(model, None) is not None

    def close(self) -> None:
        """Unless it is in use."""
        if self._lock.acquire(blocking=False):
            try:
                self._drop(())
            finally:
                self._lock.release()

    def _known(self, model: str) -> Imports:
        code, lines, libraries = self._learned.get(model, (frozenset(), "", ()))
        return libraries if fingerprint.import_lines(code) == lines else ()

    def _imports(self, spec: WorkloadSpec) -> list[Imports]:
        own = catalog.preload(spec)
        shared = _TRANSFORMERS if any(name.startswith("transformers.") for name in own) else ()
        return [names for names in (_TORCH, shared, own, self._known(spec.model)) if names]

    def _branch(self, path: tuple[object, ...], cancel: Cancel) -> ForkServer:
        if path in self._unforkable:  # These imports start CUDA, so each worker has to make them for itself.
            return self._branch(path[:-1], cancel)
        if path in self._servers and not self._servers[path].alive:
            self._drop(path)
        if path not in self._servers:
            if len(path) == 1:
                server = ForkServer(NewPython(self._roots[bool(path[0])][1]))
            else:
                server = ForkServer(self._branch(path[:-1], cancel))
                if not load(server, path[-1], cancel):
                    server.close()
                    self._unforkable.add(path)
                    return self._branch(path, cancel)
            self._servers[path] = server
        for length in range(len(path), 0, -1):  # Parents count as more recent than their children, and outlive them.
            if path[:length] in self._servers:
                self._servers[path[:length]] = self._servers.pop(path[:length])
        while len(self._servers) > MOST_SERVERS:
            self._drop(next(iter(self._servers)))
        return self._servers[path]

    def _drop(self, path: tuple[object, ...]) -> None:
        for key in sorted((key for key in self._servers if key[: len(path)] == path), key=len, reverse=True):
            self._servers.pop(key).close()


def load(server: ForkServer, names: object, cancel: Cancel) -> bool:
    """Import in a server. Returns whether it can still fork."""
    try:
        return bool(server.ask("load", names, cancel=cancel, timeout_s=IMPORT_TIMEOUT_S))
    except WorkerError as error:
        last_words = server.output.text().strip().rpartition("\n")[2]
        message = f"Python could not load the libraries ({last_words or error}). Run `ort-workbench doctor`."
        raise WorkerError("failed", message) from error


def _environment(on_cuda: bool) -> dict[str, str]:
    # An inherited switch would change a variant behind its name's back.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ORTMODULE_")}
    environment["TOKENIZERS_PARALLELISM"] = "false"
    environment["JE_ARROW_MALLOC_CONF"] = "background_thread:false"  # Else pyarrow starts a thread, which no fork has.
    environment["PYTHONHASHSEED"] = "0"  # A model built from a set of names must come out the same in every process.
    if on_cuda:
        environment.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")  # The order in which NVML counts.
        environment["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # Otherwise asking whether there is a GPU starts CUDA.
    else:
        environment["CUDA_VISIBLE_DEVICES"] = ""
    return environment


_pools: dict[int, Pool] = {}


def shared_pool() -> Pool:
    """This process's pool. A fork of the front end gets one of its own."""
    return _pools.setdefault(os.getpid(), Pool())


@atexit.register
def _close() -> None:
    shared_pool().close()


def warm_up(experiment: Experiment | None = None) -> None:
    """Start importing, in the background, what this experiment or a built-in transformer will need."""

    def warm() -> None:
        from workbench import doctor

        # Whatever goes wrong here goes wrong again in the comparison, which reports it.
        with contextlib.suppress(WorkerError, InputError, CancelledError, OSError):
            asked = experiment.device if experiment else "auto"
            device = asked if asked == "ort" else doctor.choose_device(asked)[0]
            spec = catalog.resolve(
                experiment.workload if experiment else WorkloadSpec.model_validate({"model": "bert"})
            )
            with shared_pool().lease(cancel := Cancel()) as pool:
                pool.server(spec, device, cancel)

    threading.Thread(target=warm, daemon=True).start()
