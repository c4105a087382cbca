"""Finds, by halving, the operator that makes a subgraph fail."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.node import map_aggregate

from workbench.engine.backends.ort.capture.ops import Op, Value, Values
from workbench.engine.backends.ort.capture.partition import Part, plan
from workbench.engine.backends.ort.capture.subgraph import Subgraph
from workbench.engine.backends.ort.capture.subgraph_check import FaultError

MOST_PROBES = 200
"""The exports that one graph may spend on this. After them, a subgraph that fails stays in PyTorch whole."""


class Bisection:
    """What is known about the faults of one graph."""

    def __init__(self) -> None:
        self.stays: dict[Op, str] = {}
        self.cuts: dict[Op, str] = {}
        """Operators at which a new subgraph must begin."""
        self._probes = 0

    def bisect(self, part: Part, values: Values, fault: FaultError, probe_for: Callable[[Part], Subgraph]) -> None:
        """Add to `stays` or `cuts`. If the model itself fails on these values, raise its error instead."""

        def probe(ops: Sequence[Op], known: Values) -> FaultError | None:
            later = part.ops[part.ops.index(ops[-1]) + 1 :]
            known = _copy(known, [value for op in ops for value in op.inputs if value in known])
            for step in plan(ops, {*part.outputs, *(value for op in later for value in op.inputs)}, {})[0]:
                if isinstance(step, Part):
                    self._probes += 1
                    try:
                        probe_for(step).check(known)
                    except FaultError as error:
                        return error
                _run(step.ops if isinstance(step, Part) else [step], known)
            return None

        ops, known = part.ops, _copy(values, part.inputs)
        _run(ops, _copy(values, part.inputs))
        while len(ops) > 1:
            if self._probes >= MOST_PROBES:
                self.stays |= dict.fromkeys(part.ops, f"its graph has too many faults to tell apart; {fault}")
                return
            first, second = ops[: len(ops) // 2], ops[len(ops) // 2 :]
            if found := probe(first, known):
                ops, fault = first, found
                continue
            _run(first, known)
            if not (found := probe(second, known)):
                self.cuts[second[0]] = f"it works only apart from what comes before; in one graph, {fault}"
                return
            ops, fault = second, found
        self._keep(ops[0], fault)

        # The other layers have the same operator, and one small probe for each form of it is cheaper than a search.
        culprit = ops[0]
        faults: dict[str, FaultError | None] = {_form(culprit): fault}
        for op in part.ops[part.ops.index(culprit) :]:
            if op.name == culprit.name:
                if _form(op) not in faults:
                    faults[_form(op)] = probe([op], known)
                if found := faults[_form(op)]:
                    self._keep(op, found)
            _run([op], known)

    def _keep(self, op: Op, fault: FaultError) -> None:
        self.stays[op] = self.cuts[op] = str(fault)  # It may have effects that nothing else must be moved past.


def _form(op: Op) -> str:
    def describe(item: Any) -> Any:
        return (item.dtype, item.shape, item.requires_grad) if isinstance(item, Value) else item

    return repr(map_aggregate((op.args, op.kwargs), describe))


def _copy(values: Values, tensors: Sequence[Value]) -> Values:
    """Values on which operators can run without a trace on the real ones. Weights are never written, so not copied."""
    copies = dict(values)
    with torch.enable_grad():
        for value in tensors:
            if isinstance(tensor := values[value], torch.Tensor) and not isinstance(tensor, torch.nn.Parameter):
                copies[value] = tensor.detach().requires_grad_(tensor.requires_grad).clone()
    return copies


def _run(ops: Sequence[Op], values: Values) -> None:
    with torch.random.fork_rng({v.device for op in ops for v in op.results if v.device and v.device.type == "cuda"}):
        for op in ops:
            op.run(values)
