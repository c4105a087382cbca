"""Shares the cores between ORT's threads and PyTorch's.

After any parallel work, OpenMP's threads spin for milliseconds, on the cores that ORT needs for its next nodes. So a
short kernel does without them. Where ORT's own threads do not spin, PyTorch's are also dismissed whenever ORT takes
over; OpenMP starts new ones when it next wants them.
"""

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, TypeVar

import torch

_WORTH_WAKING = 1 << 22
"""The number of elements from which a kernel on one thread takes about as long as that spin."""
_WORTH_A_THREAD = 400_000
"""The same for the time that a thread takes to start and to end."""
_SOFT_PAUSE = 1

_openmp = ctypes.CDLL(torch._C.__file__)
# Unlike torch.set_num_threads, this affects the calling thread alone, and clears no caches.
_set_threads = getattr(_openmp, "omp_set_num_threads", lambda count: None)
_pause = getattr(_openmp, "omp_pause_resource_all", lambda kind: None)

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Run(threading.local):
    takes_turns = False


_run = _Run()


def taking_turns(run: _Function) -> _Function:
    """Wrap a run of ORT's, which follows the optimizer or other work of PyTorch's."""

    @wraps(run)
    def dismiss_and_run(*args: Any) -> Any:
        before, _run.takes_turns = _run.takes_turns, True
        _pause(_SOFT_PAUSE)
        try:
            return run(*args)
        finally:
            _run.takes_turns = before

    return dismiss_and_run  # type: ignore[return-value]


@contextmanager
def using(count: int | None = None) -> Iterator[None]:
    """Give a block so many of PyTorch's threads at most."""
    threads = torch.get_num_threads()
    _set_threads(used := max(1, min(threads, threads if count is None else count)))
    try:
        yield
    finally:
        _set_threads(threads)
        if used > 1 and _run.takes_turns:
            _pause(_SOFT_PAUSE)


@contextmanager
def allowing(count: int) -> Iterator[None]:
    """Raise the number of threads from one for a block. None starts until there is work for it."""
    _set_threads(count)
    try:
        yield
    finally:
        _set_threads(1)


def alone_if_small(function: _Function) -> _Function:
    """Give an elementwise kernel only the threads that its largest tensor pays for."""

    @wraps(function)
    def run(*args: Any) -> Any:
        size = max(item.numel() for item in args if isinstance(item, torch.Tensor))
        with using(None if size >= _WORTH_WAKING else size // _WORTH_A_THREAD * _run.takes_turns):
            return function(*args)

    return run  # type: ignore[return-value]
