"""A worker's main loop: answer the runner's requests, and turn exceptions into faults."""

import contextlib
import os
import resource
import sys
import sysconfig
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import workbench
from workbench import machine
from workbench.engine.worker import process_memory
from workbench.engine.worker.checker import Checker
from workbench.engine.worker.measurer import Measurer
from workbench.engine.worker.training import WorkloadRefusedError
from workbench.experiment.protocol import Fault, Job

_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "cannot allocate memory", "bad_alloc", "failed to allocate")
_NOT_THE_USERS = (
    sysconfig.get_path("stdlib"),
    sysconfig.get_path("purelib"),
    str(Path(workbench.__file__).parent),
    "<",
)


def serve(channel: Connection) -> None:
    job: Job = channel.recv()
    os.environ.update(job.environment)
    sys.path.extend(path for path in job.import_path if path not in sys.path)
    _spare_the_machine(job)
    if job.experiment.nproc > 1:
        from workbench.engine.worker import ranks

        ranks.serve(job, channel, responder)
        return
    # A DataLoader's processes must not hold the channel open after this one has died.
    os.register_at_fork(after_in_child=channel.close)
    respond = responder(job)
    with contextlib.suppress(EOFError):
        while True:
            channel.send(respond(*channel.recv()))


def responder(job: Job) -> Callable[[str, tuple[Any, ...]], object]:
    role = Checker(job) if job.role == "check" else Measurer(job)

    def respond(method: str, arguments: tuple[Any, ...]) -> object:
        try:
            return getattr(role, method)(*arguments)
        except BaseException as error:  # A model may call sys.exit().
            traceback.print_exc()
            return _fault(error)

    return respond


def _spare_the_machine(job: Job) -> None:
    """Make a model that is too large fail in this process, rather than take others down with it."""
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    # CUDA reserves address space far beyond what it uses, so the limit would not mean memory there.
    if not job.experiment.device.startswith("cuda"):
        limit = process_memory.status_bytes("VmData") + machine.available_bytes()
        with contextlib.suppress(ValueError):  # A lower limit is in force.
            resource.setrlimit(resource.RLIMIT_DATA, (limit, resource.getrlimit(resource.RLIMIT_DATA)[1]))


def _fault(error: BaseException) -> Fault:
    if isinstance(error, WorkloadRefusedError):
        return Fault("refused", str(error))
    message = f"{type(error).__name__}: {error}"[:100_000]
    if isinstance(error, MemoryError) or any(sign in message.lower() for sign in _OUT_OF_MEMORY):
        return Fault("out_of_memory", message)
    frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(_NOT_THE_USERS)]
    return Fault("error", message, f"{frames[-1].filename}:{frames[-1].lineno}" if frames else "")
