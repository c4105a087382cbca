"""A LightningModule's `training_step` as a module that a backend can run."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map, tree_map_only

from workbench.engine.overlays import attributes

Logged = list[tuple[str, tuple[Any, ...], dict[str, Any]]]
"""The calls of `log` and `log_dict`, each with its arguments."""
_NUMBER = "\0number "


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
        return (output, logged) if torch.compiler.is_compiling() else tree_map(_as_text, (output, logged))

    def run(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[Any, Logged]:
        """`call` is this module under a backend."""
        self.training = self.module.training
        self._logged.clear()
        with attributes(self.module, {name: partial(self._keep, name) for name in ("log", "log_dict")}):
            return tree_map_only(str, _from_text, call(*args, **kwargs))

    def _keep(self, method: str, /, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("enable_graph"):  # Lightning would detach them too.
            args, kwargs = tree_map_only(Tensor, lambda tensor: tensor.detach(), (args, kwargs))
        self._logged.append((method, args, kwargs))

    def train(self, mode: bool = True) -> "TrainingStep":
        self.training = self.module.train(mode).training
        return self

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "TrainingStep":
        super()._apply(fn, recurse)
        self.module.to(next(self.parameters()).device)  # Only `to` sets `self.device`.
        return self


def _as_text(value: Any) -> Any:
    """ORT's trace makes a tensor of each number that is returned, such as `prog_bar=True`, but lets text pass."""
    return _NUMBER + json.dumps(value) if isinstance(value, int | float) else value


def _from_text(text: str) -> Any:
    return json.loads(text.removeprefix(_NUMBER)) if text.startswith(_NUMBER) else text
