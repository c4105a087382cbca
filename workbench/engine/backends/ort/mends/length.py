"""Upstream fault: the trace keeps `len(x)` at the first batch's value, though it follows `x.shape[0]`."""

import builtins
import sys
from contextlib import AbstractContextManager
from typing import Any

import torch

from workbench.engine.backends.ort.context import Setup
from workbench.engine.overlays import replaced
from workbench.experiment.observations import Mend

_MEND = Mend(name="frozen_length", text="Stock ORTModule keeps len() of a tensor at the first batch's value.")


def following_len(setup: Setup) -> AbstractContextManager[None]:
    """Within the trace, make the one mean the other. `__len__` itself can only return a plain number."""
    stock = builtins.len

    def length(item: Any, /) -> Any:
        if not isinstance(item, torch.Tensor) or isinstance(item, torch.nn.Parameter) or not torch.jit.is_tracing():
            return stock(item)
        if not item.dim() or sys._getframe(1).f_globals.get("__name__", "").startswith(("torch.", "onnxruntime.")):
            return stock(item)
        setup.add_mend(_MEND)
        return item.shape[0]

    return replaced(builtins, "len", length)
