"""The diff of two stored graphs as plain data for the explorer, which the app and the notebook both show."""

from collections import defaultdict
from typing import Any

from workbench import words
from workbench.results import graphs as onnx_graphs
from workbench.results.analysis.insights import place_of
from workbench.results.graphs.graph_diff import Change, GraphDiff
from workbench.results.graphs.locations import Spot, drawn_name, locate
from workbench.results.graphs.model import Graph
from workbench.ui.views.graph_choices import GraphChoice
from workbench.ui.views.graph_picture import diff_html
from workbench.ui.views.graph_svg import shorten
from workbench.ui.views.graph_times import ByModule, ByNode, Times, stopwatch, why_untimed


class GraphChanges:
    """Raises `InputError` if a graph cannot be read."""

    def __init__(self, before: GraphChoice, after: GraphChoice) -> None:
        self._choices = before, after
        self._graphs = onnx_graphs.load(before.path), onnx_graphs.load(after.path)
        self._diff = onnx_graphs.diff(*self._graphs)
        apart = before.analysis.record.id != after.analysis.record.id
        self._labels = [f"{c.analysis.record.id} · {c.label}" if apart else c.label for c in self._choices]

    def picture(self) -> str:
        """The same changes as HTML that needs no script."""
        return f'<div class="tex2jax_ignore mathjax_ignore">{diff_html(self._diff, *self._labels)}</div>'

    def to_json(self) -> dict[str, Any]:
        """What `ui/netron/explorer.js` takes. Nodes go by `drawn_name`."""
        diff, watch = self._diff, stopwatch(self._choices, self._graphs)
        badges = [choice.badge for choice in self._choices]
        return {
            "sides": [
                {"label": words.printable(label), "letter": badge.letter, "colour": badge.colour, "marks": marks}
                | {"nodes": len(graph.nodes), "modules": _modules(graph)}
                for label, badge, marks, graph in zip(self._labels, badges, _marks(diff), self._graphs, strict=True)
            ],
            "counts": {"added": diff.added, "removed": diff.removed, "changed": diff.changed, "same": diff.unchanged},
            "timeTitle": watch.title if watch else "",
            "timeNote": watch.note if watch else why_untimed(self._choices),
            "graphEnds": list(dict.fromkeys(filter(None, map(_graph_ends, self._choices)))),
            "total": self._total(watch) if isinstance(watch, ByNode) and diff.changes else "",
            "changes": [self._change(change, watch) for change in diff.changes],
        }

    def _change(self, change: Change, watch: ByNode | ByModule | None) -> dict[str, Any]:
        spots = [locate(self._diff.edits, region) for region in change.regions]
        before, after = (
            [graph.vertices[index] for pair in spots for index in pair[side].own]
            for side, graph in enumerate(self._graphs)
        )
        return {
            "module": shorten(change.module, 200),
            "text": shorten(change.text, 400),
            "minor": change.minor,
            "time": _said(watch.of(before, after, change.minor)) if watch else "",
            "places": [
                {"module": shorten(region.module, 200), "sides": list(map(_named, self._graphs, pair))}
                for region, pair in zip(change.regions, spots, strict=True)
            ],
        }

    def _total(self, watch: ByNode) -> str:
        edits = self._diff.edits
        old = [*edits.removed, *edits.changed]
        new = [*edits.added, *(edits.forward[index] for index in edits.changed)]
        touched = watch.of([edits.before.vertices[i] for i in old], [edits.after.vertices[i] for i in new])
        whole = watch.of(edits.before.nodes, edits.after.nodes)
        return f"All changes: {_said(touched)}. All nodes: {_said(whole)}."


def _marks(diff: GraphDiff) -> list[dict[str, str]]:
    edits = diff.edits
    sides = (
        (edits.before, "removed", edits.removed, list(edits.changed)),
        (edits.after, "added", edits.added, [edits.forward[index] for index in edits.changed]),
    )
    # An If or a Loop with an edit inside has changed, unless it came or went as a whole.
    return [
        {drawn_name(graph, index): "changed" for index in (*changed, *own)}
        | {drawn_name(graph, index): kind for index in own if not graph.vertices[index].scope}
        for graph, kind, own, changed in sides
    ]


def _modules(graph: Graph) -> dict[str, list[str]]:
    found = defaultdict(list)
    for index, vertex in enumerate(graph.vertices):
        if vertex.module:
            found[words.printable(vertex.module)].append(drawn_name(graph, index))
    return found


def _graph_ends(choice: GraphChoice) -> str:
    report = choice.measured.ort
    if not (report and report.graph_count > 1):
        return ""
    text = (
        f"{choice.variant} runs {report.graph_count} graphs, drawn side by side. The nodes of the second are named "
        "graph2:…, and so on."
    )
    ends = words.listing([f"{place_of(found)} ({found.reason})" for found in report.in_pytorch], 5)
    return words.printable(f"{text} A graph ends where PyTorch takes over: {ends}." if ends else text)


def _named(graph: Graph, spot: Spot) -> dict[str, list[str]]:
    return {part: [drawn_name(graph, index) for index in indices] for part, indices in spot._asdict().items()}


def _said(times: Times) -> str:
    """Such as "0 → 210 µs". Both have one unit."""
    if times == (None, None):
        return ""
    unit, factor = ("ms", 1) if max(ms or 0 for ms in times) >= 1 else ("µs", 1000)
    return " → ".join("–" if ms is None else words.number(ms * factor) for ms in times) + f" {unit}"
