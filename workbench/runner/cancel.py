"""Stops a comparison from another thread or a signal handler."""

import contextlib
import math
import os
import time
import weakref
from collections.abc import Iterator
from multiprocessing.connection import wait
from typing import Any


class CancelledError(Exception):
    """The user cancelled."""


class OutOfTimeError(CancelledError):
    """The comparison has reached its time limit."""


class Cancel:
    """A flag that wakes a blocked runner at once, so that the runner never has to poll."""

    def __init__(self) -> None:
        self.requested = False
        self.deadline = math.inf
        """By `time.monotonic`."""
        self._event = os.eventfd(0)
        weakref.finalize(self, os.close, self._event)

    def request(self) -> None:
        self.requested = True
        os.eventfd_write(self._event, 1)

    @contextlib.contextmanager
    def giving_up_after(self, seconds: float) -> Iterator[None]:
        """Leave the block quietly if it is still waiting by then."""
        outer, self.deadline = self.deadline, min(self.deadline, time.monotonic() + seconds)
        try:
            yield
        except OutOfTimeError:
            if time.monotonic() >= outer:
                raise
        finally:
            self.deadline = outer

    def wait_for(self, source: Any, timeout_s: float) -> bool:
        """Block until `source` (if any) can be read. Returns False when time runs out first."""
        left_s = self.deadline - time.monotonic()
        ready = wait([self._event] if source is None else [self._event, source], max(0.0, min(timeout_s, left_s)))
        if self.requested:
            raise CancelledError
        if time.monotonic() >= self.deadline:
            raise OutOfTimeError
        return bool(ready)
