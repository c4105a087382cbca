"""Runs an experiment from start to end: waits its turn, runs the passes in order, and stores the result."""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout

from workbench import machine
from workbench.errors import InputError
from workbench.experiment.record import Record, VariantRecord
from workbench.experiment.spec import Experiment, Prepared
from workbench.results.analysis import Analysis
from workbench.results.store import Store
from workbench.runner import evidence, parity, timing
from workbench.runner.cancel import CancelledError
from workbench.runner.fork_server import ForkServerError, ForkServers
from workbench.runner.progress import Progress, Watch
from workbench.runner.run import Run
from workbench.runner.survey import survey

_SCRATCH_PREFIX = "ort-workbench-"


def run_experiment(prepared: Prepared, store: Store, watch: Watch, servers: ForkServers | None = None) -> Record:
    """A cancelled comparison is stored and returned as far as it got. One cancelled in the queue raises instead."""
    with open_run(prepared, store, watch, servers) as run:
        load_libraries(run)
        check(run)
        measure(run, prepared.weights_dir)
    return run.record


@contextlib.contextmanager
def open_run(prepared: Prepared, store: Store, watch: Watch, servers: ForkServers | None = None) -> Iterator[Run]:
    """Wait for the machine, and give a run whose record is stored however the block ends."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(_queue(store, watch))
            scratch = stack.enter_context(_scratch(store))
            record = _create(prepared.experiment, store, stack)
        except OSError as error:
            raise InputError(
                f"Cannot write to the store at {store.home}: {error.strerror}. "
                "Free some space, or set ORT_WORKBENCH_HOME to another folder."
            ) from error
        servers = servers or stack.enter_context(contextlib.closing(ForkServers()))
        run = Run(record, store, scratch, servers, watch.cancel, watch.on_progress, prepared.factory)
        run.update(notes=prepared.notes)
        try:
            yield run
            run.update(state="complete")
        except CancelledError:
            run.update(state="cancelled")
        except BaseException as error:
            run.update(state="cancelled" if isinstance(error, KeyboardInterrupt) else "interrupted")
            if isinstance(error, InputError) and run.record.workload is None:  # Refused before any step.
                shutil.rmtree(run.folder.path, ignore_errors=True)
            else:
                error.add_note(f"What was finished is stored as comparison {record.id}.")
            raise
        finally:
            run.close_workers()
            if run.folder.path.exists():
                run.save(Analysis(run.record, run.folder).headline)


def check(run: Run) -> None:
    """Find out which variants train at all, and which of them train the same model as PyTorch."""
    survey(run)
    if run.live:
        _expect(run, parity.expected_s(run) + timing.expected_s(run) + evidence.expected_s(run, run.live))
        parity.check_parity(run)


def measure(run: Run, weights_dir: Path | None = None) -> None:
    """Time the variants that `check` left, and gather the evidence that explains the result."""
    if run.live:
        _expect(run, timing.expected_s(run) + evidence.expected_s(run, run.live))
        timing.Timing(run, weights_dir).measure()
        run.save()
        evidence.inspect_ort(run)


def load_libraries(run: Run) -> None:
    """Start every fork server at once, and let them all finish before anything is measured."""
    run.announce("Loading PyTorch")
    if others := machine.gpu_processes(run.experiment.device):
        run.note(f"{others} other process(es) used the GPU when this comparison began, and may have slowed it.")
    backends = {"eager", *(variant.backend for variant in run.experiment.variants)}
    for server in [run.servers.get(run.experiment, backend) for backend in backends]:
        with contextlib.suppress(ForkServerError):  # The variants that need it will report this.
            server.wait_until_ready(run.cancel)


def _expect(run: Run, seconds: float) -> None:
    end = time.monotonic() + seconds
    run.expected_s = lambda: max(1.0, end - time.monotonic())


def _create(experiment: Experiment, store: Store, stack: contextlib.ExitStack) -> Record:
    created = datetime.now(UTC)
    folder = store.create(created)
    record = Record(
        id=folder.path.name,
        created=created,
        experiment=experiment,
        environment=machine.describe(experiment.device),
        variants=tuple(VariantRecord() for _ in experiment.variants),
    )
    try:
        stack.enter_context(FileLock(folder.running))
        for index in range(len(experiment.variants)):
            folder.variant(index).mkdir(parents=True)
        store.save(record)
    except OSError:
        shutil.rmtree(folder.path, ignore_errors=True)
        raise
    return record


@contextlib.contextmanager
def _queue(store: Store, watch: Watch) -> Iterator[None]:
    """One comparison at a time: two would disturb each other's timing."""
    store.home.mkdir(parents=True, exist_ok=True)
    lock = FileLock(store.home / "queue.lock", timeout=0)
    announced = False
    while not lock.is_locked:
        try:
            lock.acquire()
        except Timeout:
            if not announced:
                watch.on_progress(Progress("Waiting for another comparison to finish"))
                announced = True
            watch.cancel.wait_for(None, 0.5)
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def _scratch(store: Store) -> Iterator[Path]:
    """A temporary folder. The store links to it, so that the next run can remove what a killed one left."""
    link = store.home / "scratch"
    if link.is_symlink():
        if (left := link.readlink()).name.startswith(_SCRATCH_PREFIX):
            shutil.rmtree(left, ignore_errors=True)
        link.unlink()
    with tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, ignore_cleanup_errors=True) as folder:
        with contextlib.suppress(OSError):  # Not every file system has links.
            os.symlink(folder, link)
        try:
            yield Path(folder)
        finally:
            if link.is_symlink():
                link.unlink()
