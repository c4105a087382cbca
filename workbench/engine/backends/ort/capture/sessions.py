"""The ORT sessions of one guarded module: their number, their files, and what they add up to."""

import itertools
import json
import shutil
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import onnx
from onnx.compose import add_prefix_graph

from workbench.engine.backends.ort.capture.ops import Values
from workbench.engine.backends.ort.capture.subgraph import Subgraph
from workbench.engine.backends.ort.capture.subgraph_check import FaultError
from workbench.engine.backends.ort.capture.traceable import Layout
from workbench.experiment.observations import STAGES, Stage

MOST_SESSIONS = 256
"""Each has threads and memory of its own."""


class Sessions:
    def __init__(self, switches: Mapping[str, Any], graph_dir: Path | None, profile_prefix: Path | None) -> None:
        self.switches, self._graph_dir, self._profile_prefix = switches, graph_dir, profile_prefix
        self._graphs: weakref.WeakKeyDictionary[Subgraph, dict[Stage, bytes]] = weakref.WeakKeyDictionary()
        self._numbers = itertools.count()

    def is_full(self) -> bool:
        return len(self._graphs) >= MOST_SESSIONS

    def checks_made(self) -> int:
        return sum(len(subgraph.checked_ns) for subgraph in self._graphs)

    def open(self, layout: Layout, values: Values, written: frozenset[object], training: bool, alone: bool) -> Subgraph:
        """Return a subgraph that is built and checked. `alone` says that it is all of the model."""
        if self.is_full():
            raise FaultError(f"the model already has {MOST_SESSIONS} ORT graphs, which is the limit")
        number, switches = next(self._numbers), dict(self.switches)
        if not alone:  # The threads of one session would spin on the cores that the next one needs.
            switches["allow_spinning"] = False
        if number:
            switches["onnx_prefix"] += f"_{number}"
        folder = self._graph_dir / f"subgraph{number}" if self._graph_dir and training else None
        prefix = Path(f"{self._profile_prefix}{number}") if self._profile_prefix and training else None
        subgraph = Subgraph(layout, switches, training, written, folder, prefix)
        try:
            subgraph.check(values)
            files = {stage: folder / f"{stage}.onnx" for stage in STAGES} if folder else {}
            self._graphs[subgraph] = {stage: file.read_bytes() for stage, file in files.items() if file.exists()}
        finally:
            if folder:
                shutil.rmtree(folder, ignore_errors=True)
        return subgraph

    def write_graphs(self, subgraphs: Sequence[Subgraph]) -> None:
        """Write one file for each stage, in which these subgraphs' graphs stand side by side."""
        for stage in STAGES if self._graph_dir and subgraphs else ():
            if all(stage in self._graphs[subgraph] for subgraph in subgraphs):
                merged = _merge_graphs([self._graphs[subgraph][stage] for subgraph in subgraphs])
                Path(f"{self._graph_dir}/{stage}.onnx").write_bytes(merged)

    def end_profiling(self, subgraphs: Sequence[Subgraph]) -> Path:
        """Return one profile of these subgraphs, with the node names of `write_graphs`."""
        profiles = []
        for subgraph in subgraphs:
            session = subgraph.manager._execution_agent._inference_session
            began_ns = session.get_profiling_start_time_ns()
            profiles.append(_Profile(Path(session.end_profiling()), began_ns, subgraph.checked_ns))
        return _merge_profiles(profiles, Path(f"{self._profile_prefix}.json"))


class _Profile(NamedTuple):
    file: Path
    began_ns: int
    left_out_ns: Sequence[tuple[int, int]]


def _prefix(index: int) -> str:
    """Whatever comes before the first slash of a node's name is no part of its module's name."""
    return f"graph{index + 1}:" if index else ""


def _merge_graphs(models: Sequence[bytes]) -> bytes:
    """The graphs stay apart, except that they share inputs of one name, such as weights."""
    merged, *others = map(onnx.load_model_from_string, models)
    for index, model in enumerate(others, 1):
        graph = add_prefix_graph(model.graph, _prefix(index), rename_inputs=False)
        known = {value.name for value in merged.graph.input}
        merged.graph.input.extend(value for value in graph.input if value.name not in known)
        for field in ("node", "output", "initializer", "value_info"):
            getattr(merged.graph, field).extend(getattr(graph, field))
        domains = {opset.domain for opset in merged.opset_import}
        merged.opset_import.extend(opset for opset in model.opset_import if opset.domain not in domains)
    return bytes(merged.SerializeToString())


def _merge_profiles(profiles: Sequence[_Profile], target: Path) -> Path:
    """Put all events on one clock, and replace the files by `target`."""
    start_ns, merged = min(profile.began_ns for profile in profiles), []
    for index, profile in enumerate(profiles):
        for event in json.loads(profile.file.read_bytes().decode(errors="replace"), strict=False):
            time_ns = profile.began_ns + event["ts"] * 1000
            if not any(began <= time_ns <= ended for began, ended in profile.left_out_ns):
                name = _prefix(index) * (event["cat"] == "Node") + event["name"]
                merged.append(event | {"name": name, "ts": (time_ns - start_ns) // 1000, "merged": True})
        profile.file.unlink()
    target.write_text(json.dumps(merged))
    return target
