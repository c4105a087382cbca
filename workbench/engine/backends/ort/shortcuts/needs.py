"""Works back from a subgraph's outputs to the tokens that each operator has to be run on.

A token is left out only where no output can depend on it, whatever the batch holds. Nothing is assumed about what
counts as padding: an operator that is not known here needs all the tokens of its inputs.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import sympy
import torch
from torch.nn import functional

from workbench.engine.backends.ort.capture import rules
from workbench.engine.backends.ort.capture.ops import Op, Value, found_in
from workbench.engine.backends.ort.capture.partition import Part
from workbench.engine.backends.ort.shortcuts import operators, rows
from workbench.engine.backends.ort.shortcuts.operators import Axes, sizes, token_axes
from workbench.engine.backends.ort.shortcuts.rows import Rows

ATTENTION = "scaled_dot_product_attention"
_FEWEST_CLASSES = 512
"""With fewer, the logits are no larger than any other activation."""


class Need(NamedTuple):
    """Some of a tensor's tokens."""

    rows: Rows
    axes: Axes


@dataclass(frozen=True)
class Attention:
    """The arguments of `scaled_dot_product_attention`."""

    query: Value
    key: Value
    value: Value
    attn_mask: Value | None = None
    dropout_p: float = 0.0
    is_causal: bool = False
    scale: float | None = None
    enable_gqa: bool = False


