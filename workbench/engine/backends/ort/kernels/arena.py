"""Recycles the memory of the routed kernels' results, as ORT's arena does for its own nodes.

malloc gives large blocks back to the system, and the page faults of a fresh one take several times as long as an
elementwise kernel does.
"""

import weakref
from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

SMALLEST_BYTES = 1 << 16

_free: defaultdict[int, list[np.ndarray]] = defaultdict(list)
_users: weakref.WeakSet[torch.nn.Module] = weakref.WeakSet()


def recycle_for(module: torch.nn.Module) -> None:
    """Keep freed blocks for as long as this module lives."""
    if module not in _users:
        _users.add(module)
        weakref.finalize(module, _free.clear)


def empty(count: int, dtype: torch.dtype) -> Tensor:
    size = count * dtype.itemsize
    if size < SMALLEST_BYTES or not _users:
        return torch.empty(count, dtype=dtype)
    blocks = _free[rank := (size - 1).bit_length()]  # Powers of two, so that batches of other shapes fit too.
    block = blocks.pop() if blocks else np.empty(1 << rank, np.uint8)
    lent = block[:size]
    weakref.finalize(lent, blocks.append, block)  # Every tensor on this memory, ORT's too, keeps `lent` alive.
    return torch.from_numpy(lent).view(dtype)


def like(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return empty(tensor.numel(), dtype or tensor.dtype).view(tensor.shape)
