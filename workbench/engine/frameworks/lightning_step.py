"""A LightningModule's `training_step` as a module that a backend can run."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn

from workbench.engine.overlays import attributes

Logged = list[tuple[str, tuple[Any, ...], dict[str, Any]]]
"""The calls of `log` and `log_dict`, each with its arguments."""


class TrainingStep(nn.Module):
    """The backend runs the whole step, since many a LightningModule has no `forward`.

    No graph can hold `self.log`. So its arguments come out with the step's result, to be logged afterwards.
    """

    module: Any

    def __init__(self, module: Any) -> None:
        super().__init__()
        # The weights keep their names, in findings and in a saved state_dict.
        shared = ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set")
        vars(self).update({name: vars(module)[name] for name in shared}, module=module)
        self._logged: Logged = []

    def forward(self, /, *args: Any, **kwargs: Any) -> tuple[Any, Logged]:
        output = self.module.training_step(*args, **kwargs)
        logged = self._logged.copy()
        self._logged.clear()
        return output, logged

    def run(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[Any, Logged]:
        """`call` is this module under a backend."""
        self.training = self.module.training
        self._logged.clear()
        with attributes(self.module, {name: partial(self._keep, name) for name in ("log", "log_dict")}):
            return call(*args, **kwargs)

    def _keep(self, method: str, /, *args: Any, **kwargs: Any) -> None:
        self._logged.append((method, args, kwargs))

    def train(self, mode: bool = True) -> "TrainingStep":
        self.training = self.module.train(mode).training
        return self

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "TrainingStep":
        super()._apply(fn, recurse)
        self.module.to(next(self.parameters()).device)  # Only `to` sets `self.device`.
        return self
