"""Builds the workload once, in a fork server, so that every worker starts with a copy of the same one."""

import contextlib
import fcntl
import linecache
import os
import random
import stat
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from workbench.engine import sources, workloads
from workbench.engine.worker import process_memory
from workbench.engine.worker.faults import refusing
from workbench.experiment.protocol import Built, Job

_HARMLESS_DEVICES = ("/dev/null", "/dev/urandom", "/dev/random")
_THREADS_END_WITHIN_S = 0.3


@dataclass(frozen=True)
class _Snapshot:
    finish: Callable[[], workloads.Workload]
    threads: int
    random_state: tuple[object, ...]
    positions: dict[int, int]
    """Of the files that the build left open for reading."""
    added_bytes: int


_taken: _Snapshot | None = None


def take(job: Job) -> Built:
    """Build the workload up to its first batch, whose loader may start processes."""
    global _taken
    enter(job)
    modules, environment, held = set(sys.modules), dict(os.environ), _Held.now()
    before_bytes = process_memory.status_bytes("VmRSS")
    with _on_one_thread() as threads, sources.noting_reads() as read:
        finish = _begin(job, checked=True)
    for file in sources.own_modules():  # So that findings quote the lines that ran, however the file is edited.
        if lines := linecache.getlines(file):
            linecache.cache[file] = (0, None, lines, file)
    added_bytes = process_memory.status_bytes("VmRSS") - before_bytes
    _taken = _Snapshot(finish, threads[-1], random.getstate(), _positions(held), added_bytes)
    return Built(
        can_fork=_survives_a_fork(held),
        code=frozenset(sources.own_modules()),
        data=frozenset(filter(os.path.isfile, read)),
        libraries=sources.libraries_since(modules),
        variables_set=frozenset(name for name, value in os.environ.items() if environment.get(name) != value),
    )


def enter(job: Job) -> None:
    """Take on the job's environment. Temporary files go to the comparison's own folder, which is removed after it."""
    os.environ.update(job.environment)
    tempfile.tempdir = None


def workload(job: Job) -> workloads.Workload:
    """This process's copy of the snapshot or, where there is none, a workload built anew."""
    if _taken is None:
        finish = _begin(job)
    else:
        finish = _taken.finish
        random.setstate(_taken.random_state)  # Python seeds it anew in a fork.
        for descriptor, position in _taken.positions.items():  # A fork shares their positions with its siblings.
            own = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
            os.lseek(own, position, os.SEEK_SET)
            os.dup2(own, descriptor, inheritable=False)
            os.close(own)
        torch.set_num_threads(_taken.threads)
    with refusing():
        return finish()


def added_bytes() -> int:
    """How much of this process's memory is the workload that it was forked with."""
    return _taken.added_bytes if _taken else 0


def _begin(job: Job, checked: bool = False) -> Callable[[], workloads.Workload]:
    with refusing():
        return workloads.begin_copy(job.experiment.workload, job.factory, checked=checked)


@contextlib.contextmanager
def _on_one_thread() -> Iterator[list[int]]:
    """Keeps OpenMP's pool from starting: a fork would wait for it for ever. Gives the thread counts asked for."""
    asked, set_threads, get_threads = [torch.get_num_threads()], torch.set_num_threads, torch.get_num_threads
    building = True

    def set_later(count: int) -> None:
        (asked.append if building else set_threads)(count)

    set_threads(1)
    vars(torch).update(set_num_threads=set_later, get_num_threads=lambda: asked[-1] if building else get_threads())
    try:
        yield asked
    finally:
        vars(torch).update(set_num_threads=set_threads, get_num_threads=get_threads)
        building = False


@dataclass(frozen=True)
class _Held:
    """What a process holds that a fork would lose, or share with its siblings."""

    threads: set[int]
    files: dict[int, str]
    shared_memory: set[str]

    @classmethod
    def now(cls) -> "_Held":
        # tqdm's monitor only redraws progress bars.
        idle = {thread.native_id for thread in threading.enumerate() if type(thread).__name__ == "TMonitor"}
        mappings = Path("/proc/self/maps").read_text(errors="replace").splitlines()
        return cls(
            {int(name) for name in os.listdir("/proc/self/task")} - idle,
            sources.open_files(),
            {line for line in mappings if line.split()[1] == "rw-s"},
        )


def _new_files(before: _Held) -> dict[int, str]:
    files = sources.open_files().items() - before.files.items()
    return {descriptor: target for descriptor, target in files if target not in _HARMLESS_DEVICES}


def _positions(before: _Held) -> dict[int, int]:
    return {
        descriptor: os.lseek(descriptor, 0, os.SEEK_CUR)
        for descriptor in _new_files(before)
        if stat.S_ISREG(os.fstat(descriptor).st_mode) and _access(descriptor) == os.O_RDONLY
    }


def _access(descriptor: int) -> int:
    return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE


def _survives_a_fork(before: _Held) -> bool:
    """Not if the build left threads, shared memory, a connection, a device such as a GPU, or a file that it edits."""
    if not (pid := os.fork()):  # Libraries that can be forked, such as OpenBLAS, end their threads on this.
        os._exit(0)
    os.waitpid(pid, 0)
    end = time.monotonic() + _THREADS_END_WITHIN_S
    while (held := _Held.now()).threads - before.threads and time.monotonic() < end:
        time.sleep(0.02)
    plain_files = all(
        stat.S_ISREG(os.fstat(descriptor).st_mode) and _access(descriptor) != os.O_RDWR
        for descriptor in _new_files(before)
    )
    return plain_files and held.threads <= before.threads and held.shared_memory <= before.shared_memory
