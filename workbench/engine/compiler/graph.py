"""The form of `torch.fx` graph that the passes read and write.

It is flat, and each call stands alone: its `Origin` holds the gradient mode, autocast blocks and checkpoint around it,
and its `Form` describes its result. Arithmetic on shapes is gone; a `Size` stands among the arguments instead.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node
from torch.fx.node import map_aggregate

Dimension = Any
"""A whole number, or a sympy formula of the graph's dynamic sizes."""
Sizes = Mapping[sympy.Symbol, int]


@dataclass(frozen=True)
class Form:
    """What is known of a node's result before the graph runs."""

    kind: str = "other"
    """`tensor` (dense, real and not empty), `size` or `float` (numbers that change), `tuple`, `none` or `other`."""
    shape: tuple[Dimension, ...] = ()
    """For a `size`, its formula. A `tuple` has the shape and type of its first part."""
    dtype: torch.dtype | None = None
    device: torch.device | None = None
    requires_grad: bool = False
    storage: object = field(default_factory=object)
    """Shared by a tensor and its views."""
    parts: tuple["Form | None", ...] = ()
    order: tuple[int, ...] = ()
    """Its axes as they lie in memory, outermost first, where that is known."""


@dataclass(frozen=True)
class Origin:
    """Where the model makes a call, and under which modes."""

    grad_enabled: bool
    autocast: tuple[tuple[Any, ...], ...] = ()
    """The arguments of each autocast block around it, outermost first."""
    checkpoint: int | None = None
    """The number of the checkpointed block that it is in."""
    is_reentrant: bool = False
    module: str = ""
    module_type: type = torch.nn.Module
    file: str = ""
    line: int = 0


@dataclass(frozen=True)
class Size:
    """A whole number that follows from the graph's dynamic sizes, so that no operator is needed to get it."""

    formula: sympy.Expr

    @cached_property
    def _symbols(self) -> tuple[sympy.Symbol, ...]:
        return tuple(self.formula.free_symbols)

    def evaluate(self, sizes: Sizes) -> int:
        return _evaluate(self.formula, self._symbols, *(sizes[symbol] for symbol in self._symbols))


@lru_cache(maxsize=4096)
def _evaluate(formula: sympy.Expr, symbols: tuple[sympy.Symbol, ...], *numbers: int) -> int:
    return int(formula.xreplace(dict(zip(symbols, map(sympy.Integer, numbers), strict=True))))


def as_sizes(dimensions: Sequence[Dimension]) -> tuple[int | Size, ...]:
    return tuple(size if isinstance(size, int) else Size(size) for size in dimensions)


def form(node: Node) -> Form:
    return node.meta["form"]


def shape(node: Node) -> tuple[Dimension, ...]:
    return node.meta["form"].shape


def origin(node: Node) -> Origin:
    return node.meta["origin"]


def name_of(node: Node) -> str:
    """The name of the function or method that a node calls; empty for any other node."""
    if node.op == "call_function":
        return getattr(node.target, "__name__", type(node.target).__name__)
    return str(node.target) if node.op == "call_method" else ""


def element(parts: Sequence[Any], index: int) -> Any:
    """One result of an operator that has several. `getitem` is kept for tensors."""
    return parts[index]


def inputs_of(graph: Graph) -> list[Node]:
    return list(graph.find_nodes(op="placeholder"))


def output_of(graph: Graph) -> Node:
    return graph.find_nodes(op="output")[0]


def symbols_of(graph: Graph) -> dict[sympy.Symbol, tuple[int, int | None]]:
    """Where each dynamic size is read: the input's position, and its dimension unless it is the number itself."""
    found: dict[sympy.Symbol, tuple[int, int | None]] = {}
    for position, node in sorted(enumerate(inputs_of(graph)), key=lambda pair: form(pair[1]).kind == "size"):
        for dimension, size in enumerate(shape(node)):
            if getattr(size, "is_Symbol", False):
                found.setdefault(size, (position, None if form(node).kind == "size" else dimension))
    return found


def read_sizes(symbols: Mapping[sympy.Symbol, tuple[int, int | None]], args: Sequence[Any]) -> dict[sympy.Symbol, int]:
    return {symbol: args[at] if axis is None else args[at].shape[axis] for symbol, (at, axis) in symbols.items()}


def copied(graph: Graph) -> Graph:
    copy = Graph()
    copy.output(copy.graph_copy(graph, {})).meta.update(output_of(graph).meta)
    return copy


def argument(call: Any, name: str, position: int, default: Any = None) -> Any:
    return call.kwargs.get(name, call.args[position] if position < len(call.args) else default)


def named_arguments(call: Any) -> Mapping[str, Any]:
    """All arguments by name, if the operator is written in Python; else those that were given by name."""
    if not inspect.isfunction(call.target):
        return call.kwargs
    bound = _signature(call.target).bind(*call.args, **call.kwargs)
    bound.apply_defaults()
    return bound.arguments


_signature: Callable[..., inspect.Signature] = cache(inspect.signature)


def found_in(arguments: Any, kind: type | tuple[type, ...]) -> list[Any]:
    """Return the distinct items of one type, however deep in the arguments."""
    found: dict[Any, None] = {}
    map_aggregate(arguments, lambda item: found.setdefault(item) if isinstance(item, kind) else None)
    return list(found)
