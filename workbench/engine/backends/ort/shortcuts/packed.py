"""Runs a subgraph by its `Plan`, in a way that a trace can follow.

A packed tensor keeps its rank, so that most operators take it as they would the whole one: the last of its token axes
holds the tokens that are kept, and the others have size 1.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import sympy
import torch
from torch import Tensor
from torch.fx.node import map_aggregate

from workbench.engine.backends.ort.capture import rules
from workbench.engine.backends.ort.capture.ops import Op, Value, Values
from workbench.engine.backends.ort.capture.traceable import Layout, Traceable, scope
from workbench.engine.backends.ort.shortcuts import needs, nodes, operators, rows
from workbench.engine.backends.ort.shortcuts.needs import Need, Plan
from workbench.engine.backends.ort.shortcuts.operators import Axes


class _Found(NamedTuple):
    """One set of tokens in one batch."""

    flags: Tensor
    positions: Tensor
    ranks: Tensor
    """For each token of the batch, its place among those that are kept. Any place, for the others."""


class Packed(Traceable):
    """Gives the results and, as ORT's graph, the gradients of a plain `Traceable`."""

    def __init__(self, plan: Plan, layout: Layout, weights: Mapping[Value, Tensor], **settings: bool) -> None:
        super().__init__(layout, weights, **settings)
        self._plan = plan

    def forward(self, **passed: Tensor) -> tuple[Tensor, ...]:
        plan, part = self._plan, self._layout.part
        run = _Run(self, plan, self._layout, self.start(passed))
        order = sorted(part.ops, key=lambda op: op not in plan.early)
        heads = {op: loss for loss, head in plan.heads.items() for op in head}
        last_use = {value: heads.get(op, op) for op in order for value in op.inputs}
        kept = self.kept() | set(rows.read_by(plan.sets())[0])
        for op in order:
            if op in heads:
                continue
            with scope(self._layout.modules.get(op.module, op.module)), op.autocasting():
                run.step(op)
            for value in (value for done in (op, *plan.heads.get(op, ())) for value in done.inputs):
                if last_use[value] is op and value not in kept:
                    run.forget(value)
        return tuple(run.values[value] for value in part.outputs)


