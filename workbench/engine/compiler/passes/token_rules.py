"""Which operators treat each token on its own, and where the tokens lie in their inputs.

A tensor's *token axes* are those that count its tokens, such as the batch and the length, without any of size 1.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import sympy
from torch.fx import Node

from workbench.engine.compiler.graph import Size, argument, form, found_in, name_of, named_arguments, shape

Axes = tuple[int, ...]
Reads = dict[Node, Axes]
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
    **dict.fromkeys(("mean", "sum", "amax", "softmax", "log_softmax", "logsumexp"), (1, None)),
    **dict.fromkeys(("cat", "concat"), (1, 0)),
    **dict.fromkeys(("split", "chunk"), (2, 0)),
    "unbind": (1, 0),
    "repeat_interleave": (2, None),
}


def reads(op: Any, axes: Axes) -> Reads | None:
    """Return None unless each token of the results depends only on the same token of the inputs."""
    rule = _RULES.get(name_of(op))
    return rule(op, axes) if rule and op.args and holds_tensors(op) else None


def holds_tensors(op: Any) -> bool:
    return all(part and part.kind == "tensor" for part in form(op).parts or [form(op)])


def token_axes(value: Node, axes: Sequence[int]) -> Axes:
    return tuple(axis for axis in axes if shape(value)[axis] != 1)


def _elementwise(op: Any, axes: Axes) -> Reads | None:
    rank = len(shape(op))
    found = {}
    for value in op.all_input_nodes:
        sizes = (1,) * (rank - len(shape(value))) + shape(value)
        if len(sizes) > rank:
            return None
        if any(sizes[axis] != 1 for axis in axes):
            found[value] = axes
    return found


def _cast(op: Any, axes: Axes) -> Reads | None:
    """A second tensor only lends its type."""
    return dict.fromkeys([value for value in op.all_input_nodes if shape(value) == shape(op)], axes)


def _on_last_axes(op: Any, axes: Axes) -> Reads | None:
    source, *others = (op.args[1], op.args[0], *op.args[2:]) if name_of(op) == "addmm" else op.args
    count = len(argument(op, "normalized_shape", 1)) if name_of(op).endswith("norm") else 1
    weights = found_in((others, op.kwargs), Node)
    ranks = [len(shape(weight)) for weight in weights]
    is_shared = {"linear": ranks in ([2], [2, 1]), "addmm": ranks == [1, 2], "matmul": ranks == [2]}.get(
        name_of(op), True
    )
    if not is_shared or source in weights or axes[-1] >= len(shape(source)) - count:
        return None
    return {source: axes}


def _embedding(op: Any, axes: Axes) -> Reads | None:
    counts_tokens = named_arguments(op).get("scale_grad_by_freq", True)
    return None if counts_tokens or axes[-1] >= len(shape(op.args[0])) else {op.args[0]: axes}


def _along(op: Any, axes: Axes) -> Reads | None:
    sources = found_in(op.args[0], Node)
    dim = argument(op, "dim", *_ALONG[name_of(op)])
    if (
        sources != op.all_input_nodes
        or dim is None
        or dim == ()
        or found_in((op.args, op.kwargs), Size)
        or "axis" in op.kwargs
    ):
        return None
    rank = len(shape(sources[0]))
    used = {each % rank for each in (dim if isinstance(dim, tuple | list) else [dim])}
    kept = [axis for axis in range(rank) if axis not in used or len(shape(op)) == rank]
    found = tuple(kept[axis] for axis in axes)
    return dict.fromkeys(sources, found) if used.isdisjoint(found) else None


def _gather(op: Any, axes: Axes) -> Reads | None:
    if len(op.args) != 3 or op.kwargs or type(op.args[1]) is not int:
        return None
    source, dim, index = op.args
    is_aligned = all(size == shape(index)[axis] for axis, size in enumerate(shape(source)) if axis in axes)
    return {source: axes, index: axes} if is_aligned and dim % len(shape(source)) not in axes else None


def _reorder(op: Any, axes: Axes) -> Reads | None:
    source, dims = op.args[0], [*op.args[1:], *op.kwargs.values()]
    order = list(range(rank := len(shape(source))))
    if name_of(op) == "permute":
        order = [dim % rank for dim in found_in(dims, int)]
    else:
        first, second = dims
        order[first], order[second] = order[second], order[first]
    return {source: tuple(order[axis] for axis in axes)}


def _reshape(op: Any, axes: Axes) -> Reads | None:
    """Axes that count tokens side by side may be merged or divided, but not mixed with others."""
    source, result = op.args[0], op
    if form(source).dtype != form(result).dtype:
        return None
    runs: list[list[int]] = []
    for axis in axes:
        if runs and runs[-1][-1] < axis and _product(shape(result)[runs[-1][-1] + 1 : axis]) == 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    before = [_product(shape(source)[:axis]) for axis in range(len(shape(source)) + 1)]
    found: list[int] = []
    for run in runs:
        start, end = _product(shape(result)[: run[0]]), _product(shape(result)[: run[-1] + 1])
        if start not in before or end not in before:
            return None
        found += token_axes(source, range(before.index(start), before.index(end)))
    return {source: tuple(found)}


def _product(dimensions: Sequence[Any]) -> Any:
    return sympy.expand(math.prod(dimensions))


def _expand(op: Any, axes: Axes) -> Reads | None:
    source, result = op.args[0], op
    same = len(shape(source)) == len(shape(result)) and all(shape(source)[axis] == shape(result)[axis] for axis in axes)
    return {source: axes} if same else None


def spelled_out(op: Any) -> list[Any] | None:
    """Return the index of a `getitem` with an entry for each axis of the input, and None for each new one."""
    source, index = op.args
    entries = list(index) if isinstance(index, tuple) else [index]
    plain = (type(None), type(Ellipsis), int, slice, Size, Node)
    if not isinstance(source, Node) or any(type(entry) not in plain for entry in entries):
        return None
    rest = [slice(None)] * (len(shape(source)) - sum(entry is not None and entry is not Ellipsis for entry in entries))
    at = next((at for at, entry in enumerate(entries) if entry is Ellipsis), len(entries))
    return [*entries[:at], *rest, *entries[at + 1 :]]


def _getitem(op: Any, axes: Axes) -> Reads | None:
    entries = spelled_out(op)
    if entries is None or found_in(entries, Node):
        return None
    origins, axis = [], 0
    for entry in entries:
        if entry is None or isinstance(entry, slice):
            origins.append(axis)
        axis += entry is not None
    return {op.args[0]: tuple(origins[axis] for axis in axes)}


_RULES: dict[str, Callable[[Any, Axes], Reads | None]] = {
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **dict.fromkeys(CASTS, _cast),
    **dict.fromkeys((*PRODUCTS, "layer_norm", "rms_norm"), _on_last_axes),
    **dict.fromkeys(_ALONG, _along),
    **dict.fromkeys(("transpose", "permute"), _reorder),
    **dict.fromkeys(RESHAPES, _reshape),
    "element": lambda op, axes: {op.args[0]: axes},
    "embedding": _embedding,
    "expand": _expand,
    "gather": _gather,
    "getitem": _getitem,
}
