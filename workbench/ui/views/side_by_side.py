"""Variants from different comparisons, side by side."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from workbench.errors import InputError
from workbench.experiment.record import Record
from workbench.experiment.spec import MAX_VARIANTS
from workbench.results.analysis import Analysis, speeds
from workbench.ui.views import facts
from workbench.ui.views.markup import fragment
from workbench.ui.views.summary_table import Column, detail_rows, figure_rows, speed_cell, switch_groups, verdict_rows
from workbench.ui.views.tables import Cell, Row, Table


def side_by_side(picks: Sequence[tuple[Analysis, int]]) -> str:
    """A column for each pick of a comparison and the position of one of its variants.

    Only variants that were timed together get a speed-up.
    """
    if len(picks) > MAX_VARIANTS:
        raise InputError(f"At most {MAX_VARIANTS} variants fit side by side, not {len(picks)}. Choose fewer.")
    if not picks:
        return ""
    columns = [Column.of(analysis, index, place) for place, (analysis, index) in enumerate(picks)]
    records = [analysis.record for analysis, _ in picks]
    workloads, environments = _differences(records, facts.workload), _differences(records, facts.environment)

    warnings, together = [], len({record.id for record in records}) == 1
    if not together:
        warnings.append(
            "Variants of different comparisons were not timed together. A machine's speed drifts from one run to the "
            "next, so no speed-up is shown between them. For a verdict, run them in one comparison."
        )
    for what, rows in (("The workloads", workloads), ("The machines or their software", environments)):
        if rows:
            warnings.append(f"{what} differ: {', '.join(row.label for row in rows)}.")
    source = Row("Comparison", [Cell(a.label or facts.title(a.record), note=a.record.id) for a, _ in picks])
    speedups = Row("Speed-up", [_speedup(picks, columns, place) for place in range(len(picks))])
    groups = [
        (
            "",
            [source, *verdict_rows(columns), speedups, *figure_rows(columns, together=together), *detail_rows(columns)],
        ),
        *switch_groups(columns),
        ("Workloads that differ", workloads),
        ("Hardware and versions that differ", environments),
    ]
    return fragment(
        "side_by_side", warnings, Table([column.badge for column in columns], groups, most_columns=MAX_VARIANTS)
    )


def _speedup(picks: Sequence[tuple[Analysis, int]], columns: Sequence[Column], place: int) -> Cell:
    """Against the first sound column of the same comparison."""
    analysis, column = picks[place][0], columns[place]
    mates = [other for other, (of, _) in zip(columns, picks, strict=True) if of.record.id == analysis.record.id]
    if len(mates) < 2:
        return Cell()
    if column.badge.fault:
        return Cell(note=f"not shown: {column.badge.fault}")
    baseline = next(mate for mate in mates if not mate.badge.fault)
    if baseline is column:
        return Cell("the baseline", style="faint")
    if (speedup := speeds.between(analysis.pairs, baseline.result, column.result)) is None:
        return Cell(note="too few timings")
    cell = speed_cell(speedup, column.result, baseline.result)
    return replace(cell, note=f"against {baseline.badge.letter}; {cell.note}", style="large")


def _differences(records: list[Record], describe: Callable[[Record], dict[str, str]]) -> list[Row]:
    described = [describe(record) for record in records]
    values = {name: [found.get(name, "") for found in described] for each in described for name in each}
    return [Row(name, list(map(Cell, texts))) for name, texts in values.items() if len(set(texts)) > 1]
