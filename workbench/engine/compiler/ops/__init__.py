"""The operators that the passes put into a graph, registered with `torch.library` so that any backend can run them."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from workbench.errors import InputError


def operator(function: Callable[..., Any], fake: Callable[..., Any], draws: bool = False) -> Any:
    """Register `workbench::NAME`. Its arguments already have the types that autocast would give them."""

    @wraps(function)
    def run(*args: Any) -> Any:
        with torch._C._DisableAutocast():
            return function(*args)

    tags = (torch.Tag.nondeterministic_seeded,) if draws else ()
    registered = torch.library.custom_op(f"workbench::{function.__name__}", run, mutates_args=(), tags=tags)
    registered.register_fake(fake)
    return getattr(torch.ops.workbench, function.__name__).default


def differentiate(forward: Any, backward: Any, switch: str) -> None:
    """Tie a switch's two operators together. `wanted` lists the positions of the arguments that get a gradient.

    forward(*arguments, wanted) -> result, *saved
    backward(gradient, result, *saved, *arguments, wanted) -> the gradients, by position
    """

    def save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.mark_non_differentiable(*output[1:])
        ctx.set_materialize_grads(False)
        ctx.constants = {at: item for at, item in enumerate((*output, *inputs)) if not isinstance(item, Tensor)}
        ctx.save_for_backward(*(item if isinstance(item, Tensor) else None for item in (*output, *inputs)))

    def run(ctx: Any, gradient: Tensor | None, *_: Any) -> tuple[Any, ...]:
        arguments = [ctx.constants.get(at, tensor) for at, tensor in enumerate(ctx.saved_tensors)]
        wanted = [] if gradient is None else arguments[-1]
        found = backward(gradient, *arguments) if wanted else ()
        return tuple(found[at] if at in wanted else None for at in range(len(ctx.needs_input_grad)))

    def refuse(*_: Any) -> None:
        raise InputError(f"{switch} gives no second derivatives (create_graph=True). Add the switch {switch}=false.")

    torch.library.register_autograd(forward, run, setup_context=save)
    torch.library.register_autograd(backward, refuse)


def wanted_of(*tensors: Tensor | None) -> list[int]:
    return [
        at for at, each in enumerate(tensors) if each is not None and each.requires_grad and torch.is_grad_enabled()
    ]


def blank_gradients(wanted: list[int], *tensors: Any, dtype: torch.dtype | None = None) -> tuple[Tensor, ...]:
    """An operator must return a tensor in each place, so those that are not wanted have one element."""
    first = tensors[0]
    return tuple(
        each.new_empty(each.shape, dtype=dtype) if at in wanted else first.new_empty(1, dtype=dtype)
        for at, each in enumerate(tensors)
    )
