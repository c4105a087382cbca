"""Rewrites a graph by its `Plan`, so that each operator runs on the tokens that are needed.

    logits = linear(x, w)                      rows = x.reshape(-1, width).index_select(0, positions)
    loss = cross_entropy(logits.view(-1, v),   ->    loss = linear_cross_entropy(rows, w, None, kept_labels) / count
                         labels.view(-1))

`positions` is a new input. A packed tensor keeps its rank, so that most operators take it as they would the whole one:
the last of its token axes holds the tokens that are kept, and the others have size 1.
"""

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node
from torch.nn import functional

from workbench.engine.compiler.graph import (
    Dimension,
    Form,
    argument,
    as_sizes,
    form,
    inputs_of,
    name_of,
    named_arguments,
    origin,
    shape,
)
from workbench.engine.compiler.ops.attention import packed_attention
from workbench.engine.compiler.ops.linear_cross_entropy import linear_cross_entropy
from workbench.engine.compiler.passes import needs, token_rules
from workbench.engine.compiler.passes.flatten import without_idle
from workbench.engine.compiler.passes.needs import Need, Plan
from workbench.engine.compiler.passes.token_rules import Axes
from workbench.engine.compiler.passes.token_sets import Every, Indexed, Input, Rows

Shape = Sequence[Dimension]


def skip_unused_tokens(plan: Plan) -> Graph:
    """The new graph takes the old one's inputs, and then others, each with its `Input` as `meta["input"]`."""
    rewriter = _Rewriter(plan)
    in_heads = {node for head in plan.heads.values() for node in head.nodes}
    for node in plan.graph.nodes:
        if node not in in_heads:
            rewriter.add(node)
    graph = without_idle(rewriter.graph)
    for node in inputs_of(graph):
        if "input" in node.meta and not node.users:
            graph.erase_node(node)
    return graph


