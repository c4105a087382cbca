"""What trying each switch found, and what a sweep over the batch size found."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from workbench import words
from workbench.experiment.search import Search
from workbench.results.analysis import Analysis
from workbench.results.analysis.switch_ranking import Flip, ranking
from workbench.runner.tuning.sweeps import Point, largest_that_fits
from workbench.ui.views import switch_tables
from workbench.ui.views.markup import fragment
from workbench.ui.views.palette import badges, fault_of
from workbench.ui.views.tables import Cell, Row, Table, cells

_LEAST_SCALE = math.log(1.25)
"""So that a few percent of noise never fill the chart."""


def ranked_switches(analysis: Analysis, controls: Callable[[Flip], str] = lambda _: "") -> str:
    """One chart, in which gains go to the right. `controls` gives a row's buttons, as markup."""
    search = analysis.record.search
    if not (search and search.base):
        return ""
    flips = ranking(search)
    scale = max([_LEAST_SCALE, *(flip.effect for flip in flips)])
    rows = [
        (
            flip,
            switch_tables.note(flip),
            switch_tables.figures(flip),
            (math.log(flip.speed) / scale, -math.log(flip.memory) / scale),
        )
        for flip in flips
    ]
    return fragment("ranking", rows, controls, switch_tables.caption(search), _rest(search))


def _rest(search: Search) -> dict[str, Table]:
    return {
        f"{title} ({len(why)})": Table(
            ["Why"], [("", [Row(name, [Cell(why[name])], code=True) for name in why])], "Switch"
        )
        for title, why in switch_tables.unranked(search).items()
    }


def swept(points: Sequence[Point], cap_bytes: int | None, cut_short: str) -> str:
    """Throughput and memory against the batch size."""
    ran = [analysis for _, analysis in points if analysis]
    if not ran:
        return ""
    columns = [replace(badge, fault="") for badge in badges(ran[0])]

    def rows(get: Callable[[Analysis, int], float | None], form: Callable[[float], str]) -> list[Row]:
        sound = [(a, at) for a in ran for at in range(len(columns)) if not fault_of(a.variants[at])]
        longest = max((get(*place) or 0 for place in sound), default=0)

        def cell(analysis: Analysis | None, at: int) -> Cell:
            if analysis is None or (fault := fault_of(analysis.variants[at])):
                return Cell(tag=fault if analysis else "too large to try", tone="warn")
            note = "unchecked" * (analysis.variants[at].parity.verdict == "unchecked")
            return replace(cells([get(analysis, at)], form, longest)[0], note=note)

        return [Row(f"Batch {value}", [cell(found, at) for at in range(len(columns))]) for value, found in points]

    largest, last = largest_that_fits(points, cap_bytes), points[-1][0]
    fits = [
        Cell(f"{size:,}", note="the largest tried" * (size == last), style="large")
        if (size := largest.get(badge.name))
        else Cell("none")
        for badge in columns
    ]
    groups = [
        ("", [Row("Largest batch that fits", fits, f"in {words.size(cap_bytes)}" if cap_bytes else "")]),
        ("Samples a second", rows(lambda a, at: a.variants[at].samples_per_s, words.number)),
        ("Peak memory", rows(lambda a, at: a.variants[at].memory.peak_bytes, words.size)),
    ]
    caption = "Each batch size is a stored comparison of its own."
    return fragment(
        "tables", [Table(columns, groups)], caption + (cut_short and f" The sweep was cut short. {cut_short}")
    )
