"""`check_every`: runs a training step's batch in plain PyTorch too, and compares."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from workbench.engine.overlays import set_to
from workbench.engine.parity.calls import Call, off_by
from workbench.engine.parity.dropout import DropoutOff
from workbench.engine.parity.outcome import Outcome, sketches
from workbench.engine.parity.reference import Reference, coarse_eps
from workbench.engine.parity.state import Snapshot
from workbench.errors import InputError, MismatchError
from workbench.experiment.tolerance import excess

Run = Callable[..., Any]
is_checking = ContextVar("workbench_is_checking", default=False)
"""A check reads all of a call's outputs, and not only what the loss does."""


def check_interval(every: object) -> None:
    if every is not None and (type(every) is not int or every < 1):
        raise InputError(f"check_every must be a whole number of steps, 1 or more, not {every!r}.")


class Checked:
    """Stands in for `run`. The check comes before the step, and moves no gradient, weight, buffer or generator."""

    def __init__(
        self, module: nn.Module, eager: Run, run: Run, spare: Run, every: int, cure: str, always_spare: bool = False
    ) -> None:
        """`spare` is like `run`, but shares no captured graph with it or with a store. It runs with dropout off."""
        self._module, self._eager, self._run, self._spare = module, eager, run, spare
        self._every, self._cure, self._always_spare = every, cure, always_spare
        self._step = 0

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.is_grad_enabled() and self._module.training:
            self._step += 1
            if (self._step == 1 or self._step % self._every == 0) and (found := self._differences(args, kwargs)):
                more = f", and {len(found) - 3} more" if len(found) > 3 else ""
                raise MismatchError(
                    f"At step {self._step}, the model does not train what it does in plain PyTorch: "
                    f"{'; '.join(found[:3])}{more}. {self._cure}"
                )
        return self._run(*args, **kwargs)

    def _differences(self, args: Any, kwargs: Any) -> list[str]:
        module, start, roots = self._module, Snapshot(self._module), None
        weights, moved = dict(module.named_parameters()), {}

        def outcome(run: Run) -> Outcome:
            nonlocal roots
            with start, set_to(is_checking, True):
                call = Call(run, args, kwargs, weights, roots, losses_first=True)
                roots, moved[run is self._eager] = call.roots, [number.name for number in start.moved()]
                return replace(call.outcome, buffers=sketches(module.named_buffers()))

        def without_dropout(run: Run) -> Outcome:
            with DropoutOff(module):  # Each time, since going back to the start turns some kinds of it on again.
                return outcome(run)

        with DropoutOff(module) as dropout, start.watch():
            eager = outcome(self._eager)
        ours = without_dropout(self._spare) if dropout.found or self._always_spare else outcome(self._run)
        # A backend may leave outputs out, as `loss_as_submodule` does.
        eager = replace(eager, outputs={name: value for name, value in eager.outputs.items() if name in ours.outputs})
        gaps = Reference(_coarse_eps(module)).gaps(ours, eager, lambda: without_dropout(self._eager))
        words = {"gradient": "the gradient of", "output": "the output", "buffer": "the buffer"}
        return [
            *(f"{words[value.kind]} {value.name}".rstrip() + f" is off{off_by(value)}" for value in excess(gaps)),
            *(f"{name} is not updated" for name in moved[True] if name not in moved[False]),
        ]


def _coarse_eps(module: nn.Module) -> float:
    kind = "cuda" if any(weight.is_cuda for weight in module.parameters()) else "cpu"
    types = [torch.get_autocast_dtype(kind)] * torch.is_autocast_enabled(kind)
    operators = (type(part).__name__.lower() for part in module.modules())
    return coarse_eps([*types, *(weight.dtype for weight in module.parameters())], operators if kind == "cuda" else ())
