"""Upstream fault: the export fails on reentrant `torch.utils.checkpoint`, unless a switch lets PyTorch run it."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import cache, partial
from typing import Any

import torch
import torch.utils.checkpoint
from onnxruntime.training import ortmodule

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.functions.arguments import take_apart
from workbench.engine.compiler import AROUND_CAPTURE
from workbench.engine.overlays import replaced
from workbench.errors import InputError
from workbench.experiment.observations import Mend

_TRACED_THROUGH = Mend(
    name="reentrant_checkpoint",
    text="Stock ORTModule cannot export reentrant torch.utils.checkpoint. The blocks were traced like any other code, "
    "so they save no memory; memory_optimization_level=1 does.",
)


def _unwrapped(function: Any) -> list[Any]:
    """The function, then what each of ORT's replacements calls, down to torch's own."""
    if getattr(function, "__module__", None) != ortmodule.__name__:
        return [function]
    return [function, *_unwrapped(inspect.getclosurevars(function).nonlocals["original_checkpoint"])]


# Each import of ORTModule replaces `checkpoint`, and a model's code keeps whichever function it found.
*ORTS_CHECKPOINTS, TORCHS_CHECKPOINT = _unwrapped(torch.utils.checkpoint.checkpoint)


def install() -> None:
    """Upstream fault: `import onnxruntime.training` leaves its `checkpoint` behind where it fails to load ORTModule.

    The next import then takes that for torch's, and reads from it which arguments are not the block's.
    """
    if len(ORTS_CHECKPOINTS) > 1:
        ORTS_CHECKPOINTS.append(ortmodule._override_gradient_checkpoint(TORCHS_CHECKPOINT))
        vars(torch.utils.checkpoint)["checkpoint"] = ORTS_CHECKPOINTS[-1]
    AROUND_CAPTURE.append(_torchs_checkpoint)


def _torchs_checkpoint() -> AbstractContextManager[None]:
    """Dynamo passes over all of ORT's code, and knows only the real function."""
    _substitute_for_dynamo()
    return replaced(torch.utils.checkpoint, "checkpoint", TORCHS_CHECKPOINT)


@cache
def _substitute_for_dynamo() -> None:
    for function in ORTS_CHECKPOINTS:
        torch.compiler.substitute_in_graph(function)(_checkpoint)


def _checkpoint(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return TORCHS_CHECKPOINT(function, *args, **kwargs)


def trace_through(setup: Setup, block: Callable[..., Any], preserve_rng_state: bool, *args: Any) -> Any:
    """Run a checkpointed block as ordinary code, as a non-reentrant one is anyway."""
    if _TRACED_THROUGH not in setup.mends:
        setup.mends.append(_TRACED_THROUGH)
    return block(*args)


def check_self_contained(block: Callable[..., Any]) -> None:
    """Refuse a block that would see the first batch's tensors for ever, since the graph does not pass them to it."""
    while isinstance(block, partial):
        block = block.func
    for position, cell in enumerate(getattr(block, "__closure__", None) or ()):
        tensors: list[torch.Tensor] = []
        with suppress(ValueError):  # a variable that has no value yet
            take_apart(cell.cell_contents, tensors)
        if not all(isinstance(tensor, torch.nn.Parameter) for tensor in tensors):
            raise InputError(
                f"The checkpointed function {block.__qualname__} reads the tensor "
                f"`{block.__code__.co_freevars[position]}` from the code around it. Pass it as an argument of "
                "checkpoint, or turn allow_autograd_checkpoint off."
            )
