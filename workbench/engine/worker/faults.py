"""Turns an exception in a worker into what the runner is told."""

import contextlib
import traceback
from collections.abc import Iterator

from workbench.engine.sources import is_the_users
from workbench.errors import InputError
from workbench.experiment.protocol import Fault

_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "cannot allocate memory", "bad_alloc", "failed to allocate")


class WorkloadRefusedError(Exception):
    """The model or its batches are bad input, for every variant alike."""


@contextlib.contextmanager
def refusing() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise WorkloadRefusedError(str(error)) from error


def fault_of(error: BaseException) -> Fault:
    """Also prints the traceback, for the log."""
    traceback.print_exception(error)
    if isinstance(error, WorkloadRefusedError):
        return Fault("refused", str(error))
    message = f"{type(error).__name__}: {error}"[:100_000]
    if isinstance(error, MemoryError) or any(sign in message.lower() for sign in _OUT_OF_MEMORY):
        return Fault("out_of_memory", message)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_the_users(frame.filename)]
    return Fault("error", message, f"{frames[-1].filename}:{frames[-1].lineno}" if frames else "")