class Plan:
    """How to run a subgraph. It is false if it changes nothing."""

    def __init__(self, part: Part, switches: Mapping[str, Any], symbols: Collection[sympy.Symbol]) -> None:
        """`symbols` are the dynamic sizes that can be read from the subgraph's inputs."""
        self._part, self._symbols = part, set(symbols)
        self._unsettled = _unsettled(part.ops)
        self._readers = dict.fromkeys(part.outputs, 1)
        for value in (value for op in part.ops for value in op.inputs):
            self._readers[value] = self._readers.get(value, 0) + 1

        self.heads = {op: head for op in part.ops if switches["chunked_loss"] and (head := self._head(op))}
        """For each loss that is computed with its output layer: that layer, and the operators between the two."""
        self.fused = {op for op in part.ops if switches["fused_attention"] and self._can_fuse(op)}
        self.early: set[Op] = set()
        """What the sets of tokens are found from. It runs first, and on all tokens."""
        self.results: dict[Op, Need] = {}
        """The operators that run on some tokens only."""
        self.reads: dict[Op, dict[Value, Need]] = {}
        """How these, and the losses, read the inputs that hold tokens."""
        only = {op for loss, head in self.heads.items() for op in (loss, *head)}
        self._settle(set(part.ops) if switches["skip_unused_tokens"] else only)

    def __bool__(self) -> bool:
        return bool(self.reads or self.fused)

    def sets(self) -> list[Rows]:
        needs = (need for op in self._part.ops for need in self.reads.get(op, {}).values())
        return list(dict.fromkeys((*(need.rows for need in self.results.values()), *(need.rows for need in needs))))

    def _settle(self, allowed: set[Op]) -> None:
        while True:
            self._work_back(allowed - self.early)
            early = self._before(rows.read_by(self.sets())[0])
            if early.isdisjoint(self.reads):
                break
            self.early |= early
        self.early = early
        if not any(op.name in operators.PRODUCTS for op in self.results):
            self.early, self.results, self.reads = set(), {}, {}
        self.heads = {loss: head for loss, head in self.heads.items() if head[0] in self.results}

    def _work_back(self, allowed: set[Op]) -> None:
        self.results, self.reads = {}, {}
        needs: dict[Value, Need | None] = dict.fromkeys(self._part.outputs)
        for op in reversed(self._part.ops):
            wanted = [needs[value] for value in op.results if value in needs]
            need = wanted[0] if wanted else None
            for other in wanted[1:]:
                need = _merged(need, other)
            found = self._inputs(op, need) if op in allowed and not self._unsettled[op] else {}
            for value in op.inputs:
                own = found.get(value)
                own = own if own and self._can_pack(value, own) else None
                needs[value] = _merged(needs[value], own) if value in needs else own

    def _inputs(self, op: Op, need: Need | None) -> dict[Value, Need]:
        """Return what an operator needs of the inputs that it does not need whole, and note how it will run."""
        if op.name == ATTENTION:
            return self._attend(op, need) if need else {}
        if op.function is functional.cross_entropy:
            return self._loss(op)
        if need is None or (reads := operators.reads(op, need.axes)) is None:
            return _picked(op)
        found = {value: Need(_before_slicing(op, need, axes), axes) for value, axes in reads.items()}
        is_broadcast = op.name in operators.ELEMENTWISE
        shapes = {value: broadcast(value, op, need.axes) if is_broadcast else value.shape for value in found}
        if not found or not all(self._fits(shapes[value], found[value].axes) for value in found):
            return {}
        self.results[op], self.reads[op] = need, found
        return {value: own for value, own in found.items() if shapes[value] == value.shape}

    def _loss(self, op: Op) -> dict[Value, Need]:
        call = rules.named_arguments(op)
        logits, labels = call["input"], call["target"]
        if not _drops_ignored(call) or not _holds_sequences(logits):
            return {}
        labelled: Rows = frozenset({rows.Labelled(labels, call["ignore_index"])})
        found = {
            logits: Need(labelled, token_axes(logits, (0, *range(2, len(logits.shape))))),
            labels: Need(labelled, token_axes(labels, range(len(labels.shape)))),
        }
        if not self._can_pack(logits, found[logits]):
            return {}
        self.reads[op] = found
        return {logits: found[logits]}

    def _attend(self, op: Op, need: Need) -> dict[Value, Need]:
        call = attention(op)
        if call is None or need.axes != token_axes(call.query, (0, 2)):
            return {}
        found = {call.query: need}
        if call.attn_mask or call.is_causal:
            grid = sizes((call.query.shape[0], call.query.shape[2], call.key.shape[2]))
            keys = Need(rows.attended(grid, call.attn_mask, call.is_causal, need.rows), token_axes(call.key, (0, 2)))
            if self._can_pack(call.key, keys):
                found |= {call.key: keys, call.value: keys}
        if op in self.fused:
            self.results[op], self.reads[op] = need, found
        return found

    def _can_pack(self, value: Value, need: Need) -> bool:
        return value.kind == "tensor" and self._fits(value.shape, need.axes) and self._can_find(need.rows)

    def _can_find(self, found: Rows) -> bool:
        return rows.read_by([found])[1] <= self._symbols

    def _fits(self, shape: tuple[Any, ...], axes: Axes) -> bool:
        """Whether the trace can spell out this shape both with some of its tokens and with all."""
        return bool(axes) and all(
            isinstance(size, int) or (axis in axes and size.free_symbols <= self._symbols and _is_polynomial(size))
            for axis, size in enumerate(shape)
        )

    def _can_fuse(self, op: Op) -> bool:
        if op.name != ATTENTION or (call := attention(op)) is None or not op.grad_enabled:
            return False
        tensors = (call.query, call.key, call.value, *op.results)
        return (
            all(value.dtype == torch.float32 and self._fits(value.shape, (0, 2)) for value in tensors)
            and (call.attn_mask is None or call.attn_mask.dtype in (torch.bool, torch.float32))
            and call.value.shape == call.key.shape
            and call.dropout_p < 1
        )

    def _head(self, loss: Op) -> list[Op]:
        if loss.function is not functional.cross_entropy or not loss.grad_enabled:
            return []
        call = rules.named_arguments(loss)
        value, chain = call["input"], []
        classes = value.shape[-1]
        if len(value.shape) != 2 or call["weight"] is not None or call["label_smoothing"]:
            return []
        while isinstance(classes, int) and classes >= _FEWEST_CLASSES and value.shape[-1:] == (classes,):
            op = value.op
            if op not in self._part.ops or self._readers[value] > 1 or not op.grad_enabled:
                break
            if any(each.dtype != torch.float32 for each in (value, *op.inputs)):
                break
            chain.append(op)
            if op.name == "linear":
                return chain[::-1] if not op.kwargs else []
            if op.name not in (*operators.CASTS, *operators.RESHAPES, "getitem") or len(op.inputs) > 1:
                break
            value = op.inputs[0]
        return []

    def _before(self, values: list[Value]) -> set[Op]:
        """The operators that make these values, and those that must stay ahead of them for an in-place change."""
        found, wanted = set(), set(values)
        storages = {value.storage for value in values}
        for op in reversed(self._part.ops):
            if not wanted.isdisjoint(op.results) or not storages.isdisjoint(self._unsettled[op]):
                found.add(op)
                wanted.update(op.inputs)
                storages.update(value.storage for value in (*op.inputs, *op.results))
        return found


