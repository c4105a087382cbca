"""A worker's main loop: answer the runner's requests, and turn exceptions into faults."""

import contextlib
import os
import resource
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from workbench import machine
from workbench.engine.worker import heap, process_memory, snapshot
from workbench.engine.worker.check.replay import Replay
from workbench.engine.worker.faults import fault_of
from workbench.engine.worker.measurer import Measurer
from workbench.experiment.protocol import Job


def serve(job: Job, channel: Connection) -> None:
    snapshot.enter(job)
    if job.profile_dir:  # ORT's profiler reads the host's clock, which would otherwise see only each kernel's launch.
        os.environ["CUDA_LAUNCH_BLOCKING"] = "1"
    _spare_the_machine(job)
    if job.experiment.nproc > 1:
        from workbench.engine.worker import ranks

        ranks.serve(job, channel, responder)
        return
    respond = responder(job)
    with contextlib.suppress(EOFError):
        while True:
            channel.send(respond(*channel.recv()))


def responder(job: Job) -> Callable[[str, tuple[Any, ...]], object]:
    if not job.cold:  # That one gives the peak memory, which should be the same when it is measured again.
        heap.shuffle()
    role = Replay(job) if job.role == "check" else Measurer(job)

    def respond(method: str, arguments: tuple[Any, ...]) -> object:
        try:
            return getattr(role, method)(*arguments)
        except BaseException as error:  # A model may call sys.exit().
            return fault_of(error)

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
