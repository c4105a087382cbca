"""Gives each graph that TorchDynamo captures to a `Program`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torch import fx, nn

from workbench.engine.backends.ort.capture.ops import Graph, read
from workbench.engine.backends.ort.capture.program import Program
from workbench.engine.backends.ort.capture.recent_calls import RecentCalls
from workbench.engine.backends.ort.capture.sessions import Sessions
from workbench.engine.compiler.capture import Capture, Captured, renamed


class _Key(NamedTuple):
    graph: int
    weights: tuple[str | None, ...]
    in_training: bool


class Guarded(Capture):
    """Stands in for an ORTModule's `forward`."""

    def __init__(
        self,
        module: nn.Module,
        switches: Mapping[str, Any],
        graph_dir: Path | None = None,
        profile_prefix: Path | None = None,
    ) -> None:
        super().__init__(module, switches, dynamic=not switches["use_static_shape"])
        self.sessions, self.calls = Sessions(switches, graph_dir, profile_prefix), RecentCalls(self.notes)
        self._weights: dict[str, nn.Parameter] = {}
        self._names: dict[int, str] = {}
        self._programs: dict[_Key, Program] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        with self.calls.recording(self.trains()):
            return super().__call__(*args, **kwargs)

    def run(self, captured: Captured, args: Sequence[Any]) -> Any:
        call = self.calls.current
        rewrite = self.rewrite(captured, args)
        program = self._program(captured, rewrite.graph, args, call.in_training)
        call.programs.append(program)
        return rewrite.run(lambda *inputs: program.run(inputs, call), args, self.returns_no_tokens)

    def _weight_names(self, args: Sequence[Any]) -> tuple[str | None, ...]:
        """For each of a graph's arguments, its name if it is one of the module's weights."""
        weights = dict(self.module.named_parameters())
        replaced = {name for name, weight in self._weights.items() if weights.get(name) is not weight}
        self._drop([key for key in self._programs if not replaced.isdisjoint(key.weights)])
        self._weights, self._names = weights, {id(weight): name for name, weight in weights.items()}
        return tuple(map(self._names.get, map(id, args)))

    def _program(self, captured: Captured, rewritten: fx.Graph, args: Sequence[Any], in_training: bool) -> Program:
        """Layers of one class may share a graph, but each has its own sessions and its own names in them."""
        key = _Key(captured.number(), tuple(map(self._names.get, map(id, args))), in_training)
        if program := self._programs.get(key):
            return program
        key = key._replace(weights=self._weight_names(args))  # A weight may be new.
        if key not in self._programs:
            graph = read(rewritten, self.switches["allow_autograd_checkpoint"])
            self._drop([old for old, program in self._programs.items() if _supersedes(key, graph, old, program.graph)])
            weights = {value: name for value, name in zip(graph.inputs, key.weights, strict=False) if name}
            modules = renamed({op.module for op in graph.ops}, captured.weight_names, key.weights)
            self._programs[key] = Program(graph, weights, modules, captured.ended_by, self.sessions)
        return self._programs[key]

    def _drop(self, keys: Sequence[_Key]) -> None:
        for key in keys:
            self.calls.forget(self._programs.pop(key))


def _supersedes(key: _Key, graph: Graph, old_key: _Key, old_graph: Graph) -> bool:
    """Whether a graph is an earlier one with more sizes dynamic. The sessions of that one only hold on to memory."""

    def outline(key: _Key, graph: Graph) -> object:
        ops = [(op.name, op.file, op.line, op.grad_enabled) for op in graph.ops if any(v.dtype for v in op.results)]
        return key.in_training, set(key.weights) - {None}, ops

    return len(graph.symbols) > len(old_graph.symbols) and outline(key, graph) == outline(old_key, old_graph)
