"""Works back from a graph's outputs to the tokens that each operator has to be run on.

A token is left out only where no output can depend on it, whatever the batch holds. Nothing is assumed about what
counts as padding: an operator that is not known here needs all the tokens of its inputs.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import sympy
import torch
from torch.fx import Graph, Node
from torch.nn import functional

from workbench.engine.compiler import effects
from workbench.engine.compiler.graph import (
    Dimension,
    Size,
    as_sizes,
    element,
    form,
    found_in,
    name_of,
    named_arguments,
    origin,
    output_of,
    shape,
    symbols_of,
)
from workbench.engine.compiler.passes import token_rules, token_sets
from workbench.engine.compiler.passes.token_rules import CASTS, RESHAPES, Axes, token_axes
from workbench.engine.compiler.passes.token_sets import Attended, Rows, Unpadded

ATTENTION = "scaled_dot_product_attention"
_FEWEST_CLASSES = 512
"""With fewer, the logits are no larger than any other activation."""
_HALF = (torch.float16, torch.bfloat16)


class Need(NamedTuple):
    """Some of a tensor's tokens."""

    rows: Rows
    axes: Axes


@dataclass(frozen=True)
class Attention:
    """The arguments of `scaled_dot_product_attention`."""

    query: Node
    key: Node
    value: Node
    attn_mask: Node | None = None
    dropout_p: float = 0.0
    is_causal: bool = False
    scale: float | None = None
    enable_gqa: bool = False

    def keys_of(self, queries: Rows) -> Attended:
        grid = as_sizes((shape(self.query)[0], shape(self.query)[2], shape(self.key)[2]))
        return Attended(grid, self.attn_mask, self.is_causal, queries)


class Head(NamedTuple):
    """An output layer, and the operators from it to its loss. They do what `linear_cross_entropy` does."""

    nodes: list[Node]
    scale: float
    cap: float


