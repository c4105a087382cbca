"""Dropout's random numbers. Drawing is what costs, so each 64 bits of a quick generator decide four elements."""

import numpy as np
import torch
from torch import Tensor

_LEVELS = 1 << 16
_AT_ONCE = 1 << 16
"""Few enough for the numbers to stay in the cache, and for malloc to reuse their memory."""


def generator() -> np.random.SFC64:
    """Seeded from PyTorch's, so that `torch.manual_seed` and `fork_rng` decide its numbers."""
    return np.random.SFC64(int(torch.empty((), dtype=torch.int64).random_()))


def drop(bits: np.random.SFC64, ratio: float, source: Tensor, result: Tensor, kept: Tensor | None = None) -> None:
    """Write `source` after dropout to `result`, and as bytes whether each element stayed to `kept`."""
    threshold, scale = min(round(ratio * _LEVELS), _LEVELS - 1), np.float32(1 / (1 - ratio) if ratio < 1 else 0)
    before, after = source.view(-1).numpy(), result.view(-1).numpy()
    flags = None if kept is None else kept.view(-1).numpy().view(bool)
    for start in range(0, len(before), _AT_ONCE):
        part = slice(start, start + _AT_ONCE)
        count = len(before[part])
        numbers = bits.random_raw((count + 3) // 4).view(np.uint16)[:count]
        stays = np.greater_equal(numbers, threshold, out=None if flags is None else flags[part])
        np.multiply(before[part], stays, out=after[part])
        after[part] *= scale
