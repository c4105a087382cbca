"""Runs one of Dynamo's graphs, for one set of weights, as subgraphs and single operators."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import torch

from workbench.engine.backends.ort.capture import rules
from workbench.engine.backends.ort.capture.bisection import Bisection
from workbench.engine.backends.ort.capture.ops import Graph, Op, Value, Values, filled
from workbench.engine.backends.ort.capture.partition import Part, plan
from workbench.engine.backends.ort.capture.share import not_counting
from workbench.engine.backends.ort.capture.subgraph import FOR_CHECKS, Subgraph
from workbench.engine.backends.ort.capture.subgraph_check import FaultError
from workbench.engine.backends.ort.capture.traceable import Layout
from workbench.engine.compiler.flops import place
from workbench.engine.compiler.graph import found_in, read_sizes
from workbench.experiment.observations import InPyTorch

if TYPE_CHECKING:
    from workbench.engine.backends.ort.capture.recent_calls import Call
    from workbench.engine.backends.ort.capture.sessions import Sessions


class Program:
    """The steps change whenever a subgraph turns out to have a fault."""

    def __init__(
        self,
        graph: Graph,
        weight_names: Mapping[Value, str],
        modules: Mapping[str, str],
        ended_by: InPyTorch | None,
        sessions: "Sessions",
    ) -> None:
        self.graph, self._modules, self._ended_by, self._sessions = graph, modules, ended_by, sessions
        self._written = frozenset(value.storage for op in graph.ops for value in op.writes)
        self._weight_names = {value: name for value, name in weight_names.items() if value.storage not in self._written}
        self._bisection = Bisection()
        self._bisection.stays |= rules.staying(graph)
        self._bisection.cuts |= dict.fromkeys(rules.after_hooked_tensors(graph), "a hook needs the tensor before it")
        self._subgraphs: dict[Part, Subgraph] = {}
        self._places: dict[Op, InPyTorch] = {}
        self._steps: list[Op | Part] = []
        self._plan(0, graph.ops)

    def places(self) -> list[InPyTorch]:
        """Where this graph leaves work to PyTorch, or ends before the model does."""
        found = [place for op, place in self._places.items() if rules.is_worth_reporting(op)]
        return found + ([self._ended_by] if self._ended_by else [])

    def run(self, args: Sequence[Any], call: "Call") -> Any:
        graph = self.graph
        values: Values = graph.constants | dict(zip(graph.inputs, args, strict=True))
        values |= read_sizes(graph.symbols, args)
        index = 0
        while index < len(self._steps):
            step = self._steps[index]
            if isinstance(step, Op):
                with call.counting.at(self._places.get(step)) if call.counting else nullcontext():
                    step.run(values)
            else:
                with not_counting() if call.counting else nullcontext():
                    if not self._run_subgraph(index, step, values, call):
                        continue
            for value in self._finished[index]:
                del values[value]
            index += 1
        torch._C._set_grad_enabled(graph.leaves_grad_enabled)
        return filled(graph.outputs, values)

    def _run_subgraph(self, index: int, part: Part, values: Values, call: "Call") -> bool:
        """Run the part; or put other steps in its place, and return False."""
        try:
            if part not in self._subgraphs:
                parts = sum(isinstance(step, Part) for step in self._steps)
                alone = parts == 1 and not self._ended_by and not call.runs
                self._subgraphs[part] = self._sessions.open(
                    self._layout(part), values, self._written, call.in_training, alone
                )
            call.runs.append((self._subgraphs[part], self._subgraphs[part].run(values)))
        except FaultError as fault:
            self._subgraphs.pop(part, None)
            switches = {**self._sessions.switches, **FOR_CHECKS}
            if self._sessions.is_full():
                self._bisection.stays |= dict.fromkeys(part.ops, str(fault))
            else:
                self._bisection.bisect(
                    part, values, fault, lambda probed: Subgraph(self._layout(probed), switches, call.in_training)
                )
            self._plan(index, part.ops)
            return False
        return True

    def _layout(self, part: Part) -> Layout:
        return Layout(part, self._weight_names, self._modules)

    def _plan(self, index: int, ops: Sequence[Op]) -> None:
        """Replace the step at `index` by steps for these operators."""
        returned = set(found_in(self.graph.outputs, Value))
        needed = self._steps[index].outputs if self._steps else returned  # type: ignore[union-attr]
        steps, reasons = plan(ops, needed, self._bisection.stays, self._bisection.cuts)
        self._steps[index : index + 1] = steps
        cuts = {op: reason for op, reason in self._bisection.cuts.items() if op in ops}
        for op, reason in (cuts | reasons).items():
            self._places[op] = place(reason, op.name, self._modules.get(op.module, op.module), op.file, op.line)
        last_use = {value: position for position, step in enumerate(self._steps) for value in step.inputs}
        self._finished: list[list[Value]] = [[] for _ in self._steps]
        for value in last_use.keys() - returned:
            self._finished[last_use[value]].append(value)
