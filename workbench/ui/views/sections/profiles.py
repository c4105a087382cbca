"""Time by operator and by module, side by side."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence

from workbench import words
from workbench.experiment.observations import OperatorTime
from workbench.results.analysis import Analysis
from workbench.results.graphs import operator_family
from workbench.ui.views.markup import fragment
from workbench.ui.views.palette import badges
from workbench.ui.views.tables import Cell, Row, Table

_MAX_MODULES = 20
_MAX_OPERATORS = 12
_Profile = Sequence[OperatorTime]


def operators(analysis: Analysis) -> str:
    pairs = zip(badges(analysis), analysis.record.variants, strict=True)
    profiled = [(badge, measured.operators) for badge, measured in pairs if measured.operators and not badge.fault]
    if not profiled:
        return ""
    columns, profiles = [badge for badge, _ in profiled], [profile for _, profile in profiled]
    families = _rows(profiles, lambda entry: operator_family(entry.operator), lambda entry: entry.operator)
    modules = _rows(profiles, _module, lambda entry: entry.phase, code=True)[:_MAX_MODULES]
    totals = Row("Total", [Cell(_time(sum(entry.ms for entry in profile))) for profile in profiles])
    caption = (
        "Time in one batch's forward and backward passes, with the costliest operators of each kind. Profiling slows a "
        "step, so these figures explain the step times and do not add up to them."
    )
    folded = {
        "By module": Table(columns, [("", modules)], "Module"),
        "The costliest operators": Table(columns, [("", _costliest(profiles))], "Rank"),
    }
    return fragment("tables", [Table(columns, [("", [*families, totals])], "Kind of operator")], caption, folded)


def _module(entry: OperatorTime) -> str:
    """Repeated layers count as one."""
    return re.sub(r"(?<![^.])\d+(?=\.)", "*", entry.module) or "(outside any submodule)"


def _totals(profile: _Profile, key: Callable[[OperatorTime], str]) -> dict[str, float]:
    totals: dict[str, float] = defaultdict(float)
    for entry in profile:
        totals[key(entry)] += entry.ms
    return dict(sorted(totals.items(), key=lambda item: -item[1]))


def _rows(
    profiles: Sequence[_Profile],
    key: Callable[[OperatorTime], str],
    detail: Callable[[OperatorTime], str],
    code: bool = False,
) -> list[Row]:
    groups: dict[str, list[list[OperatorTime]]] = defaultdict(lambda: [[] for _ in profiles])
    for place, profile in enumerate(profiles):
        for entry in profile:
            groups[key(entry)][place].append(entry)
    highest = {name: max(sum(entry.ms for entry in entries) for entries in group) for name, group in groups.items()}
    longest = max(highest.values()) or 1

    def cell(entries: _Profile) -> Cell:
        ms, parts = sum(entry.ms for entry in entries), list(_totals(entries, detail).items())[:2]
        note = ", ".join(
            f"{name}\N{NO-BREAK SPACE}{words.percent(part / ms)}" for name, part in parts if part > 0.2 * ms
        )
        return Cell(_time(ms), bar=ms / longest, note=note) if entries else Cell()

    return [Row(name, list(map(cell, groups[name])), code=code) for name in sorted(groups, key=lambda n: -highest[n])]


def _costliest(profiles: Sequence[_Profile]) -> list[Row]:
    ranked = [list(_totals(profile, lambda entry: entry.operator).items()) for profile in profiles]
    return [
        Row(
            str(rank + 1),
            [Cell(r[rank][0], note=_time(r[rank][1]), style="code") if rank < len(r) else Cell() for r in ranked],
        )
        for rank in range(_MAX_OPERATORS)
    ]


def _time(ms: float) -> str:
    return words.milliseconds(ms) if ms >= 0.1 else f"{ms:.3f} ms"