class Plan:
    """How to run a graph."""

    def __init__(self, graph: Graph, switches: Mapping[str, Any], is_whole: bool = True) -> None:
        """Unless it `is_whole`, and so all of its model, its outputs may leave out padding: see `Unpadded`."""
        self.graph, self._symbols, self.skips = graph, symbols_of(graph).keys(), switches["skip_unused_tokens"]
        self._calls = [node for node in graph.nodes if node.op.startswith("call")]
        self._unsettled, self._findable = _unsettled(self._calls), dict[Node, bool]()
        self.heads = {node: head for node in self._calls if switches["chunked_loss"] and (head := self._head(node))}
        """By their loss."""
        self.fused = {node for node in self._calls if switches["fused_attention"] and self._can_fuse(node)}
        self.unpadded = {} if is_whole or not self.skips else self._unpadded_outputs()
        self.results: dict[Node, Need] = {}
        """The operators that run on some tokens only."""
        self.reads: dict[Node, dict[Node, Need]] = {}
        """How these, and the losses, read the inputs that hold tokens."""
        only = {node for loss, head in self.heads.items() for node in (loss, *head.nodes)}
        self._work_back(set(self._calls) if self.skips else only)
        if not any(name_of(node) in token_rules.PRODUCTS for node in self.results):
            self.results, self.reads = {}, {}
        self.heads = {loss: head for loss, head in self.heads.items() if self._has_only_tokens(head.nodes[0])}
        self.unpadded = {node: need for node, need in self.unpadded.items() if node in self.results}

    def can_find(self, *sets: Any) -> bool:
        """Whether these can be worked out before the graph runs."""
        for node in token_sets.read_by(sets, Node):
            if node not in self._findable:
                self._findable[node] = token_sets.ancestors(self.graph, [node]) is not None
            if not self._findable[node]:
                return False
        return all(size.formula.free_symbols <= self._symbols for size in token_sets.read_by(sets, Size))

    def _has_only_tokens(self, layer: Node) -> bool:
        """Whether each of the layer's rows is a token, so that they line up with the labels."""
        return layer in self.results and self.results[layer].axes == token_axes(layer, range(len(shape(layer)) - 1))

    def _work_back(self, allowed: set[Node]) -> None:
        needs: dict[Node, Need | None] = {
            node: self.unpadded.get(node) for node in output_of(self.graph).all_input_nodes
        }
        for node in reversed(self._calls):
            found = self._inputs(node, needs.get(node)) if node in allowed and node not in self._unsettled else {}
            for value in node.all_input_nodes:
                own = found.get(value)
                own = own if own and self._can_pack(value, own) else None
                needs[value] = _merged(needs[value], own) if value in needs else own
        # One call makes all the parts of a tuple, and so makes them for the same tokens.
        for node in self.graph.find_nodes(op="call_function", target=element):
            if need := self.results.get(whole := node.all_input_nodes[0]):
                self.results[node], self.reads[node] = need, {whole: need}
            elif node in self.results:
                del self.results[node], self.reads[node]

    def _inputs(self, node: Node, need: Need | None) -> dict[Node, Need]:
        """Return what an operator needs of the inputs that it does not need whole, and note how it will run."""
        if name_of(node) == ATTENTION:
            return self._attend(node, need) if need else {}
        if node.target is functional.cross_entropy:
            return self._loss(node, need)
        if need is None or (reads := token_rules.reads(node, need.axes)) is None:
            return _picked(node)
        found = {value: Need(_before_slicing(node, need, axes), axes) for value, axes in reads.items()}
        shapes = {value: as_read(value, node, need.axes) for value in found}
        if not found or not all(self._fits(shapes[value], found[value].axes) for value in found):
            return {}
        if not self.can_find(*(own.rows for own in found.values())):
            return {}
        self.results[node], self.reads[node] = need, found
        return {value: own for value, own in found.items() if shapes[value] == shape(value)}

    def _loss(self, node: Node, need: Need | None) -> dict[Node, Need]:
        call = named_arguments(node)
        logits, labels = call["input"], call["target"]
        if not _drops_ignored(call) or not _holds_sequences(logits):
            return {}
        among = need.rows if need and need.axes == token_axes(node, range(len(shape(node)))) else None
        labelled: Rows = frozenset({token_sets.Labelled(labels, call["ignore_index"], among)})
        found = {
            logits: Need(labelled, token_axes(logits, (0, *range(2, len(shape(logits)))))),
            labels: Need(labelled, token_axes(labels, range(len(shape(labels))))),
        }
        if not self._can_pack(logits, found[logits]):
            return {}
        self.reads[node] = found
        return {logits: found[logits]}

    def _attend(self, node: Node, need: Need) -> dict[Node, Need]:
        call = attention(node)
        if call is None or need.axes != token_axes(call.query, (0, 2)):
            return {}
        found = {call.query: need}
        if call.attn_mask or call.is_causal:
            keys = Need(call.keys_of(need.rows).as_rows(), token_axes(call.key, (0, 2)))
            if self._can_pack(call.key, keys):
                found |= {call.key: keys, call.value: keys}
        if node in self.fused:
            self.results[node], self.reads[node] = need, found
        return found

    def _can_pack(self, value: Node, need: Need) -> bool:
        return token_rules.holds_tensors(value) and self._fits(shape(value), need.axes) and self.can_find(need.rows)

    def _fits(self, sizes: tuple[Dimension, ...], axes: Axes) -> bool:
        """Whether this shape can be spelled out both with some of its tokens and with all."""
        return bool(axes) and all(
            isinstance(size, int) or (axis in axes and size.free_symbols <= self._symbols and _is_polynomial(size))
            for axis, size in enumerate(sizes)
        )

    def _can_fuse(self, node: Node) -> bool:
        if name_of(node) != ATTENTION or (call := attention(node)) is None or node in self._unsettled:
            return False
        result, width = form(node), shape(node)[-1]
        if not all(form(each).kind == "tensor" and self._fits(shape(each), (0, 2)) for each in (node, call.key)):
            return False
        if shape(call.value) != shape(call.key) or call.dropout_p >= 1 or result.dtype not in (torch.float32, *_HALF):
            return False
        # On a GPU, what FlashAttention cannot do is left to PyTorch's own choice of kernel, on the padded batch.
        is_plain = not call.dropout_p and (call.attn_mask is None or form(call.attn_mask).dtype == torch.bool)
        is_flash = is_plain and result.dtype in _HALF and width % 8 == 0 and width <= 192
        return result.device is not None and (result.device.type == "cpu" or is_flash)

    def _head(self, loss: Node) -> Head | None:
        if loss.target is not functional.cross_entropy or not origin(loss).grad_enabled:
            return None
        value: Any = named_arguments(loss)["input"]
        if len(shape(value)) != 2 or not isinstance(classes := shape(value)[-1], int) or classes < _FEWEST_CLASSES:
            return None
        nodes, scale, cap = [], 1.0, 0.0
        while (
            shape(value)[-1:] == (classes,) and len(value.users) == 1 and form(value).dtype in (torch.float32, *_HALF)
        ):
            name, numbers = name_of(value), [each for each in value.args if type(each) in (int, float)]
            nodes.append(value)
            if not origin(value).grad_enabled or origin(value).checkpoint != origin(loss).checkpoint:
                break
            if name == "linear":
                return None if value.kwargs else Head(nodes[::-1], scale, cap)
            if len(value.all_input_nodes) != 1:
                break
            if name == "tanh" and not cap:
                scale, cap = 1.0, scale
            elif name in ("mul", "truediv", "div") and len(numbers) == 1 and numbers[0] and not value.kwargs:
                if name != "mul" and value.args[1] is not numbers[0]:
                    break
                scale *= numbers[0] if name == "mul" else 1 / numbers[0]
            elif name not in (*CASTS, *RESHAPES, "getitem"):
                break
            value = value.all_input_nodes[0]
        return None

    def _unpadded_outputs(self) -> dict[Node, Need]:
        """The outputs that have a row for each token of the graph's last masked self-attention."""
        calls = (attention(node) for node in reversed(self._calls) if name_of(node) == ATTENTION)
        call = next((call for call in calls if call and call.attn_mask and call.keys_of(frozenset()).is_closed), None)
        if call is None:
            return {}
        rows: Rows = frozenset({Unpadded(call.keys_of(frozenset()))})
        sequences, _, length, _ = shape(call.query)
        found = {}
        for node in output_of(self.graph).all_input_nodes:
            axes = (0, 2) if len(shape(node)) == 4 else (0, 1)  # A key-value cache has its heads first.
            if (
                form(node).requires_grad
                and len(shape(node)) > 2
                and shape(node)[: axes[1] + 1 : axes[1]] == (sequences, length)
            ):
                found[node] = Need(rows, token_axes(node, axes))
        return {node: need for node, need in found.items() if self._can_pack(node, need)}


