"""Stops a comparison from another thread or a signal handler."""

import os
import weakref
from multiprocessing.connection import wait
from typing import Any


class CancelledError(Exception):
    """The user cancelled."""


class Cancel:
    """A flag that wakes a blocked runner at once, so that the runner never has to poll."""

    def __init__(self) -> None:
        self.requested = False
        self._event = os.eventfd(0)
        weakref.finalize(self, os.close, self._event)

    def request(self) -> None:
        self.requested = True
        os.eventfd_write(self._event, 1)

    def wait_for(self, source: Any, timeout_s: float) -> bool:
        """Block until `source` (if any) can be read. Returns False when time runs out first."""
        ready = wait([self._event] if source is None else [self._event, source], timeout_s)
        if self.requested:
            raise CancelledError
        return bool(ready)
