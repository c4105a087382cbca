"""A way out for exceptions raised in callbacks from ORT's C++, which cannot pass through ctypes."""

import ctypes
import threading
from collections.abc import Callable
from functools import wraps
from typing import Any

_thread = threading.local()


def keep_alive(callback: Any) -> Any:
    """ORT may call or release a callback during shutdown, after this module's names have gone."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(callback))
    return callback


def address_getter(callback: Any) -> Callable[[], int | None]:
    """Return a function that gives the callback's address, and keep the callback alive for good."""
    keep_alive(callback)
    return lambda: ctypes.cast(callback, ctypes.c_void_p).value


def keep(error: BaseException) -> None:
    """Keep the first error of a run, to be raised when ORT returns."""
    if not failed():
        _thread.error = error


def failed() -> bool:
    """Whether a callback has already failed in this run."""
    return getattr(_thread, "error", None) is not None


def raising_kept(run: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a call into ORT so that a kept error is raised, in place of whatever ORT made of the missing result."""

    @wraps(run)
    def checked(*args: Any, **kwargs: Any) -> Any:
        try:
            return run(*args, **kwargs)
        finally:
            if failed():
                error, _thread.error = _thread.error, None
                raise error from error.__cause__

    return checked