class _Rewriter:
    def __init__(self, plan: Plan) -> None:
        self.graph, self._plan = Graph(), plan
        self._made: dict[Node, Node] = {}
        """What stands for each old node. It is packed if that is among the plan's results."""
        self._derived: dict[Any, Node] = {}
        self._inputs: dict[Input, Node] = {}
        self._counts: dict[Rows, sympy.Symbol] = {}
        self._device = next(form(node).device for node in (*plan.reads, *plan.fused))
        self._last_input: Any = None
        self._current: Any = None

    def add(self, node: Node) -> None:
        plan, self._current = self._plan, node
        if node in plan.fused:
            made = self._attend(node)
            made = made if node in plan.results else self._laid_out(made, form(node).order)
        elif node.target is functional.cross_entropy and node in plan.reads:
            made = self._loss(node)
        elif node in plan.reads:
            made = self._on_packed(node)
        else:
            made = self.graph.node_copy(node, self._whole)
        self._made[node] = made
        self._last_input = made if node.op == "placeholder" else self._last_input

    def _on_packed(self, node: Any) -> Node:
        reads, need, name = self._plan.reads[node], self._plan.results[node], name_of(node)
        packed = {value: self._some(value, own, needs.as_read(value, node, own.axes)) for value, own in reads.items()}
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), lambda value: packed.get(value) or self._whole(value))
        sizes = self._packed_shape(shape(node), need)
        if name in token_rules.RESHAPES:
            return self._reshaped(args[0], sizes)
        if name == "expand":
            args, kwargs = (args[0], [-1 if axis in need.axes else size for axis, size in enumerate(sizes)]), {}
        elif name == "getitem":
            index, axis = [], 0
            for entry in token_rules.spelled_out(node) or ():
                index.append(slice(None) if entry is not None and axis in reads[node.args[0]].axes else entry)
                axis += entry is not None
            args = args[0], tuple(index)
        made = self.graph.create_node(node.op, node.target, tuple(args), dict(kwargs), node.name)
        is_view = any(form(node).storage == form(value).storage for value in reads)
        own: dict[str, Any] = {"storage": form(made.all_input_nodes[0]).storage if is_view else object()}
        parts = tuple(
            replace(part, shape=self._packed_shape(part.shape, need), **own) for part in form(node).parts if part
        )
        made.meta.update(origin=origin(node), form=replace(form(node), shape=sizes, parts=parts, **own))
        return made

    def _loss(self, node: Node) -> Node:
        call, reads = named_arguments(node), self._plan.reads[node]
        need, reduction, ignored = reads[call["target"]], call["reduction"], call["ignore_index"]
        labels, classes = self._tokens(call["target"], need), call["weight"] and self._whole(call["weight"])
        sizes = shape(labels) if reduction == "none" else ()
        if head := self._plan.heads.get(node):
            layer: Any = head.nodes[0]
            x, weight, bias = layer.args[0], layer.args[1], argument(layer, "bias", 2)
            x = self._reshaped(self._tokens(x, self._plan.reads[layer][x]), (*shape(labels), shape(x)[-1]))
            tensors = [
                each and self._as(each, form(layer).dtype)
                for each in (x, self._whole(weight), bias and self._whole(bias))
            ]
            settings = ignored, float(call["label_smoothing"]), head.scale, head.cap, reduction != "none"
            loss = self._call(linear_cross_entropy, sizes, *tensors, labels, classes, *settings, dtype=torch.float32)
            if reduction == "mean":
                loss = self._call(operator.truediv, (), loss, self._count(labels, ignored, classes))
            loss = self._as(loss, form(node).dtype)
        else:
            logits = self._tokens(call["input"], reads[call["input"]])
            logits = self._reshaped(logits, (*shape(labels), shape(call["input"])[1]))
            arguments = logits, labels, classes, None, ignored, None, reduction, call["label_smoothing"]
            loss = self._call(functional.cross_entropy, sizes, *arguments, dtype=form(node).dtype)
        if reduction != "none":
            return loss
        grid = shape(node)
        spread = self._reshaped(self._select(loss, self._input("ranks", need.rows, (math.prod(grid),))), grid)
        is_left_out = self._call("eq", grid, self._input("flags", need.rows, grid), 0, dtype=torch.bool)
        return self._call("masked_fill", grid, spread, is_left_out, 0)

    def _count(self, labels: Node, ignored: int, classes: Node | None) -> Node:
        """What a mean divides by."""
        counted = self._call("ne", shape(labels), labels, ignored, dtype=torch.bool)
        weights = self._as(counted, torch.float32)
        if classes:
            known = self._call(
                operator.mul, shape(labels), self._as(labels, torch.int64), self._as(counted, torch.int64)
            )
            weights = self._call(operator.mul, shape(labels), weights, self._select(classes, known))
        return self._call("sum", (), weights)

    def _attend(self, node: Node) -> Node:
        call, reads, result = needs.attention(node), self._plan.reads.get(node, {}), form(node)
        assert call is not None
        _, heads, _, width = result.shape
        tensors, sets, flags = [], [], []
        for value in (call.query, call.key, call.value):
            grid, groups = shape(value)[::2], shape(value)[1]
            need = reads.get(value)
            tensor = self._some(value, need, shape(value)) if need else self._whole(value)
            tensor = self._by_token(self._as(tensor, result.dtype), (0, 2))
            if groups != heads:
                count = shape(tensor)[0]
                tensor = self._reshaped(tensor, (count, groups, 1, width))
                repeated = count, groups, heads // groups, width
                tensor = self._call("expand", repeated, tensor, (-1, *repeated[1:]), is_view=True)
                tensor = self._reshaped(tensor, (count, heads, width))
            tensors.append(tensor)
            sets.append(need.rows if need else frozenset({Every(as_sizes(grid), result.device)}))
            flags.append(self._input("flags", sets[-1], grid))
        mask = call.attn_mask and self._whole(call.attn_mask)
        if mask and form(mask).dtype != torch.bool:
            mask = self._as(mask, result.dtype)
        keys = call.keys_of(sets[0])
        is_shared = not mask or (form(mask).dtype == torch.bool and shape(mask)[-3:-2] in ((), (1,)))
        pattern = self._input("pattern", sets[1], keys if is_shared and self._plan.can_find(keys) else None)
        scale = width**-0.5 if call.scale is None else float(call.scale)
        settings = call.is_causal, scale, float(call.dropout_p), len(self._made)
        found = self._call(packed_attention, shape(tensors[0]), *tensors, mask, *flags[:2], pattern, *settings)
        return self._in_place_of(
            found, self._packed_shape(result.shape, reads[call.query]) if reads else result.shape, (0, 2)
        )

    def _whole(self, value: Node) -> Node:
        """The tokens that were left out get the values of others. Nothing depends on them."""
        if (need := self._plan.results.get(value)) is None:
            return self._made[value]
        if (key := (value, self._modes())) not in self._derived:
            tokens = self._select(self._by_token(self._made[value], need.axes), self._ranks(need, shape(value)))
            self._derived[key] = self._laid_out(self._in_place_of(tokens, shape(value), need.axes), form(value).order)
        return self._derived[key]

    def _laid_out(self, tensor: Node, order: tuple[int, ...]) -> Node:
        """In the order in memory that the model's own tensor has, since a later `view` may count on that."""
        tensor = self._permuted(tensor, order)
        tensor = self._call("contiguous", shape(tensor), tensor, is_view=True)
        return self._permuted(tensor, [order.index(axis) for axis in range(len(order))])

    def _some(self, value: Node, need: Need, sizes: Shape) -> Node:
        """`sizes` is the value's own shape, or the one that it is broadcast to."""
        made, is_own = self._plan.results.get(value), sizes == shape(value)
        if made == need and is_own:
            return self._made[value]
        if (key := (value, need, tuple(sizes), self._modes())) not in self._derived:
            positions = self._input("positions", need.rows)
            if made and is_own:
                tensor, positions = self._made[value], self._select(self._ranks(made, sizes), positions)
            else:
                tensor = self._whole(value)
                tensor = tensor if is_own else self._call("expand", sizes, tensor, as_sizes(sizes), is_view=True)
            tokens = self._select(self._by_token(tensor, need.axes), positions)
            self._derived[key] = self._in_place_of(tokens, self._packed_shape(sizes, need), need.axes)
        return self._derived[key]

    def _modes(self) -> object:
        """A tensor that was gathered without a gradient, or inside a checkpoint, serves no other part of the graph."""
        return origin(self._current).grad_enabled, origin(self._current).checkpoint

    def _tokens(self, value: Node, need: Need) -> Node:
        return self._by_token(self._some(value, need, shape(value)), need.axes)

    def _ranks(self, need: Need, sizes: Shape) -> Node:
        return self._input("ranks", need.rows, (math.prod(sizes[axis] for axis in need.axes),))

    def _input(self, kind: Any, rows: Rows, detail: Any = None) -> Node:
        """`detail` is the shape of ranks or flags, and for a pattern as in `Input`."""
        item = Input(kind, rows, as_sizes(detail) if kind == "flags" else detail if kind == "pattern" else None)
        if item not in self._inputs:
            name = f"{kind}{len(self._inputs)}"
            length = self._kept(rows) if kind == "positions" else sympy.Symbol(name, integer=True, positive=True)
            sizes = tuple(detail) if kind in ("ranks", "flags") else (length,)
            with self.graph.inserting_after(self._last_input):
                added = self._inputs[item] = self._last_input = self.graph.placeholder(name)
            dtype = torch.int64 if kind in ("positions", "ranks") else torch.uint8
            added.meta.update(input=item, origin=origin(self._current), form=Form("tensor", sizes, dtype, self._device))
        return self._inputs[item]

    def _kept(self, rows: Rows) -> sympy.Symbol:
        first, *others = rows
        if isinstance(first, Indexed) and first.rows and not others:  # The same tokens, before a slice.
            return self._kept(first.rows)
        return self._counts.setdefault(rows, sympy.Symbol(f"kept{len(self._counts)}", integer=True, positive=True))

    def _packed_shape(self, sizes: Shape, need: Need) -> tuple[Dimension, ...]:
        count, axes = self._kept(need.rows), need.axes
        return tuple(count if axis == axes[-1] else 1 if axis in axes else size for axis, size in enumerate(sizes))

    def _by_token(self, tensor: Node, axes: Axes) -> Node:
        tensor = self._permuted(tensor, _order(len(shape(tensor)), axes))
        return self._reshaped(tensor, (math.prod(shape(tensor)[: len(axes)]), *shape(tensor)[len(axes) :]))

    def _in_place_of(self, tokens: Node, sizes: Shape, axes: Axes) -> Node:
        """The reverse of `_by_token`."""
        order = _order(len(sizes), axes)
        tensor = self._reshaped(tokens, [sizes[axis] for axis in order])
        return self._permuted(tensor, [order.index(axis) for axis in range(len(order))])

    def _select(self, tensor: Node, index: Node) -> Node:
        return self._call("index_select", (*shape(index), *shape(tensor)[1:]), tensor, 0, index)

    def _permuted(self, tensor: Node, order: Sequence[int]) -> Node:
        if list(order) == sorted(order):
            return tensor
        return self._call("permute", [shape(tensor)[axis] for axis in order], tensor, tuple(order), is_view=True)

    def _reshaped(self, tensor: Node, sizes: Shape) -> Node:
        if tuple(sizes) == shape(tensor):
            return tensor
        is_single = sum(not isinstance(size, int) for size in sizes) == 1
        spelled = [size if isinstance(size, int) else -1 for size in sizes] if is_single else as_sizes(sizes)
        return self._call("reshape", sizes, tensor, tuple(spelled), is_view=True)

    def _as(self, tensor: Node, dtype: torch.dtype | None) -> Node:
        return tensor if form(tensor).dtype == dtype else self._call("to", shape(tensor), tensor, dtype, dtype=dtype)

    def _call(self, target: Any, sizes: Shape, *args: Any, dtype: Any = None, is_view: bool = False) -> Node:
        """Add a call whose result has this shape, and else the form of its first argument."""
        node = self.graph.create_node("call_method" if isinstance(target, str) else "call_function", target, args)
        first, at = form(args[0]), origin(self._current)
        dtype, storage = dtype or first.dtype, first.storage if is_view else object()
        has_gradient = any(form(each).requires_grad for each in node.all_input_nodes) and dtype.is_floating_point
        found = Form("tensor", tuple(sizes), dtype, first.device, has_gradient and at.grad_enabled, storage)
        node.meta.update(form=found, origin=at)
        return node


def _order(rank: int, axes: Axes) -> list[int]:
    return [*axes, *(axis for axis in range(rank) if axis not in axes)]
