"""Joins the graphs, and the profiles, of several subgraphs, so that they can be read like those of one trace."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import onnx
from onnx.compose import add_prefix_graph


class Profile(NamedTuple):
    file: Path
    began_ns: int
    left_out_ns: Sequence[tuple[int, int]]


def _prefix(index: int) -> str:
    """Whatever comes before the first slash of a node's name is no part of its module's name."""
    return f"graph{index + 1}:" if index else ""


def merge_graphs(models: Sequence[bytes]) -> bytes:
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


def merge_profiles(profiles: Sequence[Profile], target: Path) -> Path:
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
