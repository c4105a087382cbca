"""A captured graph as plain data, and how PyTorch runs one of its operators."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import sympy
import torch
from torch.fx.node import map_aggregate

Values = dict[Any, Any]
"""What one run of a graph has so far: by `Value`, and each dynamic size by its symbol."""


@dataclass(eq=False)
class Value:
    """An input of the graph, or one result of an operator."""

    name: str
    kind: str = "other"
    """`tensor` (one that ORT can take), `float` (a Python number that changes), or `other`."""
    storage: object = field(default_factory=object)
    """Shared by a tensor and its views."""
    shape: tuple[int | sympy.Expr, ...] = ()
    dtype: torch.dtype | None = None
    device: torch.device | None = None
    requires_grad: bool = False
    op: "Op | None" = field(default=None, repr=False)


@dataclass(frozen=True)
class Size:
    """A whole number that follows from the graph's dynamic sizes, so that no operator is needed to get it."""

    formula: sympy.Expr

    @cached_property
    def _symbols(self) -> tuple[sympy.Symbol, ...]:
        return tuple(self.formula.free_symbols)

    def evaluate(self, values: Values) -> int:
        return _evaluate(self.formula, self._symbols, *(values[symbol] for symbol in self._symbols))


@lru_cache(maxsize=4096)
def _evaluate(formula: sympy.Expr, symbols: tuple[sympy.Symbol, ...], *numbers: int) -> int:
    return int(formula.xreplace(dict(zip(symbols, map(sympy.Integer, numbers), strict=True))))


@dataclass(eq=False)
class Op:
    """One call in the graph. Its arguments hold `Value`s, `Size`s and constants."""

    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    grad_enabled: bool
    autocast: tuple[tuple[Any, ...], ...]
    """The arguments of each autocast block around it, outermost first."""
    module: str = ""
    module_type: type = torch.nn.Module
    file: str = ""
    line: int = 0
    results: list[Value] = field(default_factory=list)
    writes: list[Value] = field(default_factory=list)
    """What it changes in place."""
    updates: list[Value] = field(default_factory=list)
    """BatchNorm's running statistics, which ORT can keep up to date."""

    @cached_property
    def inputs(self) -> list[Value]:
        return found_in((self.args, self.kwargs), Value)

    def run(self, values: Values) -> None:
        """Run in PyTorch, as the model would have."""
        args, kwargs = filled((self.args, self.kwargs), values)
        if self.autocast or self.grad_enabled != torch.is_grad_enabled():
            with torch.set_grad_enabled(self.grad_enabled), self.autocasting():
                result = self.function(*args, **kwargs)
        else:
            result = self.function(*args, **kwargs)
        self.store(result, values)

    def store(self, result: Any, values: Values) -> None:
        if self.results:
            is_nested = len(self.results) > 1 or self.results[0].dtype is not None
            values.update(zip(self.results, leaves(result) if is_nested else [result], strict=True))

    @contextmanager
    def autocasting(self) -> Iterator[None]:
        with ExitStack() as stack:
            for settings in self.autocast:
                stack.enter_context(torch.autocast(*settings))
            yield


@dataclass(eq=False)
class Graph:
    """One of Dynamo's graphs."""

    inputs: list[Value]
    symbols: dict[sympy.Symbol, tuple[int, int | None]]
    """Where each dynamic size is read: the input's position, and its dimension unless it is the number itself."""
    constants: Values
    ops: list[Op]
    outputs: Any
    leaves_grad_enabled: bool


def filled(arguments: Any, values: Values) -> Any:
    """Return the arguments with each `Value` and `Size` replaced by what it is in this run."""

    def fill(item: Any) -> Any:
        return values[item] if type(item) is Value else item.evaluate(values) if type(item) is Size else item

    return map_aggregate(arguments, fill)


def found_in(arguments: Any, kind: type | tuple[type, ...]) -> list[Any]:
    """Return the distinct items of one type, however deep in the arguments."""
    found: dict[Any, None] = {}
    map_aggregate(arguments, lambda item: found.setdefault(item) if isinstance(item, kind) else None)
    return list(found)


def leaves(result: Any) -> list[Any]:
    if isinstance(result, tuple | list):
        return [leaf for part in result for leaf in leaves(part)]
    return [] if result is None else [result]
