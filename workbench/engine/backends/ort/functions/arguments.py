"""Takes the tensors out of nested arguments, and puts others in their places."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

Rebuild = Callable[[Iterator[Any]], Any]

_ARITHMETIC = {f"aten::{name}" for name in ("add", "sub", "rsub", "mul", "div", "floor_divide", "neg", "pow")}


def take_apart(value: Any, tensors: list[torch.Tensor]) -> Rebuild:
    """Append the tensors in `value` to `tensors`. Return a function that rebuilds it from an iterator of others."""
    if isinstance(value, torch.Tensor):
        tensors.append(value)
        return next
    count = len(tensors)
    if isinstance(value, partial):  # transformers passes a checkpointed layer's masks this way
        function, bound = value.func, take_apart((value.args, value.keywords), tensors)
        if len(tensors) > count:
            return lambda source: _bind(function, *bound(source))
    elif type(value) is dict:
        entries = {key: take_apart(item, tensors) for key, item in value.items()}
        if len(tensors) > count:
            return lambda source: {key: rebuild(source) for key, rebuild in entries.items()}
    elif isinstance(value, tuple) or type(value) is list:
        make, items = getattr(type(value), "_make", type(value)), [take_apart(item, tensors) for item in value]
        if len(tensors) > count:
            return lambda source: make([rebuild(source) for rebuild in items])
    return lambda source: value


def is_size(value: torch.Value) -> bool:
    """Whether a traced tensor is a Python number outside a trace, as `x.shape[0]` and `2 * x.shape[1]` are."""
    node = value.node()
    if node.kind() not in _ARITHMETIC:
        return node.kind() == "prim::NumToTensor"
    operands = [item for item in node.inputs() if not _is_scalar_constant(item)]
    return bool(operands) and all(map(is_size, operands))


def _is_scalar_constant(value: torch.Value) -> bool:
    kind: Any = value.type()
    return value.node().kind() == "prim::Constant" and not (isinstance(kind, torch.TensorType) and kind.dim())


def _bind(function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Callable[..., Any]:
    return partial(function, *args, **keywords)
