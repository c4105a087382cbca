"""The measured time of a change, before and after. Of a variant's graphs, only the executed one was profiled."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from workbench.experiment.observations import OperatorTime
from workbench.experiment.search import GRAPHS_FROM
from workbench.results.graphs.model import Graph, Vertex
from workbench.results.graphs.ort_profile import node_times
from workbench.ui.views.graph_choices import GraphChoice

_AS_IN_PYTORCH = ("exported", "post_processed")
_SLOWED = "Profiling slows a step, so compare changes by these times, and variants by their speed-up."

Times = tuple[float | None, float | None]
"""Milliseconds a step, before and after; `None` where nothing was measured."""


@dataclass(frozen=True)
class ByNode:
    """Exact, for a side that is an executed graph. `None` stands for a side that is not."""

    profiles: tuple[dict[str, float] | None, dict[str, float] | None]
    title = "Time of its nodes"

    @property
    def note(self) -> str:
        missing = "A dash marks nodes that did not run in the profiled steps."
        return f"Times are for one step, over all the places of a change. {missing} {_SLOWED}"

    def of(self, before: Sequence[Vertex], after: Sequence[Vertex], minor: bool = False) -> Times:
        return self._side(self.profiles[0], before), self._side(self.profiles[1], after)

    @staticmethod
    def _side(profile: dict[str, float] | None, nodes: Sequence[Vertex]) -> float | None:
        times = [profile[node.name] for node in nodes if profile and node.name in profile]
        return sum(times) if times or not nodes else None


@dataclass(frozen=True)
class ByModule:
    """For earlier stages: the time of the modules that a change lies in, in the pass that it is part of."""

    profiles: tuple[dict[tuple[str, bool], float], dict[tuple[str, bool], float]]
    title: str
    note: str

    def of(self, before: Sequence[Vertex], after: Sequence[Vertex], minor: bool = False) -> Times:
        modules = {(node.module, node.backward) for node in (*before, *after) if node.module}
        if minor or not modules:  # A module's time says nothing about its arithmetic on shapes.
            return None, None
        first, second = (sum(profile.get(module, 0.0) for module in modules) for profile in self.profiles)
        return first, second


def stopwatch(choices: Sequence[GraphChoice], graphs: Sequence[Graph]) -> ByNode | ByModule | None:
    """The best that the profiles can say about these two graphs."""
    early = [choice.stage in _AS_IN_PYTORCH for choice in choices]
    if early[0] != early[1]:
        sides = [_eager(c) if is_early else _own(c) for c, is_early in zip(choices, early, strict=True)]
        who = " → ".join("PyTorch" if is_early else "ORT" for is_early in early)
        note = "Times are those of the whole modules that a change lies in, for one step: under eager, and under ORT."
        if all(sides):
            return ByModule((_by_module(sides[0]), _by_module(sides[1])), f"Module time, {who}", f"{note} {_SLOWED}")
    if {choice.stage for choice in choices} == {"pre_grad", "training"} and _same_variant(*choices):
        backward = _by_module([time for time in _own(choices[0]) if time.phase == "backward"])
        profiles = ({}, backward) if choices[0].stage == "pre_grad" else (backward, {})
        note = "Times are those of the whole backward pass of the modules that a change lies in, for one step."
        return ByModule(profiles, "Module time in backward", f"{note} {_SLOWED}") if backward else None
    first, second = map(_by_node, choices, graphs)
    return ByNode((first, second)) if first or second else None


def why_untimed(choices: Sequence[GraphChoice]) -> str:
    if all(choice.index >= GRAPHS_FROM for choice in choices):
        return "No times: a search does not profile its trials. Add the switch as a row, and run it."
    if not any(map(_own, choices)):
        return "No times: these variants have not been profiled. The result's button “Find out why” adds that."
    if not any(choice.stage == "execution" for choice in choices):
        return "No times: only the execution stage is profiled."
    return "No times: the profiled steps ran other graphs than the stored ones, as when a branch depends on the data."


def _same_variant(first: GraphChoice, second: GraphChoice) -> bool:
    return first.path.parent == second.path.parent


def _by_node(choice: GraphChoice, graph: Graph) -> dict[str, float] | None:
    if choice.stage != "execution":
        return None
    times = node_times(choice.analysis.folder.trace(choice.index))
    # The profile comes from a session of its own, on later batches. Where that ran a graph with other nodes, the
    # stored ones would seem to cost nothing. So each of a variant's graphs gets its times only if they all fit.
    strays = times.keys() - {node.name for node in graph.nodes}
    fitting = set(map(_graph_of, times)) - set(map(_graph_of, strays))
    return {node.name: times.get(node.name, 0.0) for node in graph.nodes if _graph_of(node.name) in fitting} or None


def _graph_of(node_name: str) -> str:
    found = re.match(r"graph\d+:", node_name)
    return found[0] if found else ""


def _own(choice: GraphChoice) -> Sequence[OperatorTime]:
    return choice.measured.operators


def _eager(choice: GraphChoice) -> Sequence[OperatorTime]:
    record = choice.analysis.record
    pairs = zip(record.experiment.variants, record.variants, strict=True)
    return next((measured.operators for asked, measured in pairs if record.experiment.is_reference(asked)), ())


def _by_module(operators: Sequence[OperatorTime]) -> dict[tuple[str, bool], float]:
    times: dict[tuple[str, bool], float] = defaultdict(float)
    for operator in operators:
        times[operator.module, operator.phase == "backward"] += operator.ms
    return times
