"""Comparisons as a terminal shows them. Users' text goes in as `Text`, never as markup."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from rich.console import Group, RenderableType
from rich.segment import Segment, Segments
from rich.style import Style
from rich.table import Table
from rich.text import Text

from workbench import words
from workbench.results.analysis import Analysis, speeds
from workbench.results.analysis.schema import VariantResult
from workbench.results.store import Summary
from workbench.ui.views import facts
from workbench.ui.views.pairs_table import pairs_table
from workbench.ui.views.summary_table import parity_cell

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


def comparison(analysis: Analysis) -> RenderableType:
    """The decision first, and the findings; then the figures, a column for each variant."""
    record = analysis.record
    what = record.workload.description if record.workload else record.experiment.workload.model
    findings = Table.grid(padding=(0, 1))
    findings.add_column()
    findings.add_column(overflow="fold")
    for finding in analysis.findings:
        findings.add_row(Text(_MARKS[finding.kind], _STYLES[finding.kind]), plain(finding.text, _STYLES[finding.kind]))
    parts: list[RenderableType] = [
        plain(f"{what}, on {record.experiment.device}", "dim"),
        *_recommendation(analysis),
        "",
        findings,
    ]
    for start in range(0, len(analysis.variants), 4):
        variants = analysis.variants[start : start + 4]
        columns = [_figures(variant, analysis.variants[0]) for variant in variants]
        rows = [
            [name, *(column[name] or "–" for column in columns)] for name in columns[0] if any(c[name] for c in columns)
        ]
        parts += ["", table(["", *(variant.name for variant in variants)], rows)]
    if pairs_table(analysis):
        parts += ["", _pairs(analysis)]
    if effects := [(v.name, name, e.effect, e.reason) for v in analysis.variants for name, e in v.switches.items()]:
        parts += ["", table(["variant", "switch", "effect", "evidence"], effects, keep_whole=0)]
    if record.search:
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
    parts += [plain(f"Log of {v.name}: {v.log}", "dim") for v in analysis.variants if v.log and v.status != "ok"]
    stored = plain(f"Stored as {record.id}. For a report: ort-workbench report {record.id} -o report.html", "dim")
    reuse = [plain(f"{said} --fresh reuses nothing.", "dim")] if (said := facts.reuse(analysis)) else []
    return Group(*parts, "", *reuse, stored if record.stored else plain("This result was not stored.", "red"))


def history_table(summaries: Sequence[Summary]) -> RenderableType:
    rows = [(s.id, s.model, s.state, f"{s.label}: {s.headline}" if s.label else s.headline) for s in summaries]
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
    return ["", plain(advised.advice, "bold"), *([paste] if advised.paste else [])]


def _pairs(analysis: Analysis) -> RenderableType:
    named = {variant.name: variant for variant in analysis.variants}
    rows = [
        (p.variant, p.baseline, speeds.label(p, named[p.variant], named[p.baseline]), speeds.interval(p))
        for p in analysis.pairs
    ]
    return table(["variant", "against", "speed", ""], rows, keep_whole=0)


def _figures(variant: VariantResult, baseline: VariantResult) -> dict[str, str]:
    timing, speedup, memory = variant.timing, variant.speedup, variant.memory

    def shown(value: float | None, form: Callable[[float], str]) -> str:
        return "" if value is None else form(value)

    phases = (timing.forward_ms, timing.backward_ms, timing.optimizer_ms) if timing else (None, None, None)
    return {
        "status": variant.status,
        "parity": str(parity_cell(variant)) if variant.parity.verdict == "match" else variant.parity.verdict,
        "speed-up": speeds.label(speedup, variant, baseline) if speedup else "",
        "  99% interval": speeds.interval(speedup).removeprefix("99% interval ") if speedup else "",
        "step": shown(variant.step_ms, words.milliseconds),
        "  forward": shown(phases[0], words.milliseconds),
        "  backward": shown(phases[1], words.milliseconds),
        "  optimizer": shown(phases[2], words.milliseconds),
        "samples/s": shown(variant.samples_per_s, words.number),
        "tokens/s": shown(variant.tokens_per_s, words.number),
        "set-up": shown(variant.setup_s, lambda seconds: f"{seconds:.1f} s"),
        "paid back at step": shown(variant.break_even_steps, "{:,}".format),
        "peak memory": shown(memory.peak_bytes, words.size),
        "  by rank": ", ".join(map(words.size, memory.peak_bytes_by_rank))
        if len(memory.peak_bytes_by_rank) > 1
        else "",
        "  during set-up": shown(memory.setup_peak_bytes, words.size),
        "activations": shown(memory.activation_bytes, words.size),
        "run by ORT": shown(variant.ort_share, words.percent),
        "loss": f"{variant.losses[0]:.4g} → {variant.losses[-1]:.4g} ({len(variant.losses):,} steps)"
        if variant.losses
        else "",
        "  in evaluation": shown(variant.evaluation.loss if variant.evaluation else None, "{:.4g}".format),
    }
