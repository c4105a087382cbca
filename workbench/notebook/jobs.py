"""The runs of this kernel. A run outlives the widget that started it, so any widget can follow it."""

import threading
from collections.abc import Callable

from workbench.experiment.spec import Prepared
from workbench.inputs import factories
from workbench.inputs.request import Factory
from workbench.results.store import Store
from workbench.runner.background import BackgroundRun, RunFunction

Follower = Callable[[BackgroundRun], None]
"""Called from the run's thread, where it must neither make nor close a widget.

A page that reloads asks for all widgets at once. If they change meanwhile, ipywidgets fails to answer. The page then
asks for each in turn, and waits for ever for one that is gone.
"""

_going: list["Job"] = []


def going() -> list["Job"]:
    """Oldest first. Only that one measures; the others wait for it."""
    return list(_going)


class Job:
    """Starts at once."""

    def __init__(self, prepared: Prepared, factory: Factory | None, runner: RunFunction, owner: object = None) -> None:
        self.owner = owner
        """The form that it was started from, if any."""
        self._factory, self._lock = factory, threading.RLock()
        self._followers: list[Follower] = []
        with self._lock:
            self.run = BackgroundRun(prepared, Store(), runner=runner, on_change=self._changed)
            _going.append(self)

    def follow(self, follower: Follower) -> None:
        """It hears of each change from now on, and of the end even if that is past."""
        with self._lock:
            if self in _going:
                self._followers.append(follower)
                return
        follower(self.run)

    def _changed(self, run: BackgroundRun) -> None:
        with self._lock:
            followers = list(self._followers)
            if run.done:
                if run.result and self._factory:
                    factories.remember(run.result.record.id, self._factory)
                _going.remove(self)
                self._followers.clear()
        for follower in followers:
            follower(run)