def _unsettled(calls: list[Node]) -> set[Node]:
    """The operators with a tensor that they, or later ones, change in place."""
    found, written = set(), set[object]()
    for node in reversed(calls):
        written.update(form(value).storage for value in effects.changed_by(node))
        if not written.isdisjoint(form(value).storage for value in (node, *node.all_input_nodes)):
            found.add(node)
    return found


def attention(node: Any) -> Attention | None:
    """Return None for a form that is not by sequence, head, token and feature."""
    call = Attention(*node.args, **node.kwargs)
    tensors = (call.query, call.key, call.value)
    is_usual = (
        all(len(shape(value)) == 4 and shape(value)[0] == shape(call.query)[0] for value in tensors)
        and call.query not in tensors[1:]
        and isinstance(call.dropout_p, int | float)
        and isinstance(call.scale, int | float | None)
        and (call.is_causal is False or (call.is_causal is True and call.attn_mask is None))
    )
    return call if is_usual else None


def as_read(value: Node, reader: Node, axes: Axes) -> tuple[Dimension, ...]:
    """The shape of an input. For an elementwise operator, that is once it is repeated for every token."""
    if name_of(reader) not in token_rules.ELEMENTWISE:
        return shape(value)
    sizes = (1,) * (len(shape(reader)) - len(shape(value))) + shape(value)
    return tuple(shape(reader)[axis] if axis in axes else size for axis, size in enumerate(sizes))


