"""Keeps short kernels from waking PyTorch's threads.

After any parallel work those threads spin for milliseconds, on the cores that ORT's threads need for the next nodes.
"""

import ctypes
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import torch

WORTH_WAKING = 1 << 22
"""The number of elements from which a kernel on one thread takes about as long as that spin."""

# Unlike torch.set_num_threads, this affects the calling thread alone, and clears no caches.
_set_threads = getattr(ctypes.CDLL(torch._C.__file__), "omp_set_num_threads", None)

_Function = TypeVar("_Function", bound=Callable[..., Any])


def alone_if_small(function: _Function) -> _Function:
    """Run `function` on the calling thread unless one of its tensors is large."""

    @wraps(function)
    def run(*args: Any) -> Any:
        if not _set_threads or any(isinstance(item, torch.Tensor) and item.numel() >= WORTH_WAKING for item in args):
            return function(*args)
        threads = torch.get_num_threads()
        _set_threads(1)
        try:
            return function(*args)
        finally:
            _set_threads(threads)

    return run  # type: ignore[return-value]
