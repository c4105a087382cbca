"""The `check` role: computes single steps from given weights, so that they can be compared across processes."""

from typing import Any

from workbench.engine.worker.checking.explainer import Explainer
from workbench.engine.worker.checking.follower import Follower
from workbench.engine.worker.checking.leader import Leader
from workbench.engine.worker.checking.own_forward import OwnForward
from workbench.engine.worker.checking.sizes import Sizes
from workbench.engine.worker.checking.stepper import Stepper
from workbench.experiment.protocol import Job

_PARTS = (Leader, Follower, Explainer, OwnForward, Sizes)


class Checker:
    """`build` comes first. The next request decides which part the worker plays, and is a method of that part."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._part: object = None

    def build(self) -> None:
        self._stepper = Stepper(self._job)

    def __getattr__(self, request: str) -> Any:
        self._part = self._part or next(part for part in _PARTS if hasattr(part, request))(self._stepper)
        return getattr(self._part, request)