def _merged(first: Need | None, second: Need | None) -> Need | None:
    if first is None or second is None or first.axes != second.axes:
        return None
    return Need(token_sets.union(first.rows, second.rows), first.axes)


def _drops_ignored(call: Mapping[str, Any]) -> bool:
    return (
        call["size_average"] is None
        and call["reduce"] is None
        and isinstance(call["ignore_index"], int)
        and isinstance(call["label_smoothing"], int | float)
        and len(shape(call["target"])) == len(shape(call["input"])) - 1
    )


def _holds_sequences(logits: Node) -> bool:
    """A loss over whole samples seldom ignores any, and looking for them has a cost."""
    while len(shape(logits)) < 3 and name_of(logits) in (*CASTS, *RESHAPES, *token_rules.ELEMENTWISE, "linear"):
        source = logits.all_input_nodes[0]
        if name_of(logits) in RESHAPES and shape(source)[-1:] != shape(logits)[-1:]:
            return False
        logits = source
    return len(shape(logits)) >= 3


def _before_slicing(node: Any, need: Need, axes: Axes) -> Rows:
    """The same tokens, counted in the input. A slice along a token axis, as shifts logits, moves them."""
    if name_of(node) != "getitem":
        return need.rows
    grid = [shape(node.args[0])[axis] for axis in axes]
    entries = [entry for entry in token_rules.spelled_out(node) or () if entry is not None]
    if grid == [shape(node)[axis] for axis in need.axes]:
        return need.rows
    index = tuple(entries[axis] for axis in axes)
    return frozenset({token_sets.Indexed(as_sizes(grid), form(node).device, index, need.rows)})


def _picked(node: Any) -> dict[Node, Need]:
    """The ways in which a model takes some of its tokens: by their position, or by a mask or weights."""
    name, inputs = name_of(node), node.all_input_nodes
    if name == "getitem" and (entries := token_rules.spelled_out(node)) and len(shape(node.args[0])) == 3:
        source, index = node.args[0], tuple(entries[:2])
        is_mask = any(form(value).dtype in (torch.bool, torch.uint8) for value in found_in(index, Node))
        is_plain = len(entries) == 3 and isinstance(entries[2], slice) and not is_mask
        if is_plain and not isinstance(index[1], slice) and source not in found_in(entries, Node):
            picked = token_sets.Indexed(as_sizes(shape(source)[:2]), form(source).device, index, None)
            return {source: Need(frozenset({picked}), token_axes(source, (0, 1)))}
    if name in ("mul", "masked_fill") and len(inputs) == 2 and 1 <= len(shape(node)) <= 3:
        rank = min(2, len(shape(node)))
        for source, mask in (inputs, inputs[::-1])[: 1 + (name == "mul")]:
            is_mask = not _is_floating(_before_casts(mask)) or _before_casts(source).target is functional.cross_entropy
            fits = shape(source) == shape(node) and len(shape(mask)) == len(shape(node))
            if is_mask and fits and shape(mask)[:rank] == shape(node)[:rank] and not form(mask).requires_grad:
                kept = token_sets.Weighted(mask, rank, is_inverted=name != "mul")
                return {source: Need(frozenset({kept}), token_axes(source, range(rank)))}
    return {}


def _before_casts(value: Node) -> Node:
    while name_of(value) in (*CASTS, *RESHAPES, "expand", "expand_as", "getitem"):
        value = value.all_input_nodes[0]
    return value


def _is_floating(value: Node) -> bool:
    dtype = form(value).dtype
    return dtype is None or dtype.is_floating_point


def _is_polynomial(size: sympy.Expr) -> bool:
    return size.is_Symbol or size.is_Integer or ((size.is_Add or size.is_Mul) and all(map(_is_polynomial, size.args)))
