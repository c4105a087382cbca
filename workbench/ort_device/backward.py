"""Keeps an exception in a backward pass from aborting the process.

Upstream fault: while such an exception unwinds autograd's C++, a destructor asks the device's guard for its type. That
is a call into Python with an exception still pending, which fails where nothing may. So the guard sets the exception
aside, and it is raised once the engine has returned.
"""

import ctypes
from functools import wraps
from typing import Any

import torch

_DEVICE_TYPE = torch._C._autograd.DeviceType.PrivateUse1
_raise_pending = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyErr_Occurred", ctypes.pythonapi))
"""After any call of this kind, ctypes raises the exception that is pending."""
_set_aside: list[BaseException] = []


class Guard(torch._C._acc.DeviceGuard):
    def type_(self) -> Any:
        try:
            _raise_pending()
        except BaseException as error:
            if torch._C._current_graph_task_id() < 0:
                raise
            _set_aside.append(error)
        return _DEVICE_TYPE


def install() -> None:
    """Have `backward` and `grad` raise what the guard has set aside."""
    stock = torch.autograd._engine_run_backward

    @wraps(stock)
    def run_backward(*args: Any, **kwargs: Any) -> Any:
        try:
            return stock(*args, **kwargs)
        finally:
            if _set_aside:
                error = _set_aside[0]
                _set_aside.clear()
                raise error from error.__cause__

    torch.autograd._engine_run_backward = run_backward
    # Kernels in Python gain nothing from autograd's device thread, which would start a second set of OpenMP threads.
    torch.autograd.set_multithreading_enabled(False)
