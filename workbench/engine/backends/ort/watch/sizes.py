"""Tells whether a graph fits a batch of new shapes, where forward turned a size into a Python value."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from workbench.engine.backends.ort import hooks
from workbench.engine.backends.ort.context import FrozenSize, Setup, setting_up


class Sizes:
    """What one graph froze, and the shapes for which that is known to hold or not. A shape here is all of a batch's."""

    def __init__(self, frozen: list[FrozenSize], shape: tuple[int, ...]) -> None:
        self._frozen = frozen
        self._lines = {size[:2] for size in frozen}
        self._low = self._high = shape
        self._tried: dict[tuple[int, ...], FrozenSize | None] = {}

    def misfit(self, shape: tuple[int, ...], trace: Callable[[], list[FrozenSize]]) -> FrozenSize | None:
        """Return a frozen value that is wrong for this shape. Calls `trace` only if that is not known yet."""
        if all(low <= size <= high for low, size, high in zip(self._low, shape, self._high, strict=True)):
            return None
        if shape not in self._tried:
            now = [size for size in trace() if size[:2] in self._lines]
            if now == self._frozen:  # Sizes grow with the batch's, so these stay the same for any shape in between.
                self._low, self._high = tuple(map(min, self._low, shape)), tuple(map(max, self._high, shape))
            pairs = zip(self._frozen, [*now, *[()] * len(self._frozen)], strict=False)
            self._tried[shape] = next((old for old, new in pairs if old[:3] != new[:3]), None)
        return self._tried[shape]


def trace_sizes(traced: Setup, args: Any, kwargs: Any) -> list[FrozenSize]:
    """Return the sizes that an export of this call would freeze. It takes about as long as a forward pass."""
    setup = Setup(traced.module, traced.switches, traced.training)
    leaves, structure = tree_flatten((args, kwargs))
    tensors = [leaf.detach().clone() for leaf in leaves if isinstance(leaf, torch.Tensor)]

    class Call(torch.nn.Module):
        def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
            remaining = iter(inputs)
            filled = [next(remaining) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
            args, kwargs = tree_unflatten(filled, structure)
            setup.module(*args, **kwargs)
            return torch.zeros(())

    call = Call()
    call.add_module("module", setup.module)  # so that the tracer takes its weights for inputs
    with setting_up(setup), torch.no_grad(), ExitStack() as stack:
        for step in (*hooks.AROUND_EXPORT, *hooks.AROUND_TRACE):
            stack.enter_context(step(setup))
        torch.jit._get_trace_graph(call, tuple(tensors), strict=False)
    return setup.frozen_sizes
