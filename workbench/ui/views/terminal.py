"""Comparisons as a terminal shows them. Users' text goes in as `Text`, never as markup."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from rich.console import Group, RenderableType
from rich.segment import Segment, Segments
from rich.style import Style
from rich.table import Table
from rich.text import Text

from workbench import words
from workbench.results.analysis import Analysis
from workbench.results.analysis.schema import Finding
from workbench.results.analysis.switch_ranking import ranking
from workbench.results.store import Summary
from workbench.runner import lacks_evidence
from workbench.ui.views import facts, switch_tables, tables
from workbench.ui.views.pairs_table import pairs_table
from workbench.ui.views.summary_table import details_table, summary_table

TONE_STYLES: dict[tables.Tone, str] = {"": "", "good": "green", "bad": "red", "warn": "yellow"}
_STYLES = {"problem": "red", "result": "", "warning": "yellow", "insight": "", "next": "cyan"}
_MARKS = {"problem": "✗", "result": "•", "warning": "!", "insight": "•", "next": "→"}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(text: object, style: str = "") -> Text:
    """Text that can neither style itself nor send commands to the terminal."""
    return Text(_CONTROL.sub("\ufffd", words.printable(str(text))), style=style)


def table(headers: Sequence[str], rows: Sequence[Sequence[object]], *, keep_whole: int = 1) -> Table:
    """A table whose cells fold rather than lose their ends. The first `keep_whole` columns stay on one line."""
    result = Table(box=None, pad_edge=False, header_style="bold")
    for position, header in enumerate(headers):
        result.add_column(plain(header), overflow="fold", no_wrap=position < keep_whole)
    for row in rows:
        result.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    return result


def comparison(analysis: Analysis, everything: bool = False) -> RenderableType:
    """The decision, the table and the main findings. `everything` adds what a page would fold."""
    record = analysis.record
    shown = [finding for finding in analysis.findings if everything or not finding.folded]
    parts: list[RenderableType] = [
        plain(f"{facts.title(record)}, on {record.experiment.device}", "dim"),
        *_ranking(analysis, everything),
        *_recommendation(analysis),
        *_tables(summary_table(analysis)),
        *(["", _findings(shown)] if shown else []),
        *(_details(analysis) if everything else []),
        "",
        *(plain(f"Log of {v.name}: {v.log}", "dim") for v in analysis.variants if v.log and v.status != "ok"),
    ]
    if said := facts.reuse(analysis):
        parts.append(plain(f"{said} --fresh reuses nothing.", "dim"))
    if not record.stored:
        return Group(*parts, plain("This result was not stored.", "red"))
    if not everything:
        more = facts.more_findings([finding for finding in analysis.findings if finding.folded])
        parts.append(plain(f"For all figures and {more}: ort-workbench show {record.id} --all", "dim"))
    stored = f"Stored as {record.id}. For a report: ort-workbench report {record.id} -o report.html"
    if lacks_evidence(record):
        stored += "\nThat also measures what there was no time for, such as activations and the time by operator."
    return Group(*parts, plain(stored, "dim"))


def _ranking(analysis: Analysis, everything: bool) -> list[RenderableType]:
    id, search = analysis.record.id, analysis.record.search
    if not (search and search.base):
        return []
    rest = []
    for title, why in switch_tables.unranked(search).items():
        if everything:
            rest += [f"{title}: {name}. {reason}" for name, reason in why.items()]
        elif title == switch_tables.LEFT_OUT:
            rest.append(f"{title}: {words.count(len(why), 'switch', 'switches')} that cannot apply here.")
        else:
            rest.append(f"{title}: {', '.join(why)}.")
    if changed := next((flip for flip in ranking(search) if flip.graph_index), None):
        graphs = shlex.join(f"{id}/{name}/execution" for name in (search.base, changed.variant))
        rest.append(f"For a graph's changes: ort-workbench diff {graphs}")
    ranked = [[row.label, *map(_said, row.cells)] for row in switch_tables.ranking_table(search).groups[0][1]]
    listed = [table(["switch", "speed", "peak memory", "graph"], ranked, keep_whole=0)] * bool(ranked)
    return ["", *listed, "", plain(switch_tables.caption(search)), *(plain(line, "dim") for line in rest)]


def _said(cell: tables.Cell) -> str:
    return cell.text or cell.note


def _findings(findings: Sequence[Finding]) -> RenderableType:
    grid = Table.grid(padding=(0, 1))
    grid.add_column()
    grid.add_column(overflow="fold")
    for finding in findings:
        grid.add_row(Text(_MARKS[finding.kind], _STYLES[finding.kind]), plain(finding.text, _STYLES[finding.kind]))
    return grid


def _tables(whole: tables.Table) -> list[RenderableType]:
    def text(cell: tables.Cell) -> Text:
        main = plain(replace(cell, note="") or ("" if cell.note else "–"), TONE_STYLES[cell.tone])
        return Text("\n").join(filter(None, [main, plain(cell.note, "dim")]))

    parts: list[RenderableType] = []
    for part in replace(whole, most_columns=4).parts():
        headers = [column if isinstance(column, str) else column.name for column in part.columns]
        rows = [[row.label, *map(text, row.cells)] for _, group in part.groups for row in group]
        parts += ["", table([part.corner, *headers], rows)]
    return parts


def _details(analysis: Analysis) -> list[RenderableType]:
    record, parts = analysis.record, _tables(details_table(analysis))
    if pairs := pairs_table(analysis):
        parts += _tables(pairs)
    if record.search and not record.search.base:
        tried = [
            (
                c.name,
                c.outcome,
                words.milliseconds(c.step_ms) if c.step_ms else "",
                words.size(c.peak_bytes) if c.peak_bytes else "",
                c.detail,
            )
            for c in record.search.candidates
        ]
        parts += ["", table(["tried", "outcome", "step", "peak memory", ""], tried, keep_whole=0)]
        parts += [plain(f"Left untried: {change}", "dim") for change in record.search.untried_changes]
    return parts


def history_table(summaries: Sequence[Summary]) -> RenderableType:
    rows = [
        (s.id, ", ".join([s.model, *s.settings]), s.state, f"{s.label}: {s.headline}" if s.label else s.headline)
        for s in summaries
    ]
    return table(["id", "model", "state", "result"], rows)


def sweep_table(sweep: dict[str, Any]) -> RenderableType:
    """A sweep's curve as bars, from its JSON."""
    results = [
        (p["value"], p["comparison"], v) for p in sweep["points"] for v in (p["comparison"] or {}).get("variants", [])
    ]
    valid = [v for _, _, v in results if v["status"] == "ok" and v["parity"]["verdict"] != "mismatch"]
    fastest = max((variant["samples_per_s"] or 0 for variant in valid), default=0)
    rows: list[list[object]] = []
    for value, found, variant in results:
        if variant in valid and (speed := variant["samples_per_s"]):
            figures = [
                words.number(speed),
                "█" * round(24 * speed / fastest) + " unchecked" * (variant["parity"]["verdict"] == "unchecked"),
                words.size(variant["memory"]["peak_bytes"]),
            ]
        else:
            figures = ["–", "mismatch" if variant["status"] == "ok" else variant["status"], "–"]
        rows.append([value, variant["name"], *figures, found["id"]])
    rows += [[p["value"], "", "–", "too large to try", "–", ""] for p in sweep["points"] if not p["comparison"]]
    fits = [plain(f"Largest {sweep['over']} that fits under {n}: {v:,}") for n, v in sweep["largest_that_fits"].items()]
    return Group(table([sweep["over"], "variant", "samples/s", "", "peak memory", "comparison"], rows), "", *fits)


def _recommendation(analysis: Analysis) -> list[RenderableType]:
    advised = analysis.recommendation
    # Left for the terminal to fold, since a line break would spoil it for pasting.
    paste = Segments([Segment(f"    {plain(advised.paste)}", Style(color="cyan")), Segment.line()])
    warning: list[RenderableType] = ["", plain(advised.warning, "bold red")] if advised.warning else []
    return [*warning, "", plain(advised.advice, "bold"), *([paste] if advised.paste else [])]
