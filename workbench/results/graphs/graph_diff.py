"""The diff of two graphs."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from workbench.results.graphs.edits import Edits, find_edits
from workbench.results.graphs.model import Graph, Vertex
from workbench.results.graphs.modules import fold_layers, layer_pattern
from workbench.results.graphs.operators import is_bookkeeping
from workbench.results.graphs.regions import Region, find_regions
from workbench.results.graphs.sentences import describe, repetition


@dataclass(frozen=True)
class Change:
    """One thing that happened, in one place or in the same place of several layers."""

    module: str
    """With repeated layers folded: `encoder.layer.{0–11}.output`. Empty when no module is known."""
    text: str
    regions: tuple[Region, ...]
    minor: bool
    """Whether it touches only bookkeeping: arithmetic on shapes, reshapes and casts."""

    @property
    def size(self) -> int:
        return sum(region.size for region in self.regions)


@dataclass(frozen=True, eq=False)
class GraphDiff:
    """Counts of nodes, and the changes behind them. The most changed module comes first, minor changes last."""

    added: int
    removed: int
    changed: int
    unchanged: int
    changes: tuple[Change, ...] = field(repr=False)
    edits: Edits = field(repr=False)

    def to_json(self) -> dict[str, Any]:
        counts = {"added": self.added, "removed": self.removed, "changed": self.changed, "unchanged": self.unchanged}
        return counts | {"changes": [self._change_json(change) for change in self.changes]}

    def _change_json(self, change: Change) -> dict[str, Any]:
        def node(vertex: Vertex) -> dict[str, Any]:
            return {"name": vertex.name, "operator": vertex.op, "module": vertex.module}

        before, after = self.edits.before.vertices, self.edits.after.vertices
        return {
            "module": change.module,
            "text": change.text,
            "minor": change.minor,
            "times": len(change.regions),
            "added": [node(after[i]) for region in change.regions for i in region.added],
            "removed": [node(before[i]) for region in change.regions for i in region.removed],
            "changed": [
                node(after[self.edits.forward[i]]) | {"differences": list(self.edits.changed[i])}
                for region in change.regions
                for i in region.changed
            ],
        }


def diff(before: Graph, after: Graph) -> GraphDiff:
    """Compare two graphs by structure: names and the order of nodes make no difference."""
    edits = find_edits(before, after)
    same_constants = (Counter(before.constant_nodes) & Counter(after.constant_nodes)).total()
    return GraphDiff(
        added=len(edits.added),
        removed=len(edits.removed),
        changed=len(edits.changed),
        unchanged=len(before.nodes) - len(edits.removed) - len(edits.changed) + same_constants,
        changes=_fold(edits),
        edits=edits,
    )


def _fold(edits: Edits) -> tuple[Change, ...]:
    before, after = edits.before.vertices, edits.after.vertices
    alike: dict[tuple[bool, str, str, bool], list[Region]] = defaultdict(list)
    weight: Counter[tuple[bool, str]] = Counter()
    for region in find_regions(edits):
        nodes = [*(before[i] for i in region.removed), *(after[i] for i in region.added)]
        working = sum(not is_bookkeeping(node) for node in nodes)
        working += sum(not before[i].shapes_only for i in region.changed)
        minor, pattern = not working, layer_pattern(region.module)
        alike[minor, pattern, describe(edits, region), region.backward].append(region)
        weight[minor, pattern] += working or region.size
    changes = []
    for (minor, pattern, clause, backward), regions in alike.items():
        regions.sort(key=lambda region: (len(region.module), region.module))
        modules = Counter(region.module for region in regions)
        if backward:
            clause = clause.replace(" changed: ", " changed in the backward pass: ")
            clause += "" if "backward pass" in clause else " in the backward pass"
        change = Change(fold_layers(modules), f"{clause}{repetition(modules)}.", tuple(regions), minor)
        order = minor, -weight[minor, pattern], pattern, -len(modules), change.module, -change.size, change.text
        changes.append((order, change))
    return tuple(change for _, change in sorted(changes, key=lambda item: item[0]))