class _Run:
    def __init__(self, module: Packed, plan: Plan, layout: Layout, values: Values) -> None:
        self._module, self._plan, self._layout = module, plan, layout
        self.values = values
        """The tensors that are whole, and the sizes."""
        self._packed: dict[Value, dict[Need, Tensor]] = {}
        """The first form of each is the one that its operator made, unless it was made whole."""
        self._found: dict[rows.Rows, _Found] = {}

    def forget(self, value: Value) -> None:
        self.values.pop(value, None)
        self._packed.pop(value, None)

    def step(self, op: Op) -> None:
        plan = self._plan
        if op in plan.heads:
            result = self._head(op)
        elif op in plan.fused:
            result = self._attend(op)
        elif op in plan.reads:
            result = self._on_packed(op)
        else:
            for value in op.inputs:
                self._whole(value)
            result = self._module.run(op, self.values)
        if op in plan.results:
            made: Values = {}
            op.store(result, made)
            self._packed |= {value: {plan.results[op]: tensor} for value, tensor in made.items()}
        else:
            op.store(result, self.values)

    def _on_packed(self, op: Op) -> Any:
        reads, is_broadcast = self._plan.reads[op], op.name in operators.ELEMENTWISE
        inputs = {
            value: self._some(value, need, needs.broadcast(value, op, need.axes) if is_broadcast else value.shape)
            for value, need in reads.items()
        }
        for value in op.inputs:
            if value not in reads:
                self._whole(value)

        def fill(item: Any) -> Any:
            if isinstance(item, Value) and item in inputs:
                return inputs[item] if op.grad_enabled else inputs[item].detach()
            return self._module.fill(op, self.values, item)

        if op.name in (*operators.RESHAPES, "expand"):
            source, axes = fill(op.args[0]), self._plan.results[op].axes
            shape = _packed_shape(op.results[0].shape, axes)
            if shape == _packed_shape(op.args[0].shape, reads[op.args[0]].axes):
                return source
            return source.expand(shape) if op.name == "expand" else source.reshape(shape)
        if op.name == "getitem":
            index, axis = [], 0
            for entry in operators.spelled_out(op) or ():
                index.append(slice(None) if entry is not None and axis in reads[op.args[0]].axes else entry)
                axis += entry is not None
            return fill(op.args[0])[map_aggregate(tuple(index), fill)]
        return self._module.call(op, *map_aggregate((op.args, op.kwargs), fill))

    def _head(self, op: Op) -> Tensor:
        layer, call = self._plan.heads[op][0], rules.named_arguments(op)
        x, weight, bias = layer.args[0], layer.args[1], rules.argument(layer, "bias", 2)
        labels = self._tokens(call["target"], self._plan.reads[op][call["target"]])
        features = self._tokens(x, self._plan.reads[layer][x]).reshape(-1, x.shape[-1])
        weights = self._whole(weight), bias and self._whole(bias)
        return nodes.loss(features, *weights, labels, call["ignore_index"], call["reduction"] == "mean")

    def _attend(self, op: Op) -> Tensor:
        call, reads = needs.attention(op), self._plan.reads.get(op, {})
        assert call is not None
        heads, width = call.query.shape[1], call.query.shape[3]
        tensors, flags = [], []
        for value in (call.query, call.key, call.value):
            grid, groups = self._shape(value.shape[::2]), value.shape[1]
            if need := reads.get(value):
                tensor = self._some(value, need, value.shape)
                flags.append(self._find(need.rows).flags.reshape(grid))
            else:
                tensor = self._whole(value)
                flags.append(torch.ones(grid, dtype=torch.uint8))
            tensor = tensor.transpose(1, 2).reshape(-1, groups, width)
            if groups != heads:
                tensor = tensor[:, :, None].expand(-1, groups, heads // groups, width).reshape(-1, heads, width)
            tensors.append(tensor)
        mask = None if call.attn_mask is None else self._whole(call.attn_mask)
        scale = width**-0.5 if call.scale is None else call.scale
        result = nodes.attend((*tensors, *flags[:2]), mask, call.is_causal, scale, call.dropout_p * self._module.drops)
        shape = call.query.shape
        batch, _, length, _ = _packed_shape(shape, reads[call.query].axes) if reads else self._shape(shape)
        return result.reshape(batch, length, heads, width).transpose(1, 2)

    def _whole(self, value: Value) -> Any:
        """The tokens that were left out get the values of others. Nothing depends on them."""
        if value not in self.values:
            need, tensor = next(iter(self._packed[value].items()))
            tokens = _by_token(tensor, value.shape, need.axes).index_select(0, self._find(need.rows).ranks)
            self.values[value] = _in_place_of(tokens, self._shape(value.shape), need.axes)
        return self.values[value]

    def _some(self, value: Value, need: Need, shape: tuple[Any, ...]) -> Tensor:
        """`shape` is the value's own, or the one that it is broadcast to."""
        forms = self._packed.setdefault(value, {})
        key = need if shape == value.shape else Need(need.rows, (-len(shape), *need.axes))
        if key not in forms:
            positions = self._find(need.rows).positions
            if value.op in self._plan.results and key is need:
                made = self._plan.results[value.op]
                tokens = _by_token(forms[made], shape, need.axes)
                positions = self._find(made.rows).ranks.index_select(0, positions)
            else:
                whole = self._whole(value)
                tokens = _by_token(whole if key is need else whole.expand(self._shape(shape)), shape, need.axes)
            forms[key] = _in_place_of(tokens.index_select(0, positions), _packed_shape(shape, need.axes), need.axes)
        return forms[key]

    def _tokens(self, value: Value, need: Need) -> Tensor:
        return _by_token(self._some(value, need, value.shape), value.shape, need.axes)

    def _shape(self, shape: tuple[Any, ...]) -> list[Any]:
        return [size if isinstance(size, int) else self._module.size(size, self.values) for size in shape]

    def _find(self, wanted: rows.Rows) -> _Found:
        """One call finds all the sets."""
        if not self._found:
            sets = self._plan.sets()
            values, found = rows.read_by(sets)
            symbols = sorted(found, key=str)
            sizes = [torch.as_tensor(self._module.size(symbol, self.values)) for symbol in symbols]
            tensors = [self.values[value] for value in values]
            results = nodes.call("workbench.find_tokens", partial(_find_all, sets, values, symbols), *tensors, *sizes)
            self._found = {each: _Found(*results[3 * index : 3 * index + 3]) for index, each in enumerate(sets)}
        return self._found[wanted]


def _find_all(sets: list[rows.Rows], values: list[Value], symbols: list[sympy.Symbol], *inputs: Tensor) -> list[Tensor]:
    known = dict(zip(values, (tensor.detach() for tensor in inputs), strict=False))
    batch = rows.Batch(known | dict(zip(symbols, map(int, inputs[len(values) :]), strict=True)))
    found: list[Tensor] = []
    for flags in map(batch.flags, sets):
        found += _Found(flags.to(torch.uint8), flags.nonzero()[:, 0], flags.cumsum(0).sub_(1).clamp_(min=0))
    return found


def _packed_shape(shape: tuple[Any, ...], axes: Axes) -> list[int]:
    return [-1 if axis == axes[-1] else 1 if axis in axes else size for axis, size in enumerate(shape)]


def _order(rank: int, axes: Axes) -> list[int]:
    return [*axes, *(axis for axis in range(rank) if axis not in axes)]


def _by_token(tensor: Tensor, shape: tuple[Any, ...], axes: Axes) -> Tensor:
    order = _order(len(shape), axes)
    tensor = tensor if order == sorted(order) else tensor.permute(order)
    return tensor.reshape(-1, *(shape[axis] for axis in order[len(axes) :]))


def _in_place_of(tokens: Tensor, shape: list[Any], axes: Axes) -> Tensor:
    """The reverse of `_by_token`."""
    order = _order(len(shape), axes)
    tensor = tokens.reshape([shape[axis] for axis in order])
    return tensor if order == sorted(order) else tensor.permute([order.index(axis) for axis in range(len(order))])
