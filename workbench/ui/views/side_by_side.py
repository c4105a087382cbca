"""Variants from different comparisons, side by side."""

from collections.abc import Callable, Sequence

from workbench.errors import InputError
from workbench.experiment.record import Record
from workbench.experiment.spec import MAX_VARIANTS
from workbench.results.analysis import Analysis
from workbench.ui.views import facts
from workbench.ui.views.rendering import fragment
from workbench.ui.views.summary_table import Column, figure_rows, switch_groups, verdict_rows
from workbench.ui.views.tables import Cell, Row, Table


def side_by_side(picks: Sequence[tuple[Analysis, int]]) -> str:
    """A column for each pick of a comparison and the position of one of its variants. It shows no speed-up."""
    if len(picks) > MAX_VARIANTS:
        raise InputError(f"At most {MAX_VARIANTS} variants fit side by side, not {len(picks)}. Choose fewer.")
    if not picks:
        return ""
    columns = [Column.of(analysis, index, place) for place, (analysis, index) in enumerate(picks)]
    records = [analysis.record for analysis, _ in picks]
    workloads, environments = _differences(records, facts.workload), _differences(records, facts.environment)

    warnings = []
    if len({record.id for record in records}) > 1:
        warnings.append(
            "These variants were not timed together. A machine's speed drifts from one run to the next, so no speed-up "
            "is shown. For a verdict, run them in one comparison."
        )
    for what, rows in (("The workloads", workloads), ("The machines or their software", environments)):
        if rows:
            warnings.append(f"{what} differ: {', '.join(row.label for row in rows)}.")
    source = Row("Comparison", [Cell(a.label or facts.title(a.record), note=a.record.id) for a, _ in picks])
    groups = [
        ("", [source, *verdict_rows(columns), *figure_rows(columns, together=False)]),
        *switch_groups(columns),
        ("Workloads that differ", workloads),
        ("Hardware and versions that differ", environments),
    ]
    return fragment("across", warnings, Table([column.look for column in columns], groups))


def _differences(records: list[Record], describe: Callable[[Record], dict[str, str]]) -> list[Row]:
    described = [describe(record) for record in records]
    values = {name: [found.get(name, "") for found in described] for each in described for name in each}
    return [Row(name, list(map(Cell, texts))) for name, texts in values.items() if len(set(texts)) > 1]
