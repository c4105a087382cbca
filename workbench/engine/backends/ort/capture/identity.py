"""What the store of artifacts knows a subgraph by."""

import inspect
from functools import partial
from pathlib import Path
from typing import Any, cast

import torch
from torch.fx.node import map_aggregate

import workbench
from workbench.engine.backends.ort.capture.ops import Value
from workbench.engine.backends.ort.capture.traceable import Layout
from workbench.engine.compiler.artifact import key_of
from workbench.engine.compiler.graph import Size

_PLAIN = (bool, int, float, complex, str, type(None), type(...), Size)
_TORCH_CONSTANTS = (torch.dtype, torch.device, torch.layout, torch.memory_format)
_VERSIONED = tuple(f"{Path(package.__path__[0])}/" for package in (torch, workbench))


class _OpaqueError(Exception):
    """The subgraph calls or holds something that its name does not pin down, such as a user's own operator."""


def digest(layout: Layout, *facts: object) -> str | None:
    """Equal for subgraphs that run the same operators, with the same constants, on tensors of the same form."""
    places = {value: place for place, value in enumerate(layout.values())}
    storages = {value.storage: place for value, place in places.items()}

    def name(item: Any) -> Any:
        if isinstance(item, Value):
            return "value", places[item]
        if type(item) in (*_PLAIN, *_TORCH_CONSTANTS):
            return item
        raise _OpaqueError

    values = [(v.kind, storages[v.storage], v.shape, v.dtype, v.device, v.requires_grad) for v in places]
    ends: Any = (list(layout.weights.items()), layout.passed, layout.part.outputs)
    try:
        ops = [
            (
                (_function(op.function), layout.modules.get(op.module, op.module), op.grad_enabled, op.autocast),
                map_aggregate(cast(Any, (op.args, op.kwargs, op.results)), name),
            )
            for op in layout.part.ops
        ]
        return key_of(values, ops, map_aggregate(ends, name), *facts)
    except _OpaqueError:
        return None


def _function(function: Any) -> object:
    if isinstance(function, partial) and all(type(item) is str for item in function.args) and not function.keywords:
        return _function(function.func), function.args
    if isinstance(function, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        if str(function).startswith(("aten.", "workbench.")):
            return str(function)
    elif inspect.isfunction(function):
        if function.__code__.co_filename.startswith(_VERSIONED):
            return function.__module__, function.__qualname__, function.__name__
    elif inspect.isbuiltin(function) or inspect.ismethoddescriptor(function):
        owner = getattr(function, "__objclass__", function).__module__ or ""
        if owner.partition(".")[0] in ("torch", "_operator", "math", "builtins"):
            return owner, function.__qualname__
    raise _OpaqueError
