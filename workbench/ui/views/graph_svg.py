"""Draws one region of a graph diff, before and after, as SVG."""

from dataclasses import dataclass
from html import escape
from itertools import pairwise

from workbench.results.graphs.edits import Edits
from workbench.results.graphs.model import Graph, Vertex
from workbench.results.graphs.regions import Region
from workbench.results.graphs.vertex_pairs import UNPAIRED
from workbench.ui.views.graph_layout import Layout, lay_out

MARKS = {"added": "+", "removed": "−", "changed": "~"}
_MAX_NODES = 16
_MAX_NEIGHBOURS = 7
_BOX_HEIGHT, _ROW_HEIGHT, _MARGIN = 32, 52, 4


@dataclass(frozen=True)
class Drawing:
    html: str
    width: float


@dataclass(frozen=True)
class _Box:
    status: str
    in_region: bool
    title: str
    note: str
    tooltip: str

    @property
    def width(self) -> float:
        # No browser is at hand to measure text; these are generous averages for a character.
        return max(48, 7.7 * len(self.title) + 18, 5.7 * len(self.note) + 14)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def draw_region(edits: Edits, region: Region) -> tuple[Drawing, Drawing]:
    """The region with its neighbours in each graph. Both drawings show the same unchanged neighbours."""
    graphs, partners = (edits.before, edits.after), (edits.forward, edits.backward)
    whole = {*region.removed, *region.changed}, {*region.added, *(edits.forward[index] for index in region.changed)}
    focus = [sorted(indices)[:_MAX_NODES] for indices in whole]
    shown = [set(indices) for indices in focus]
    instead: tuple[set[int], set[int]] = set(), set()
    for side, other in ((0, 1), (1, 0)):
        for index in _neighbours(graphs[side], focus[side], whole[side]):
            shown[side].add(index)
            if (partner := partners[side][index]) != UNPAIRED:
                shown[other].add(partner)
                # What this neighbour reads in the other graph, where it reads the region in this one.
                slots = {edge.slot for edge in graphs[side].vertices[index].inputs if edge.source in whole[side]}
                instead[other].update([e.source for e in graphs[other].vertices[partner].inputs if e.slot in slots][:2])

    def draw(side: int) -> Drawing:
        graph = graphs[side]
        if not (focus[side] or instead[side]):
            return Drawing('<p class="owg-none">Not in this graph</p>', 0)
        wanted = shown[side] if focus[side] else shown[side] | instead[side]
        edges = {(edge.source, i) for i in wanted for edge in graph.vertices[i].inputs if edge.source in wanted}
        drawn = set(focus[side]) | {index for edge in edges for index in edge}
        boxes = {i: _box(graph.vertices[i], _status(edits, side, i), region.module, i in whole[side]) for i in drawn}
        layout = lay_out({index: box.width for index, box in boxes.items()}, edges)
        left_out = len(whole[side] - drawn)
        more = f'<p class="owg-none">and {left_out:,} more</p>' if left_out else ""
        return Drawing(_svg(boxes, layout) + more, layout.width)

    return draw(0), draw(1)


def _neighbours(graph: Graph, focus: list[int], region: set[int]) -> list[int]:
    """A few vertices next to the region, taken from each of its nodes in turn so that no side goes without."""
    ranked: dict[int, int] = {}
    for index in focus:
        for edges in (graph.vertices[index].inputs, graph.consumers[index]):
            outside = (edge.source for edge in edges[:32] if edge.source not in region)
            for rank, other in zip(range(3), outside, strict=False):
                ranked[other] = min(rank, ranked.get(other, rank))
    return sorted(ranked, key=ranked.__getitem__)[:_MAX_NEIGHBOURS]


def _status(edits: Edits, side: int, index: int) -> str:
    if (edits.before, edits.after)[side].vertices[index].kind != "node":
        return "tensor"
    if (edits.forward, edits.backward)[side][index] == UNPAIRED:
        return ("removed", "added")[side]
    return "changed" if (edits.backward[index] if side else index) in edits.changed else "same"


def _box(vertex: Vertex, status: str, home: str, in_region: bool) -> _Box:
    if vertex.kind != "node":
        name = ".".join(vertex.name.split(".")[-2:])
        return _Box(status, in_region, shorten(name, 20), shorten(vertex.type or vertex.kind, 24), vertex.name)
    title = f"{MARKS.get(status, '')} {shorten(vertex.op, 34)}".strip()
    module = "" if vertex.module == home else ".".join(vertex.module.removeprefix(f"{home}.").split(".")[-2:])
    details = [f"{name} = {value}" for name, value in vertex.attributes]
    details += [f"constant {constant.value or constant.type}" for constant in vertex.constants]
    return _Box(status, in_region, title, shorten(module, 22), "\n".join([vertex.name or vertex.op, *details[:8]]))


def _svg(boxes: dict[int, _Box], layout: Layout) -> str:
    width, height = layout.width + 2 * _MARGIN, (layout.rows - 1) * _ROW_HEIGHT + _BOX_HEIGHT + 2 * _MARGIN
    summary = escape(", ".join(boxes[index].title for index in sorted(boxes)))
    # A wide drawing shrinks only while its text stays legible, and scrolls after that.
    parts = [
        f'<svg role="img" aria-label="{summary}" viewBox="{-_MARGIN} {-_MARGIN} {width:.0f} {height}" '
        f'style="max-width:{width:.0f}px;min-width:{0.66 * width:.0f}px">',
        *map(_edge, layout.edges),
    ]
    for index, box in sorted(boxes.items()):
        x, row = layout.boxes[index]
        note = f'<text class="owg-note" y="27">{escape(box.note)}</text>' if box.note else ""
        parts.append(
            f'<g class="owg-{box.status}{"" if box.in_region else " owg-near"}" '
            f'transform="translate({x:.0f},{row * _ROW_HEIGHT})">'
            f"<title>{escape(shorten(box.tooltip, 400))}</title>"
            f'<rect x="{-box.width / 2:.0f}" width="{box.width:.0f}" height="{_BOX_HEIGHT}" '
            f'rx="{14 if box.status == "tensor" else 5}"/>'
            f'<text y="{14 if note else 20}">{escape(box.title)}</text>{note}</g>'
        )
    return "".join(parts) + "</svg>"


def _edge(route: list[tuple[float, int]]) -> str:
    path = f"M{route[0][0]:.0f} {route[0][1] * _ROW_HEIGHT}"
    for (x0, upper), (x1, lower) in pairwise(route):
        start, end = upper * _ROW_HEIGHT + _BOX_HEIGHT, lower * _ROW_HEIGHT - 4
        path += f"{'M' if upper == route[0][1] else 'L'}{x0:.0f} {start}"
        path += f"C{x0:.0f} {end - 4} {x1:.0f} {start + 4} {x1:.0f} {end}"
    return f'<path class="owg-edge" d="{path}"/><path class="owg-tip" d="M{x1 - 3:.0f} {end - 1}h6l-3 5z"/>'
