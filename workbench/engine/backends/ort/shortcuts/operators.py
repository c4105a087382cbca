"""Which operators treat each token on its own, and where the tokens lie in their inputs.

A tensor's *token axes* are those that count its tokens, such as the batch and the length, without any of size 1.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import sympy

from workbench.engine.backends.ort.capture import rules
from workbench.engine.backends.ort.capture.ops import Op, Size, Value, found_in

Axes = tuple[int, ...]
Reads = dict[Value, Axes]
"""The token axes of the inputs that have any. They are counted in the result where an input is broadcast to it."""

ELEMENTWISE = {
    *("add", "sub", "rsub", "mul", "truediv", "div", "pow", "neg", "abs", "square", "sqrt", "rsqrt", "exp", "erf"),
    *("tanh", "sigmoid", "relu", "relu6", "gelu", "silu", "mish", "elu", "leaky_relu", "softplus", "hardswish"),
    *("clamp", "clip", "where", "masked_fill", "dropout", "detach"),
}
CASTS = {"to", "float", "half", "bfloat16", "type", "type_as", "contiguous", "clone"}
RESHAPES = {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze"}
PRODUCTS = {"linear", "addmm", "matmul"}
# The position of `dim`, and its default.
_ALONG = {
    **dict.fromkeys(("mean", "sum", "amax", "softmax", "log_softmax"), (1, None)),
    **dict.fromkeys(("cat", "concat"), (1, 0)),
    **dict.fromkeys(("split", "chunk"), (2, 0)),
    "unbind": (1, 0),
    "repeat_interleave": (2, None),
}


def reads(op: Op, axes: Axes) -> Reads | None:
    """Return None unless each token of the results depends only on the same token of the inputs."""
    rule = _RULES.get(op.name)
    return rule(op, axes) if rule and op.args and all(value.kind == "tensor" for value in op.results) else None


def token_axes(value: Value, axes: Sequence[int]) -> Axes:
    return tuple(axis for axis in axes if value.shape[axis] != 1)


def sizes(dimensions: Sequence[Any]) -> tuple[int | Size, ...]:
    return tuple(size if isinstance(size, int) else Size(size) for size in dimensions)


def _elementwise(op: Op, axes: Axes) -> Reads | None:
    rank = len(op.results[0].shape)
    found = {}
    for value in op.inputs:
        shape = (1,) * (rank - len(value.shape)) + value.shape
        if len(shape) > rank:
            return None
        if any(shape[axis] != 1 for axis in axes):
            found[value] = axes
    return found


def _cast(op: Op, axes: Axes) -> Reads | None:
    """A second tensor only lends its type."""
    return dict.fromkeys([value for value in op.inputs if value.shape == op.results[0].shape], axes)


def _on_last_axes(op: Op, axes: Axes) -> Reads | None:
    source, *others = (op.args[1], op.args[0], *op.args[2:]) if op.name == "addmm" else op.args
    count = len(rules.argument(op, "normalized_shape", 1)) if op.name.endswith("norm") else 1
    weights = found_in((others, op.kwargs), Value)
    ranks = [len(weight.shape) for weight in weights]
    is_shared = {"linear": ranks in ([2], [2, 1]), "addmm": ranks == [1, 2], "matmul": ranks == [2]}.get(op.name, True)
    if not is_shared or source in weights or axes[-1] >= len(source.shape) - count:
        return None
    return {source: axes}


def _embedding(op: Op, axes: Axes) -> Reads | None:
    counts_tokens = rules.named_arguments(op).get("scale_grad_by_freq", True)
    return None if counts_tokens or axes[-1] >= len(op.args[0].shape) else {op.args[0]: axes}


def _along(op: Op, axes: Axes) -> Reads | None:
    sources = found_in(op.args[0], Value)
    dim = rules.argument(op, "dim", *_ALONG[op.name])
    if sources != op.inputs or dim is None or dim == () or found_in((op.args, op.kwargs), Size) or "axis" in op.kwargs:
        return None
    rank = len(sources[0].shape)
    used = {each % rank for each in (dim if isinstance(dim, tuple | list) else [dim])}
    kept = [axis for axis in range(rank) if axis not in used or len(op.results[0].shape) == rank]
    found = tuple(kept[axis] for axis in axes)
    return dict.fromkeys(sources, found) if used.isdisjoint(found) else None


def _reorder(op: Op, axes: Axes) -> Reads | None:
    source, *dims = (*op.args, *op.kwargs.values())
    order = list(range(rank := len(source.shape)))
    if op.name == "permute":
        order = [dim % rank for dim in found_in(dims, int)]
    else:
        first, second = dims
        order[first], order[second] = order[second], order[first]
    return {source: tuple(order[axis] for axis in axes)}


def _reshape(op: Op, axes: Axes) -> Reads | None:
    """Axes that count tokens side by side may be merged or divided, but not mixed with others."""
    source, result = op.args[0], op.results[0]
    if source.dtype != result.dtype:
        return None
    runs: list[list[int]] = []
    for axis in axes:
        if runs and runs[-1][-1] < axis and _product(result.shape[runs[-1][-1] + 1 : axis]) == 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    before = [_product(source.shape[:axis]) for axis in range(len(source.shape) + 1)]
    found: list[int] = []
    for run in runs:
        start, end = _product(result.shape[: run[0]]), _product(result.shape[: run[-1] + 1])
        if start not in before or end not in before:
            return None
        found += token_axes(source, range(before.index(start), before.index(end)))
    return {source: tuple(found)}


def _product(dimensions: Sequence[Any]) -> Any:
    return sympy.expand(math.prod(dimensions))


def _expand(op: Op, axes: Axes) -> Reads | None:
    source, result = op.args[0], op.results[0]
    same = len(source.shape) == len(result.shape) and all(source.shape[axis] == result.shape[axis] for axis in axes)
    return {source: axes} if same else None


def spelled_out(op: Op) -> list[Any] | None:
    """Return the index of a `getitem` with an entry for each axis of the input, and None for each new one."""
    source, index = op.args
    entries = list(index) if isinstance(index, tuple) else [index]
    plain = (type(None), type(Ellipsis), int, slice, Size, Value)
    if not isinstance(source, Value) or any(type(entry) not in plain for entry in entries):
        return None
    rest = [slice(None)] * (len(source.shape) - sum(entry is not None and entry is not Ellipsis for entry in entries))
    at = next((at for at, entry in enumerate(entries) if entry is Ellipsis), len(entries))
    return [*entries[:at], *rest, *entries[at + 1 :]]


def _getitem(op: Op, axes: Axes) -> Reads | None:
    entries = spelled_out(op)
    if entries is None or found_in(entries, Value):
        return None
    origins, axis = [], 0
    for entry in entries:
        if entry is None or isinstance(entry, slice):
            origins.append(axis)
        axis += entry is not None
    return {op.args[0]: tuple(origins[axis] for axis in axes)}


_RULES: dict[str, Callable[[Op, Axes], Reads | None]] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **dict.fromkeys(CASTS, _cast),
    **dict.fromkeys((*PRODUCTS, "layer_norm", "rms_norm"), _on_last_axes),
    **dict.fromkeys(_ALONG, _along),
    **dict.fromkeys(("transpose", "permute"), _reorder),
    **dict.fromkeys(RESHAPES, _reshape),
    "embedding": _embedding,
    "expand": _expand,
    "getitem": _getitem,
}
