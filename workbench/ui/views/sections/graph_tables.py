"""The graphs in figures: their sizes, their operators, their differences and what they could recompute."""

from pathlib import Path

from workbench import words
from workbench.errors import InputError
from workbench.experiment.graph import GraphSummary, RecomputePlan
from workbench.experiment.observations import STAGES
from workbench.results import graphs as onnx_graphs
from workbench.results.analysis import Analysis
from workbench.ui.views.graph_choices import STAGE_HELP
from workbench.ui.views.graph_picture import diff_html
from workbench.ui.views.markup import fragment
from workbench.ui.views.palette import Badge, badges
from workbench.ui.views.tables import Cell, Row, Table, cells

_COUNTS = {
    "forward": ("Forward", ""),
    "backward": ("Backward", ""),
    "fused": ("Fused", "each does the work of several"),
    "callbacks": ("Calls into PyTorch", ""),
    "recomputed": ("Recomputed", "run again in backward"),
}


def graphs(analysis: Analysis) -> str:
    pairs = zip(badges(analysis), analysis.record.variants, strict=True)
    shown = [(badge, measured.graphs) for badge, measured in pairs if measured.graphs]
    if not shown:
        return ""
    columns = [badge for badge, _ in shown]

    def counts(summaries: list[GraphSummary | None], field: str) -> list[Cell]:
        return cells((getattr(summary, field) if summary else None for summary in summaries), "{:,}".format)

    executed = [stages.get("execution") for _, stages in shown]
    by_stage = [Row(s, [_nodes(stages.get(s)) for _, stages in shown], STAGE_HELP[s], True) for s in STAGES]
    by_kind = [Row(label, counts(executed, field), hint) for field, (label, hint) in _COUNTS.items()]
    sizes = Table(columns, [("Nodes at each stage", by_stage), ("Nodes of the executed graph", by_kind)])
    differing, same = _operator_rows(executed)
    if differing:
        table = Table(columns, [*sizes.groups, ("Operator counts that differ", differing)])
        return fragment("tables", [table], "", {"Operator counts that are the same": Table(columns, [("", same)])})
    table = Table(columns, [*sizes.groups, ("Operator counts: the commonest", same[:10])])
    return fragment("tables", [table], "", {"The other operators": Table(columns, [("", same[10:])])})


def _nodes(summary: GraphSummary | None) -> Cell:
    """Without the constants, which the diff and the panes take for part of the nodes that read them."""
    return Cell(f"{summary.nodes - summary.operators.get('Constant', 0):,}") if summary else Cell()


def _operator_rows(executed: list[GraphSummary | None]) -> tuple[list[Row], list[Row]]:
    """The operators whose counts differ between the graphs, and the others; the commonest first."""
    present = [summary.operators for summary in executed if summary]
    names = sorted({name for found in present for name in found}, key=lambda n: (-max(f.get(n, 0) for f in present), n))
    differing: list[Row] = []
    same: list[Row] = []
    for name in names:
        first, row = present[0].get(name, 0), []
        for summary in executed:
            count = summary.operators.get(name, 0) if summary else None
            change = "" if count is None or count == first else f"{count - first:+,}".replace("-", "−")
            row.append(Cell() if count is None else Cell(f"{count:,}", tag=change))
        (differing if any(cell.tag for cell in row) else same).append(Row(name, row, code=True))
    return differing, same


def graph_diff(before: str | Path, after: str | Path, before_label: str, after_label: str, regions: int = 24) -> str:
    """The picture of what changed between two `.onnx` files, or why they cannot be read."""
    try:
        found = onnx_graphs.diff(onnx_graphs.load(Path(before)), onnx_graphs.load(Path(after)))
    except InputError as error:
        return fragment("notice", str(error), "bad")
    picture = diff_html(found, before_label, after_label, max_regions=regions)
    return f'<div class="tex2jax_ignore mathjax_ignore">{picture}</div>'


def recompute_plans(analysis: Analysis) -> str:
    alike: dict[tuple[RecomputePlan, ...], list[Badge]] = {}
    for badge, measured in zip(badges(analysis), analysis.record.variants, strict=True):
        if measured.recompute_plans:
            alike.setdefault(measured.recompute_plans, []).append(badge)
    caption = (
        "Results that ORT can compute again in the backward pass instead of keeping them. Savings are ORT's own upper "
        "estimates, at the first batch's shapes. To choose plans, run `ort:recompute_plans=ID+ID`."
    )
    tables = [(sharing, _plans(plans)) for plans, sharing in alike.items()]
    return fragment("by_variant", tables, caption) if tables else ""


def _plans(plans: tuple[RecomputePlan, ...]) -> Table:
    largest = max(plan.saved_bytes or 0 for plan in plans) or 1
    rows = []
    for plan in sorted(plans, key=lambda plan: -(plan.saved_bytes or 0)):
        saved = Cell("size unknown", style="faint")
        if plan.saved_bytes is not None:
            saved = Cell(words.size(plan.saved_bytes), bar=plan.saved_bytes / largest)
        state = Cell(tag="recomputed", tone="good") if plan.active else Cell("kept", style="faint")
        rows.append(Row(plan.subgraph, [Cell(f"{plan.count:,}"), saved, state, Cell(plan.id, style="code")]))
    return Table(["Count", "Saves", "Now", "Id"], [("", rows)], "Subgraph")
