"""Lays out a small graph in rows, with edges running downwards."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

_GAP = 12
_SWEEPS = 4

# A box, or a place where a long edge crosses a row: (source, target, row).
_Item = int | tuple[int, int, int]


@dataclass(frozen=True)
class Layout:
    width: float
    rows: int
    boxes: dict[int, tuple[float, int]]
    """The centre and the row of each box."""
    edges: list[list[tuple[float, int]]]
    """For each edge, where it is in every row from its source's to its target's."""


def lay_out(widths: dict[int, float], edges: set[tuple[int, int]]) -> Layout:
    """Boxes are numbered so that every edge runs from a lower number to a higher one."""
    row: dict[_Item, int] = {}
    for box in sorted(widths):
        row[box] = max((row[source] + 1 for source, target in edges if target == box), default=0)
    # Weights and other sources sit just above their first use, not all in the top row.
    for box in sorted(widths, reverse=True):
        row[box] = min((row[target] - 1 for source, target in edges if source == box), default=row[box])

    routes: list[list[_Item]] = []
    above: dict[_Item, list[_Item]] = defaultdict(list)
    below: dict[_Item, list[_Item]] = defaultdict(list)
    for source, target in sorted(edges):
        crossings = [(source, target, level) for level in range(row[source] + 1, row[target])]
        row.update((crossing, crossing[2]) for crossing in crossings)
        routes.append([source, *crossings, target])
        for upper, lower in pairwise(routes[-1]):
            below[upper].append(lower)
            above[lower].append(upper)

    rows = [[item for item in row if row[item] == level] for level in range(max(row.values(), default=-1) + 1)]
    width = {item: widths[item] if isinstance(item, int) else 4.0 for item in row}
    x: dict[_Item, float] = {}
    for items in rows:
        x |= _place(dict.fromkeys(items, 0.0), width)
    for _ in range(_SWEEPS):
        for neighbours, order in ((below, rows[::-1]), (above, rows)):
            for items in order:
                wanted = {item: fmean([x[other] for other in neighbours[item]] or [x[item]]) for item in items}
                x |= _place(dict(sorted(wanted.items(), key=lambda entry: (entry[1], x[entry[0]]))), width)

    left = min((x[item] - width[item] / 2 for item in x), default=0)
    return Layout(
        width=max((x[item] + width[item] / 2 - left for item in x), default=0),
        rows=len(rows),
        boxes={box: (x[box] - left, row[box]) for box in widths},
        edges=[[(x[item] - left, row[item]) for item in route] for route in routes],
    )


def _place(wanted: dict[_Item, float], width: dict[_Item, float]) -> dict[_Item, float]:
    """Put a row's items in the given order, each as close to where it wants to be as the others allow."""
    packed, edge = {}, 0.0
    for item in wanted:
        packed[item] = edge + width[item] / 2
        edge += width[item] + _GAP

    def shift(block: list[_Item]) -> float:
        return fmean(wanted[item] - packed[item] for item in block)

    blocks: list[list[_Item]] = []
    for item in wanted:
        blocks.append([item])
        while len(blocks) > 1 and shift(blocks[-2]) > shift(blocks[-1]):
            blocks[-2:] = [blocks[-2] + blocks[-1]]
    return {item: packed[item] + shift(block) for block in blocks for item in block}
