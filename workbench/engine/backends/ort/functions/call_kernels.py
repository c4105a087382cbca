"""The kernels that run a call forward and backward.

Forward's first output is a handle. The call's autograd graph hangs on the handle's memory, so it goes when ORT frees
that: after backward, or with a step whose backward never comes.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from onnxruntime.training.ortmodule._inference_manager import InferenceManager
from onnxruntime.training.ortmodule._training_manager import TrainingManager

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.functions.calls import calls_of
from workbench.engine.backends.ort.kernels.aten import kernel

_running: ContextVar[Setup] = ContextVar("workbench_running")
_tickets = itertools.count()


class _Handle(np.ndarray):
    root: torch.Tensor
    devices: list[torch.device]
    sent: list[torch.Tensor | None]
    received: dict[int, torch.Tensor | None]
    blanks: dict[int, tuple[torch.Size, torch.dtype, torch.device]]


_handles: WeakValueDictionary[int, _Handle] = WeakValueDictionary()


class _Entry(torch.autograd.Function):
    """Gives a call its own copy of an input, and catches the gradient. A leaf would keep that copy alive."""

    @staticmethod
    def forward(ctx: Any, anchor: torch.Tensor, tensor: torch.Tensor, received: dict[int, Any], index: int) -> Any:
        ctx.received, ctx.index = received, index
        ctx.set_materialize_grads(False)
        return tensor.clone()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor | None) -> Any:
        ctx.received[ctx.index] = gradient
        return None, None, None, None


class _Exit(torch.autograd.Function):
    """Joins a call's outputs into one root for backward, without keeping them alive."""

    @staticmethod
    def forward(ctx: Any, sent: list[torch.Tensor | None], *outputs: torch.Tensor) -> Any:
        ctx.sent = sent
        return torch.zeros(())

    @staticmethod
    def backward(ctx: Any, _: torch.Tensor) -> Any:
        return None, *ctx.sent


def install() -> None:
    """Let the kernels find the calls of the graph that is running."""
    for manager in (TrainingManager, InferenceManager):
        manager.forward = _as_running(manager.forward)


def _as_running(forward: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(forward)
    def run(manager: Any, /, *args: Any, **kwargs: Any) -> Any:
        with running(getattr(manager, "setup", None)):  # type: ignore[arg-type]
            return forward(manager, *args, **kwargs)

    return run


@contextmanager
def running(setup: Setup) -> Iterator[None]:
    """Within a block, the graph of `setup` may run forward."""
    token = _running.set(setup)
    try:
        yield
    finally:
        _running.reset(token)


@partial(kernel, host_results=(0,))  # ORT would copy a handle on the GPU to the host, and free the original
def python_call(number: int, differentiate: list[int], shared: list[int], lend: bool, *tensors: torch.Tensor) -> Any:
    """Run a call. Changes to the `shared` inputs, which are the graph's own, are written back.

    The call gets copies, since it may keep or change them. ORT gets copies too, since it may overwrite a result that
    the call has saved, unless the graph makes it safe to `lend` them.
    """
    setup = _running.get()
    call = calls_of(setup)[number]
    devices = call.input_devices or [None] * len(tensors)
    tensors = tuple(map(torch.Tensor.to, tensors, devices, call.input_types))
    handle = np.array([next(_tickets)], dtype=np.int64).view(_Handle)
    handle.sent, handle.received = [], {}
    handle.blanks = {
        index: (tensors[index].shape, tensors[index].dtype, tensors[index].device) for index in differentiate
    }
    with torch.inference_mode(False), torch.set_grad_enabled(setup.training):
        anchor = torch.zeros((), requires_grad=True)
        inputs = [
            _Entry.apply(anchor, tensor, handle.received, index) if index in differentiate else tensor.clone()
            for index, tensor in enumerate(tensors)
        ]
        outputs = call.function(*inputs)
        _check_ranks(call.name, outputs, call.output_shapes)
        outputs = [output.to(dtype) for output, dtype in zip(outputs, call.output_types, strict=True)]
        handle.devices = [output.device for output in outputs]
        handle.root = _Exit.apply(handle.sent, *outputs)
    for index in shared:
        if inputs[index]._version:
            tensors[index].copy_(inputs[index].detach())
    _handles[int(handle[0])] = handle
    return torch.from_numpy(handle), *(output if lend else _copy(output) for output in outputs)


@kernel
def python_call_backward(
    ticket: list[int], retain: bool, lent: torch.Tensor | None, *gradients: torch.Tensor | None
) -> Any:
    """Return the gradient of each input that `python_call` was told to differentiate. `lent` is not read."""
    handle = _handles[ticket[0]]
    handle.sent[:] = [
        None if gradient is None else gradient.to(device, copy=True)
        for gradient, device in zip(gradients, handle.devices, strict=True)
    ]
    if handle.root.requires_grad:
        handle.root.backward(retain_graph=bool(retain))
    handle.sent.clear()
    results = []
    for index, (shape, dtype, device) in handle.blanks.items():
        gradient = handle.received.pop(index, None)  # ORT needs a tensor, so a Function's `None` becomes zeros.
        results.append(torch.zeros(shape, dtype=dtype, device=device) if gradient is None else _copy(gradient))
    return tuple(results)


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)


def _check_ranks(name: str, outputs: Sequence[torch.Tensor], shapes: Sequence[tuple[int, ...]]) -> None:
    now, traced = [output.dim() for output in outputs], [len(shape) for shape in shapes]
    if now != traced:
        raise RuntimeError(
            f"{name} returned tensors of ranks {now}, but of ranks {traced} for the first batch. Under ORT their "
            "number and ranks cannot change."
        )
