"""Divides operators into subgraphs for ORT and single operators for PyTorch, with as few subgraphs as order allows."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from workbench.engine.backends.ort.capture import rules
from workbench.engine.backends.ort.capture.ops import Op, Value

CHANGES_INPUT = "it changes a tensor in place that comes from outside ORT's graph"
_GENERATOR = object()


@dataclass(eq=False)
class Part:
    """The operators of one subgraph. They change no tensor but their own, and BatchNorm's statistics."""

    ops: list[Op]
    inputs: list[Value]
    outputs: list[Value]


def plan(
    ops: Sequence[Op], needed: Collection[Value], stays: Mapping[Op, str], cuts: Collection[Op] = ()
) -> tuple[list[Op | Part], dict[Op, str]]:
    """Return the steps, and why PyTorch runs those that it must. No subgraph reaches back past an operator in `cuts`.

    `needed` holds the values that are read after the last of `ops`.
    """
    reasons: dict[Op, str] = {}
    steps: list[Op | Part] = []
    wanted = set(needed)
    for group in reversed(list(_groups(ops, stays, cuts, reasons))):
        for step in reversed([group] if isinstance(group, Op) else _with_boundary(group, wanted)):
            steps.append(step)
            wanted.update(step.inputs)
    return steps[::-1], reasons


class _Effects:
    """Some operators in order, and what another one must leave alone if it is to go before them."""

    def __init__(self) -> None:
        self.ops: list[Op] = []
        self.made: set[object] = set()
        self._results: set[Value] = set()
        self._read: set[object] = set()
        self._written: set[object] = set()

    def add(self, op: Op) -> None:
        self.ops.append(op)
        self._results.update(op.results)
        self._read.update(value.storage for value in op.inputs)
        self._written.update(_written(op))
        self.made.update(value.storage for value in op.results if not _is_view(value))

    def must_precede(self, op: Op) -> bool:
        written = _written(op)
        return any(value in self._results or value.storage in self._written for value in op.inputs) or not (
            written.isdisjoint(self._read) and written.isdisjoint(self._written)
        )


def _written(op: Op) -> set[object]:
    return {value.storage for value in (*op.writes, *op.updates)} | ({_GENERATOR} if rules.is_random(op) else set())


def _is_view(value: Value) -> bool:
    return value.op is not None and any(value.storage == source.storage for source in value.op.inputs)


def _groups(
    ops: Sequence[Op], stays: Mapping[Op, str], cuts: Collection[Op], reasons: dict[Op, str]
) -> Iterator[Op | list[Op]]:
    """An operator for PyTorch goes before the open subgraph if it can, else after it. Only its first user ends that."""
    subgraph, after = _Effects(), _Effects()
    for before, op in zip((*ops[:1], *ops), ops, strict=False):
        is_barrier = op in cuts or op.checkpoint != before.checkpoint or rules.has_unknown_effects(op)
        if is_barrier or (op not in stays and after.must_precede(op)):
            yield subgraph.ops
            yield from after.ops
            subgraph, after = _Effects(), _Effects()
        if op in stays or any(value.storage not in subgraph.made for value in op.writes):
            reasons[op] = stays.get(op, CHANGES_INPUT)
            if subgraph.must_precede(op) or after.must_precede(op):
                after.add(op)
            else:
                yield op
        else:
            subgraph.add(op)
    yield subgraph.ops
    yield from after.ops


def _with_boundary(ops: list[Op], wanted: set[Value]) -> list[Op | Part]:
    """Return the subgraph, and the operators that PyTorch repeats after it because ORT cannot return their results.

    Those are views that must share memory with another tensor, and constants, which ORT folds away.
    """
    results = [value for op in ops for value in op.results]
    own = {value.storage for value in results if not _is_view(value)}
    leaving = {value for value in results if value in wanted}
    written = {value.storage for op in ops for value in op.writes}
    constants: set[Value] = set()
    for op in ops:
        if constants.issuperset(op.inputs) and not rules.drops(op):
            constants.update(value for value in op.results if value.storage not in written)
    repeated: set[Op] = set()
    while True:
        sharing = Counter(value.storage for value in leaving)
        views = [v for v in leaving if _is_view(v) and (v.storage not in own or sharing[v.storage] > 1)]
        if not (more := {value.op for value in (*views, *(leaving & constants)) if value.op} - repeated):
            break
        repeated |= more
        leaving |= {value for op in more for value in op.inputs}.intersection(results)
    outputs = [value for value in results if value in leaving and value.op not in repeated]

    kept, live = [], set(outputs)
    for op in reversed(ops):
        if op.updates or not live.isdisjoint((*op.results, *op.writes)):
            kept.append(op)
            live.update(op.inputs)
    kept.reverse()
    inside = set(results)
    inputs = list(dict.fromkeys(value for op in kept for value in op.inputs if value not in inside))
    if not outputs or not any(value.kind == "tensor" for value in inputs):  # ORT needs a tensor to start from
        return [op for op in ops if op in repeated or op in kept]
    return [Part(kept, inputs, outputs), *(op for op in ops if op in repeated)]