def _unsettled(ops: list[Op]) -> dict[Op, set[object]]:
    """For each operator, the storages of its tensors that it or a later one changes in place."""
    found, written = {}, set[object]()
    for op in reversed(ops):
        written.update(value.storage for value in (*op.writes, *op.updates))
        found[op] = written.intersection(value.storage for value in (*op.inputs, *op.results))
    return found


def attention(op: Op) -> Attention | None:
    """Return None for a form that is not by sequence, head, token and feature."""
    call = Attention(*op.args, **op.kwargs)
    tensors = (call.query, call.key, call.value)
    is_usual = (
        all(len(value.shape) == 4 and value.shape[0] == call.query.shape[0] for value in tensors)
        and call.query not in tensors[1:]
        and isinstance(call.dropout_p, int | float)
        and isinstance(call.scale, int | float | None)
        and (call.is_causal is False or (call.is_causal is True and call.attn_mask is None))
    )
    return call if is_usual else None


def broadcast(value: Value, op: Op, axes: Axes) -> tuple[Any, ...]:
    """The shape that an input of an elementwise operator has once it is repeated for every token."""
    result = op.results[0].shape
    shape = (1,) * (len(result) - len(value.shape)) + value.shape
    return tuple(result[axis] if axis in axes else size for axis, size in enumerate(shape))


def _merged(first: Need | None, second: Need | None) -> Need | None:
    if first is None or second is None or first.axes != second.axes:
        return None
    return Need(rows.union(first.rows, second.rows), first.axes)


def _drops_ignored(call: Mapping[str, Any]) -> bool:
    return (
        call["reduction"] in ("mean", "sum")
        and call["size_average"] is None
        and call["reduce"] is None
        and isinstance(call["ignore_index"], int)
        and len(call["target"].shape) == len(call["input"].shape) - 1
    )


def _holds_sequences(logits: Value) -> bool:
    """A loss over whole samples seldom ignores any, and looking for them has a cost."""
    while len(logits.shape) < 3 and logits.op and logits.op.name in (*operators.CASTS, *operators.RESHAPES):
        logits = logits.op.inputs[0]
    return len(logits.shape) >= 3


def _before_slicing(op: Op, need: Need, axes: Axes) -> Rows:
    """The same tokens, counted in the input. A slice along a token axis, as shifts logits, moves them."""
    if op.name != "getitem":
        return need.rows
    source = op.args[0]
    grid = [source.shape[axis] for axis in axes]
    if grid == [op.results[0].shape[axis] for axis in need.axes]:
        return need.rows
    entries = [entry for entry in operators.spelled_out(op) or () if entry is not None]
    return frozenset({rows.Indexed(sizes(grid), tuple(entries[axis] for axis in axes), need.rows)})


def _picked(op: Op) -> dict[Value, Need]:
    """The ways in which a classifier pools its tokens: by their position, or by a mask."""
    if op.name == "getitem" and (entries := operators.spelled_out(op)) and len(op.args[0].shape) == 3:
        source, index = op.args[0], tuple(entries[:2])
        is_mask = any(value.dtype in (torch.bool, torch.uint8) for value in found_in(index, Value))
        if len(entries) == 3 and isinstance(entries[2], slice) and not is_mask and not isinstance(index[1], slice):
            picked = rows.Indexed(sizes(source.shape[:2]), index, None)
            return {source: Need(frozenset({picked}), token_axes(source, (0, 1)))}
    if op.name == "mul" and len(op.inputs) == 2 and len(shape := op.results[0].shape) == 3:
        for source, mask in (op.inputs, op.inputs[::-1]):
            if source.shape == shape and mask.shape[:-1] == shape[:2] and _is_made_from_integers(mask):
                return {source: Need(frozenset({rows.Weighted(mask)}), token_axes(source, (0, 1)))}
    return {}


def _is_made_from_integers(value: Value) -> bool:
    while value.op and value.op.name in (*operators.CASTS, *operators.RESHAPES, "expand", "expand_as", "getitem"):
        value = value.op.inputs[0]
    return value.dtype is not None and not value.dtype.is_floating_point


def _is_polynomial(size: sympy.Expr) -> bool:
    return size.is_Symbol or size.is_Integer or ((size.is_Add or size.is_Mul) and all(map(_is_polynomial, size.args)))
