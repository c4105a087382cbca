"""Gives each worker a heap layout of its own.

Where malloc's small blocks lie decides how much memory it hands back after each step and has to fault in again, which
moves a short step by several percent. Forks of one server would all have the same layout, changed only by such things
as their variant's name, so one variant would have the same luck in every series and no interval would cover it.
"""

import ctypes
import random

_BLOCKS, _LARGEST_BYTES = 400, 16384


def shuffle() -> None:
    """Take blocks of random sizes, and free half of them. That keeps about half a MiB."""
    libc, chance = ctypes.CDLL(None), random.SystemRandom()
    libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    blocks = [libc.malloc(int(16 * (_LARGEST_BYTES / 16) ** chance.random())) for _ in range(_BLOCKS)]
    for block in chance.sample(blocks, _BLOCKS // 2):
        libc.free(block)
