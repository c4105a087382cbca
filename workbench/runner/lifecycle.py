"""What every run needs around it: its turn on the machine, a temporary folder, and a record that is always stored."""

import contextlib
import math
import os
import shutil
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout

from workbench import machine
from workbench.errors import InputError
from workbench.experiment.record import Record, VariantRecord
from workbench.experiment.spec import Experiment, Prepared
from workbench.results.store import Store
from workbench.runner import cache
from workbench.runner.cancel import CancelledError, OutOfTimeError
from workbench.runner.download import download
from workbench.runner.pool import shared_pool, warm_up
from workbench.runner.progress import Progress, Watch
from workbench.runner.run import Run
from workbench.runner.source import SourceChangedError
from workbench.words import size

_SCRATCH_PREFIX = "ort-workbench-"
LEAST_TEMPORARY_BYTES = 16 << 20


@contextlib.contextmanager
def open_run(prepared: Prepared, store: Store, watch: Watch, stored_id: str | None = None) -> Iterator[Run]:
    """Wait for the machine, and give a run of a new comparison, or of a stored one."""
    download(prepared.experiment.workload, watch)
    with contextlib.ExitStack() as stack:
        with _writing_to(store):
            stack.enter_context(_queue(store, watch))
        pool = stack.enter_context(shared_pool().lease(watch.cancel))
        scratch = stack.enter_context(_scratch(store))
        with _writing_to(store):
            record = store.load(stored_id) if stored_id else _create(prepared.experiment, store, stack)
            if stored_id:
                stack.enter_context(FileLock(store.folder(record.id).running))
        run = Run(record, prepared, store, scratch, pool, watch)
        stack.callback(cache.prune, store.home / "cache")
        with contextlib.closing(run):
            yield run
        if run.source.learned_libraries:
            warm_up(run.experiment)


@contextlib.contextmanager
def recording(run: Run) -> Iterator[None]:
    """Store a new comparison however the block ends."""
    refused = False
    run.cancel.deadline = run.began + (run.experiment.time_limit_s or math.inf)
    try:
        yield
        run.update(state="complete")
    except OutOfTimeError:
        _conclude_at_the_limit(run)
    except CancelledError:
        run.update(state="cancelled")
    except SourceChangedError as error:
        for index in run.live:
            run.fail(index, "failed", str(error))
        run.update(state="interrupted")
    except BaseException as error:
        run.update(state="cancelled" if isinstance(error, KeyboardInterrupt) else "interrupted")
        if refused := isinstance(error, InputError) and run.record.workload is None:  # Before any step.
            shutil.rmtree(run.folder.path, ignore_errors=True)
        else:
            error.add_note(f"What was finished is stored as comparison {run.record.id}.")
        raise
    finally:
        run.cancel.deadline = math.inf
        run.close_workers()
        if not refused:
            run.store_finally()


def _conclude_at_the_limit(run: Run) -> None:
    """A variant that has been timed and checked keeps its verdict."""
    limit = f"The time limit of {run.experiment.time_limit_s:g} s"
    for index in [index for index in run.live if run.measured(index).status == "cancelled"]:
        measured = run.measured(index)
        is_checked = run.experiment.is_reference(run.variant(index)) or (measured.check and measured.check.complete)
        has_trained = len(measured.curve.losses) >= (run.experiment.steps or 0)
        if is_checked and has_trained and any(series.turns for series in measured.series):
            run.finish(index)
        else:
            run.update_variant(
                index, message=f"{limit} ended the comparison before this variant was trained and checked."
            )
    run.note(f"{limit} ended this comparison early. A longer one gives narrower intervals and more evidence.")
    run.update(state="cancelled" if any(each.status == "cancelled" for each in run.record.variants) else "complete")


@contextlib.contextmanager
def _writing_to(store: Store) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to the store at {store.home}: {error.strerror}. "
            "Free some space, or set ORT_WORKBENCH_HOME to another folder."
        ) from error


def _create(experiment: Experiment, store: Store, stack: contextlib.ExitStack) -> Record:
    created = datetime.now(UTC)
    folder = store.create(created)
    record = Record(
        id=folder.path.name,
        created=created,
        experiment=experiment,
        environment=machine.describe(experiment.device),
        variants=tuple(VariantRecord() for _ in experiment.variants),
        has_all_evidence=False,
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
    _check_temporary_folder()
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


def _check_temporary_folder() -> None:
    cure = "Free some space there, or set TMPDIR to a folder on another disk."
    try:
        free = shutil.disk_usage(folder := tempfile.gettempdir()).free
    except OSError as error:
        raise InputError(f"The disk of the temporary folder is full or cannot be written ({error}). {cure}") from error
    if free < LEAST_TEMPORARY_BYTES:
        raise InputError(f"The disk of the temporary folder {folder} has only {size(free)} of space left. {cure}")
