"""Upstream fault: the export fails on reentrant `torch.utils.checkpoint`, unless a switch lets PyTorch run it."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch
import torch.utils.checkpoint
from onnxruntime.training.ortmodule import original_torch_checkpoint

from workbench.engine.bridge.context import Setup
from workbench.engine.bridge.functions.arguments import take_apart
from workbench.errors import InputError
from workbench.experiment.observations import Mend

_TRACED_THROUGH = Mend(
    name="reentrant_checkpoint",
    text="Stock ORTModule cannot export reentrant torch.utils.checkpoint. The blocks were traced like any other code, "
    "so they save no memory; memory_optimization_level=1 does.",
)


def install() -> None:
    """Upstream fault: ORT's import replaces `checkpoint` with a function that Dynamo cannot capture.

    Code that imports the name afterwards keeps whatever it finds, so it gets one that gives Dynamo the real function.
    """
    orts = torch.utils.checkpoint.checkpoint

    def checkpoint(*args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return original_torch_checkpoint(*args, **kwargs)
        return orts(*args, **kwargs)

    vars(torch.utils.checkpoint)["checkpoint"] = checkpoint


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
