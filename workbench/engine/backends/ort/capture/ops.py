"""A graph of the compiler's as the partitioner sees it, and how PyTorch runs one of its operators."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import groupby
from typing import Any

import sympy
import torch
from torch import fx
from torch.fx.node import map_aggregate

from workbench.engine.compiler import effects
from workbench.engine.compiler.graph import (
    Form,
    Size,
    element,
    form,
    found_in,
    inputs_of,
    name_of,
    origin,
    output_of,
    symbols_of,
)
from workbench.engine.compiler.passes.codegen import block_of

CHECKPOINT = "checkpoint"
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


@dataclass(eq=False)
class Op:
    """One call in the graph. Its arguments hold `Value`s, `Size`s and constants."""

    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    node: fx.Node | None
    """None for a checkpointed block that PyTorch runs."""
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

    @property
    def target(self) -> Callable[..., Any]:
        """As on a node, so that its arguments can be read alike."""
        return self.function

    @property
    def checkpoint(self) -> int | None:
        """The number of the checkpointed block that it is in."""
        return origin(self.node).checkpoint if self.node else None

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


def read(graph: fx.Graph, keep_checkpoints: bool) -> Graph:
    """With `keep_checkpoints`, a reentrant checkpoint becomes one operator, which PyTorch runs and recomputes."""
    meaning: dict[fx.Node, Any] = {}
    ops: list[Op] = []
    constants: Values = {}

    def values(arguments: Any) -> Any:
        return fx.map_arg(arguments, meaning.__getitem__)

    def kept_block(node: fx.Node) -> int | None:
        return origin(node).checkpoint if keep_checkpoints and origin(node).is_reentrant else None

    for block, run in groupby(graph.nodes, kept_block):
        nodes = list(run)
        if block is not None:
            module, taken, given = block_of(nodes)
            ops.append(op := _op(nodes[0], CHECKPOINT, module, tuple(values(taken)), {}))
            op.node, op.autocast = None, ()
            meaning |= {node: _value(node.name, form(node), op) for node in given}
            continue
        for node in nodes:
            if node.target is element:
                meaning[node] = element(*values(node.args))
            elif node.op.startswith("call"):
                function: Any = partial(_call_method, node.target) if node.op == "call_method" else node.target
                ops.append(op := _op(node, name_of(node), function, values(node.args), dict(values(node.kwargs))))
                op.writes, op.updates = list(values(effects.written_by(node))), list(values(effects.updated_by(node)))
                meaning[node] = _value(node.name, form(node), op)
            elif node.op != "output":
                meaning[node] = _value(str(node.target), form(node))
                constants |= {meaning[node]: node.meta["constant"]} if node.op == "get_attr" else {}
    end = output_of(graph)
    inputs = list(values(inputs_of(graph)))
    return Graph(inputs, symbols_of(graph), constants, ops, values(end.args[0]), origin(end).grad_enabled)


def _call_method(name: str, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(owner, name)(*args, **kwargs)


def _op(node: fx.Node, name: str, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Op:
    at = origin(node)
    return Op(
        name, function, args, kwargs, node, at.grad_enabled, at.autocast, at.module, at.module_type, at.file, at.line
    )


def _value(name: str, known: Form | None, op: Op | None = None) -> Any:
    if known is None or known.kind == "none":
        return None
    if known.kind == "tuple":
        return tuple(_value(name, part, op) for part in known.parts)
    kind, shape = ("other", ()) if known.kind == "size" else (known.kind, known.shape)
    value = Value(name, kind, known.storage, shape, known.dtype, known.device, known.requires_grad, op)
    if op:
        op.results.append(value)
    return value


def filled(arguments: Any, values: Values) -> Any:
    """Return the arguments with each `Value` and `Size` replaced by what it is in this run."""

    def fill(item: Any) -> Any:
        return values[item] if type(item) is Value else item.evaluate(values) if type(item) is Size else item

    return map_aggregate(arguments, fill)


def leaves(result: Any) -> list[Any]:
    if isinstance(result, tuple | list):
        return [leaf for part in result for leaf in leaves(part)]
    return [] if result is None else [result]
