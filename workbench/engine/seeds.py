"""The global random generators: seeding them, saving their state, and lending them to the batch stream."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


class Generators:
    """The state of Python's, NumPy's and torch's random numbers."""

    def __init__(self) -> None:
        self._python = random.getstate(), np.random.get_state()
        self._torch = [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if torch.cuda.is_initialized() else [])]

    @property
    def has_cuda(self) -> bool:
        return len(self._torch) > 1

    def restore(self) -> None:
        random.setstate(self._python[0])
        np.random.set_state(self._python[1])
        torch.set_rng_state(self._torch[0])
        for state in self._torch[1:]:
            torch.cuda.set_rng_state(state)

    def same_in_torch(self, other: "Generators") -> bool:
        return all(map(torch.equal, self._torch, other._torch))

    def same_in_python(self, other: "Generators") -> bool:
        ours: Any = self._python
        return ours[0] == other._python[0] and all(map(np.array_equal, ours[1], other._python[1]))


class OwnRandomness:
    """A private state for the global generators, starting from where they are now.

    Dropout draws from torch's generator under eager and not under ORT. A shuffling DataLoader that shared that
    generator would give the two different batches.
    """

    def __init__(self) -> None:
        self._state, self._seed = Generators(), torch.initial_seed()

    @contextmanager
    def active(self) -> Iterator[None]:
        outer = Generators()
        self._state.restore()
        if outer.has_cuda and not self._state.has_cuda:
            torch.cuda.manual_seed(self._seed)
        try:
            yield
        finally:
            self._state = Generators()
            outer.restore()
