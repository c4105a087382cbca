"""Keeps PyTorch's threads off the cores while ORT's need them.

After any parallel work, OpenMP's threads spin for milliseconds. So a short kernel does without them, and after any
other they are dismissed. OpenMP starts new ones when PyTorch next wants them.
"""

import ctypes
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import torch

_ELEMENTS_PER_THREAD = 100_000
"""An elementwise kernel takes about as long over these as a thread takes to start and end."""
_SOFT_PAUSE = 1

_openmp = ctypes.CDLL(torch._C.__file__)
# Unlike torch.set_num_threads, this affects the calling thread alone, and clears no caches.
_set_threads = getattr(_openmp, "omp_set_num_threads", lambda count: None)
_pause = getattr(_openmp, "omp_pause_resource_all", lambda kind: None)

_Function = TypeVar("_Function", bound=Callable[..., Any])


def after_dismissing(run: _Function) -> _Function:
    """For a run of ORT's, which follows the optimizer or other work of PyTorch's."""

    @wraps(run)
    def dismiss_and_run(*args: Any) -> Any:
        _pause(_SOFT_PAUSE)
        return run(*args)

    return dismiss_and_run  # type: ignore[return-value]


def in_parallel(function: _Function) -> _Function:
    """For a kernel whose arithmetic is far more than its tensors' size."""

    @wraps(function)
    def run(*args: Any) -> Any:
        try:
            return function(*args)
        finally:
            _pause(_SOFT_PAUSE)

    return run  # type: ignore[return-value]


def alone_if_small(function: _Function) -> _Function:
    """Give `function` only as many threads as its largest tensor pays for."""

    @wraps(function)
    def run(*args: Any) -> Any:
        threads = torch.get_num_threads()
        size = max(item.numel() for item in args if isinstance(item, torch.Tensor))
        _set_threads(used := max(1, min(threads, size // _ELEMENTS_PER_THREAD)))
        try:
            return function(*args)
        finally:
            _set_threads(threads)
            if used > 1:
                _pause(_SOFT_PAUSE)

    return run  # type: ignore[return-value]
