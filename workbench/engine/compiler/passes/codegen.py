"""Makes a module of a flat graph, which PyTorch can run and `torch.compile` can compile."""

import operator
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import torch
import torch.utils.checkpoint
from torch import fx, nn
from torch.fx.node import map_aggregate
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from workbench.engine.compiler.graph import Origin, Size, element, found_in, inputs_of, origin, output_of, symbols_of

MODULE_SPAN, GRAPH_SPAN = "module ", "rewritten graph"


class _Block(nn.Module):
    """Calls that share something of their origin."""

    def __init__(self, body: nn.Module, shared: Any) -> None:
        super().__init__()
        self.body, self.shared = body, shared


class _Checkpointed(_Block):
    def forward(self, *args: Any) -> Any:
        return torch.utils.checkpoint.checkpoint(self.body, *args, use_reentrant=False)


class _InGradMode(_Block):
    def forward(self, *args: Any) -> Any:
        with torch.set_grad_enabled(self.shared):
            return self.body(*args)


class _Autocast(_Block):
    def forward(self, *args: Any, depth: int = 0) -> Any:
        if depth == len(self.shared):
            return self.body(*args)
        with torch.autocast(*self.shared[depth]):
            return self.forward(*args, depth=depth + 1)


class _Span(_Block):
    def forward(self, *args: Any) -> Any:
        with torch.profiler.record_function(MODULE_SPAN + self.shared):
            return self.body(*args)


_Level = tuple[type[_Block], Callable[[Origin], Any]]
"""A kind of block, and what its calls share. Those for which that is None are in no such block."""


def to_module(graph: fx.Graph, grad_enabled: bool, spans: bool = False) -> fx.GraphModule:
    """`grad_enabled` is the mode in which it will be called. With `spans`, a profile shows the model's modules."""
    writer, inputs = _Writer(), inputs_of(graph)
    writer.take(inputs)
    for symbol, (position, dimension) in symbols_of(graph).items():
        source = fx.Proxy(writer.nodes[inputs[position]], writer.tracer)
        writer.symbols[symbol] = source if dimension is None else source.size(dimension)
    writer.write(
        [node for node in graph.nodes if node.op not in ("placeholder", "output")], _levels(grad_enabled, spans)
    )
    if (mode := origin(output_of(graph)).grad_enabled) != grad_enabled:  # It ends inside a `no_grad` block.
        writer.graph.call_function(torch._C._set_grad_enabled, (mode,))
    return writer.finish(output_of(graph).args[0])


def block_of(nodes: Sequence[fx.Node]) -> tuple[nn.Module, list[Any], list[fx.Node]]:
    """Return a module for some neighbouring calls, the nodes and sizes that it takes, and the nodes that it gives."""
    return _body(nodes, _levels(origin(nodes[0]).grad_enabled, False))


def _levels(grad_enabled: bool, spans: bool) -> list[_Level]:
    return [
        (_Checkpointed, lambda at: at.checkpoint),
        (_InGradMode, lambda at: None if at.grad_enabled == grad_enabled else at.grad_enabled),
        (_Autocast, lambda at: at.autocast or None),
        (_Span, lambda at: at.module if spans else None),
    ]


class _Writer:
    def __init__(self) -> None:
        self.graph, self.root = fx.Graph(), nn.Module()
        self.tracer = fx.proxy.GraphAppendingTracer(self.graph)
        self.nodes: dict[Any, Any] = {}
        """What stands here for each node and size of the flat graph."""
        self.symbols: dict[Any, Any] = {}

    def take(self, items: Sequence[Any]) -> None:
        self.nodes |= {item: self.graph.placeholder(f"input{index}") for index, item in enumerate(items)}

    def fill(self, item: Any) -> Any:
        if type(item) is Size and item not in self.nodes:
            self.nodes[item] = sympy_interp(PythonReferenceAnalysis, self.symbols, item.formula).node
        return self.nodes[item] if type(item) in (fx.Node, Size) else item

    def write(self, nodes: Sequence[fx.Node], levels: Sequence[_Level]) -> None:
        if not levels:
            for node in nodes:
                self._copy(node)
            return
        (kind, shared_by), *deeper = levels
        for shared, run in groupby(nodes, lambda node: shared_by(origin(node))):
            if shared is None:
                self.write(list(run), deeper)
            else:
                self._outline(list(run), deeper, kind, shared)

    def finish(self, results: Any) -> fx.GraphModule:
        self.graph.output(map_aggregate(results, self.fill))
        return fx.GraphModule(self.root, self.graph)

    def _copy(self, node: fx.Node) -> None:
        args, kwargs = map_aggregate((node.args, node.kwargs), self.fill)
        kind, target = node.op, node.target
        if kind == "get_attr" or isinstance(target, nn.Module):
            kind, held = ("get_attr", node.meta["constant"]) if kind == "get_attr" else ("call_module", target)
            setattr(self.root, target := f"held_{node.name}", held)
        elif target is element:
            target = operator.getitem
        self.nodes[node] = self.graph.create_node(kind, target, tuple(args), dict(kwargs), node.name)

    def _outline(self, nodes: list[fx.Node], levels: Sequence[_Level], kind: type[_Block], shared: Any) -> None:
        body, taken, given = _body(nodes, levels)
        self.root.add_module(name := f"block_{nodes[0].name}", kind(body, shared))
        results: Any = fx.Proxy(self.graph.create_node("call_module", name, tuple(map(self.fill, taken))), self.tracer)
        self.nodes |= {node: results[index].node for index, node in enumerate(given)}


def _body(nodes: Sequence[fx.Node], levels: Sequence[_Level]) -> tuple[nn.Module, list[Any], list[fx.Node]]:
    inside, body = set(nodes), _Writer()
    read = found_in([(node.args, node.kwargs) for node in nodes], (fx.Node, Size))
    taken = [item for item in read if item not in inside]
    given = [node for node in nodes if not inside.issuperset(node.users)]
    body.take(taken)
    body.write(nodes, levels)
    return body.finish(tuple(given)), taken, given
