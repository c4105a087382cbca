"""Seeds the global random generators, and lends them to the batch stream."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


class _State(NamedTuple):
    python: Any
    numpy: Any
    cpu: torch.Tensor
    cuda: list[torch.Tensor] | None


class OwnRandomness:
    """A private state for the global generators, starting from where they are now.

    Dropout draws from torch's generator under eager and not under ORT. A shuffling DataLoader that shared that
    generator would give the two different batches.
    """

    def __init__(self) -> None:
        self._state = _capture()
        self._seed = torch.initial_seed()

    @contextmanager
    def active(self) -> Iterator[None]:
        outer = _capture()
        _restore(self._state)
        if outer.cuda is not None and self._state.cuda is None:
            torch.cuda.manual_seed_all(self._seed)
        try:
            yield
        finally:
            self._state = _capture()
            _restore(outer)


def _capture() -> _State:
    cuda = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else None
    return _State(random.getstate(), np.random.get_state(), torch.get_rng_state(), cuda)


def _restore(state: _State) -> None:
    random.setstate(state.python)
    np.random.set_state(state.numpy)
    torch.set_rng_state(state.cpu)
    if state.cuda is not None:
        torch.cuda.set_rng_state_all(state.cuda)
