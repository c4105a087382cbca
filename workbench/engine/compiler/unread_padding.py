"""Lets a graph skip padding where the loss is computed after its end, by code that no pass can read."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Graph, Node

from workbench.engine.compiler import effects
from workbench.engine.compiler.graph import form, inputs_of, name_of, output_of, shape
from workbench.engine.compiler.passes.needs import Plan
from workbench.engine.compiler.passes.token_sets import Batch

Grids = dict[tuple[Any, ...], Tensor]
"""A module's arguments that may have a number for each token, such as labels, by their place among the others."""
_READ_PADDING = (
    "The loss of this batch depends on padded positions, which no earlier one did, so they were not computed. "
    "Mask their labels, or add the switch skip_unused_tokens=false."
)


def grids_in(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Tensor]]:
    if isinstance(value, Tensor) and value.dim() == 2 and not value.requires_grad:
        yield path, value
    elif isinstance(value, tuple | list | Mapping):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from grids_in(item, (*path, key))


class UnreadPadding:
    """Padding is skipped once the gradients that come back have been zero there, and never anything else.

    That shows it only for padding like that batch's. So a token is kept where an argument that was blank on all of
    that padding, as labels and loss masks are, is not. It is an error if any other gets a gradient.
    """

    def __init__(self, plan: Plan) -> None:
        returned: Any = output_of(plan.graph).args[0]
        self._axes = {
            at: 2 if len(shape(node)) == 4 else 1 for at, node in enumerate(returned) if node in plan.unpadded
        }
        self.source: Any = next(iter(next(iter(plan.unpadded.values())).rows))
        self._grids: Grids = {}
        self._blanks: dict[tuple[Any, ...], float] = {}
        self._seen: list[tuple[Tensor, Tensor, Grids]] = []
        self._was_unread = self._was_read = False

    def note_arguments(self, grids: Grids) -> None:
        self._grids = grids
        blanks = {path: -100.0 for path in grids if path[-1] == "labels"} | self._blanks
        self.source.marks = [(grids[path], blank) for path, blank in blanks.items() if path in grids]

    def decide(self, may_skip: bool) -> None:
        answers = torch.stack([answer for answer, _, _ in self._seen]).tolist() if self._seen else ()
        for (had_padding, was_read), (_, padding, grids) in zip(answers, self._seen, strict=True):
            if had_padding and not self._was_unread:
                self._learn_blanks(padding, grids)
            self._was_unread, self._was_read = self._was_unread or had_padding, self._was_read or was_read
        self._seen.clear()
        self.source.trusted = may_skip and self._was_unread and not self._was_read

    def watch(self, batch: Batch, outputs: Sequence[Tensor]) -> None:
        if self._was_read:
            return
        padding = ~self.source.if_trusted(batch)
        grids = {} if self._was_unread else {path: grid.clone() for path, grid in self._grids.items()}
        for at, axis in self._axes.items():
            if node := outputs[at].grad_fn:  # ORT refuses a hook on a tensor that its own graph goes on from.
                node.register_prehook(
                    partial(self._note, padding, grids, axis, self.source.trusted, outputs[at].output_nr)
                )

    def blanked(self, batch: Batch, outputs: Sequence[Any]) -> list[Any]:
        padding, found = ~self.source.if_trusted(batch), list(outputs)
        for at, axis in self._axes.items():
            rows = found[at].movedim(axis, 1)
            found[at] = rows.masked_fill(padding[(..., *[None] * (rows.dim() - 2))], 0)
        return found

    def _learn_blanks(self, padding: Tensor, grids: Grids) -> None:
        """A positive number may be the same by chance, as the position is where one sequence has the padding."""
        for path, grid in grids.items():
            values = grid[padding.to(grid.device)].unique().tolist() if grid.shape == padding.shape else []
            if len(values) == 1 and values[0] <= 0:
                self._blanks[path] = values[0]
        self.note_arguments(self._grids)

    def _note(
        self, padding: Tensor, grids: Grids, axis: int, was_skipped: bool, at: int, gradients: Sequence[Any]
    ) -> None:
        if (gradient := gradients[at]) is None:
            return
        sizes = gradient.detach().movedim(axis, 1).flatten(2).abs().amax(2)
        # A step that overflows, or has no labels, sends NaN everywhere. One without any gradient shows nothing.
        is_read = sizes.isfinite() & (sizes > 0)
        if was_skipped:
            torch._assert_async(~(is_read & padding).any(), _READ_PADDING)
        else:
            answer = torch.stack([padding.any() & is_read.any(), (is_read & padding).any()])
            self._seen.append((answer, padding, grids))


def reads_without_gradient(graph: Graph, args: Sequence[Any]) -> bool:
    """Whether an activation from an earlier graph acts on a loss or a buffer in a way that sends no gradient back."""
    live = {
        node
        for node, value in zip(inputs_of(graph), args, strict=True)
        if form(node).requires_grad and len(shape(node)) > 1 and not isinstance(value, nn.Parameter)
    }
    stopped: set[Node] = set()
    for node in graph.nodes:
        name, read = name_of(node), node.all_input_nodes
        if name.startswith("new_") or name.endswith("_like"):  # These take only a tensor's shape and type.
            read = read[1:]
        elif name.endswith("_as") or name == "to":
            read = read[:1]
        is_live, is_stopped = not live.isdisjoint(read), not stopped.isdisjoint(read)
        written = effects.changed_by(node)
        if any(form(each).requires_grad for each in (node, *written)) and not effects.updated_by(node):
            if is_stopped:
                return True
            live.update((node, *written) if is_live else ())
        elif is_live or is_stopped:
            if written:
                return True
            stopped.update([node] * (form(node).dtype is not None))
    return False
