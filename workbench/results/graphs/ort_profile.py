"""Where ONNX Runtime spends a training step, from its profiler's file."""

import json
from bisect import bisect_right
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

from workbench.errors import InputError
from workbench.experiment.observations import OperatorTime
from workbench.results.graphs.model import Graph

_KERNEL = "_kernel_time"
_RUN = "SequentialExecutor::Execute"
_PHASES: tuple[Literal["forward", "backward"], ...] = ("forward", "backward")

_Event = dict[str, Any]
_Run = tuple[_Event, list[_Event]]
"""One pass of the executor, and the kernels that ran in it."""


def read_ort_profile(profile_json: Path, graph: Graph, steps: int, trace_path: Path) -> list[OperatorTime]:
    """Time per step over the profile's last `steps` training steps, the slowest operators first.

    `graph` is the execution graph. Those steps are also written to `trace_path`, as a trace that Perfetto opens.
    """
    try:
        runs = _runs(json.loads(profile_json.read_bytes().decode(errors="replace"), strict=False))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{profile_json} is not a finished ONNX Runtime profile. Profile the model again.") from error
    nodes = {node.name: node for node in graph.nodes}
    forward = {name for name, node in nodes.items() if not node.backward}
    passes = _passes(runs, forward)
    # A forward pass with no backward pass after it is not a training step.
    starts = [index for index, pair in enumerate(pairwise(phase for phase, _ in passes)) if pair == _PHASES]
    if not 0 < steps <= len(starts):
        raise InputError(f"{profile_json} holds {len(starts)} training steps of this graph, not the {steps} asked for.")

    durations: dict[tuple[str, str, Literal["forward", "backward"]], list[int]] = defaultdict(list)
    trace: list[_Event] = []
    for step, start in enumerate(starts[-steps:]):
        for phase, (run, kernels) in passes[start : start + 2]:
            trace.append(_span(run, f"{phase} pass", {"step": step}))
            for kernel in kernels:
                node = nodes.get(kernel["name"])
                operator, module = (node.op, node.module) if node else (kernel["args"]["op_name"], "")
                durations[operator, module, phase].append(kernel["dur"])
                shapes = {"inputs": str(kernel["args"].get("input_type_shape", ""))}
                trace.append(_span(kernel, operator, {"module": module, "node": kernel["name"]} | shapes))
    trace_path.parent.mkdir(parents=True, exist_ok=True)
    trace_path.write_text(json.dumps({"traceEvents": trace, "displayTimeUnit": "ms"}))
    times = [
        OperatorTime(operator=operator, module=module, phase=phase, ms=sum(us) / 1000 / steps, calls=len(us) / steps)
        for (operator, module, phase), us in durations.items()
    ]
    return sorted(times, key=lambda time: -time.ms)


def node_times(trace_path: Path) -> dict[str, float]:
    """Milliseconds a step by node name, from a trace that `read_ort_profile` wrote. Empty if it cannot be read."""
    microseconds: dict[str, float] = defaultdict(float)
    try:
        events = json.loads(trace_path.read_bytes())["traceEvents"]
        steps = len({event["args"]["step"] for event in events if "step" in event["args"]})
        for event in events:
            if "node" in event["args"]:
                microseconds[event["args"]["node"]] += event["dur"]
    except (OSError, ValueError, KeyError, TypeError):
        return {}
    return {name: total / 1000 / steps for name, total in microseconds.items()}


def _runs(events: list[_Event]) -> list[_Run]:
    kernels = [event for event in events if event["cat"] == "Node" and event["name"].endswith(_KERNEL)]
    runs: list[_Run] = []
    for event in sorted((event for event in events if event["name"] == _RUN), key=lambda event: event["ts"]):
        # The body of a Loop or an If is a run inside a run.
        if not runs or event["ts"] >= _end(runs[-1][0]):
            runs.append((event, []))
    starts = [run["ts"] for run, _ in runs]
    for kernel in sorted(kernels, key=lambda event: (event["ts"], -event["dur"])):
        if position := bisect_right(starts, kernel["ts"]):
            inside = runs[position - 1][1]
            # Likewise its kernels, whose time the Loop's own already includes.
            if not (
                inside and inside[-1]["args"]["op_name"] in ("Loop", "If", "Scan") and kernel["ts"] < _end(inside[-1])
            ):
                inside.append(kernel | {"name": kernel["name"].removesuffix(_KERNEL)})
    return runs


def _passes(runs: list[_Run], forward: set[str]) -> list[tuple[Literal["forward", "backward"], _Run]]:
    """Each graph of a guarded variant is a run of its own. Those in a row that share a phase are one pass."""
    passes: list[tuple[Literal["forward", "backward"], _Run]] = []
    for run, kernels in runs:
        phase = _PHASES[not any(kernel["name"] in forward for kernel in kernels)]
        if passes and passes[-1][0] == phase and run.get("merged"):
            first, earlier = passes.pop()[1]
            run, kernels = first | {"dur": _end(run) - first["ts"]}, earlier + kernels
        passes.append((phase, (run, kernels)))
    return passes


def _end(event: _Event) -> int:
    return event["ts"] + event["dur"]


def _span(event: _Event, name: str, details: dict[str, Any]) -> _Event:
    return {"ph": "X", "name": name, "pid": 1, "tid": 1, "ts": event["ts"], "dur": event["dur"], "args": details}
