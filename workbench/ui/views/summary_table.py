"""A result's tables, with a column for each variant: the figures that decide, and the details with the switches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from workbench import words
from workbench.experiment.spec import Variant
from workbench.experiment.switches import Effective, implied_by, value_text
from workbench.experiment.switches.table import ALL_SWITCHES, switches_of
from workbench.results.analysis import Analysis, repair, soundness, speeds
from workbench.results.analysis.schema import Speedup, VariantResult
from workbench.ui.views.palette import Badge, badges, fault_of
from workbench.ui.views.tables import Cell, Row, Table, Tone, cells

DETAILS = "More figures, and the switches"
_ARITHMETIC = "of the matrix arithmetic"
TONES: dict[str, Tone] = {
    **dict.fromkeys(("faster", "match", "applied"), "good"),
    **dict.fromkeys(("mismatch", "failed", "timed_out", "out_of_memory"), "bad"),
    **dict.fromkeys(("slower", "unchecked", "no_effect", "fell_back", "cancelled", "over_cap"), "warn"),
}


@dataclass(frozen=True)
class Column:
    badge: Badge
    asked: Variant
    result: VariantResult
    is_reference: bool
    device: str

    @classmethod
    def of(cls, analysis: Analysis, index: int, place: int) -> "Column":
        """The variant at `index`, lettered and coloured for the table's column at `place`."""
        experiment, result = analysis.record.experiment, analysis.variants[index]
        asked = experiment.variants[index]
        badge = Badge(place, result.name, fault_of(result))
        return cls(badge, asked, result, experiment.is_reference(asked), experiment.device)


def tagged(word: str, text: str = "", note: str = "") -> Cell:
    return Cell(text, tag=word.replace("_", " "), tone=TONES.get(word, ""), note=note)


def parity_cell(result: VariantResult) -> Cell:
    parity = result.parity
    if parity.verdict == "mismatch":
        return tagged(parity.verdict, note=soundness.cause(parity))
    if parity.verdict != "match":
        return tagged(parity.verdict, note=parity.reason)
    if parity.buffers:
        return Cell(tag="match", tone="warn", note=f"but {words.count(len(parity.buffers), 'buffer')} drifted")
    return tagged("match", note=parity.caveat)


def speed_cell(speedup: Speedup, variant: VariantResult, baseline: VariantResult) -> Cell:
    said = speeds.verdict(speedup, variant, baseline)
    tone = TONES.get(said, "") if said == speedup.verdict else TONES["unchecked"]
    return Cell(speeds.factor(speedup), tag=said, tone=tone, note=speeds.interval(speedup))


def summary_table(analysis: Analysis) -> Table:
    """Its messages are short, since the recommendation and the findings give them whole."""
    columns, advised = _columns(analysis), analysis.recommendation.variant
    status, parity = verdict_rows(columns)
    lines = [
        replace(cell, note=soundness.line(result.parity)) if result.parity.verdict == "mismatch" else cell
        for cell, result in zip(parity.cells, analysis.variants, strict=True)
    ]
    rows = [replace(status, cells=[replace(cell, note="") for cell in status.cells]), replace(parity, cells=lines)]
    if len(columns) > 1:
        is_tuned = analysis.record.search and not analysis.record.search.base
        chosen = advised if is_tuned and advised == analysis.best else None
        rows.append(Row("Speed-up", [_speedup(column, analysis.variants[0], chosen) for column in columns]))
    return Table([column.badge for column in columns], [("", [*rows, *figure_rows(columns)])]).filled()


def details_table(analysis: Analysis) -> Table:
    columns = _columns(analysis)
    return Table([column.badge for column in columns], [("", detail_rows(columns)), *switch_groups(columns)]).filled()


def _columns(analysis: Analysis) -> list[Column]:
    return [Column.of(analysis, badge.index, badge.number) for badge in badges(analysis)]


def verdict_rows(columns: Sequence[Column]) -> list[Row]:
    results = [column.result for column in columns]
    troubled = any(result.status != "ok" for result in results)
    return [
        Row("Status", [tagged(r.status, note=r.message) if troubled else Cell() for r in results]),
        Row("Same training?", [_parity(column.result, column.is_reference) for column in columns]),
    ]


def figure_rows(columns: Sequence[Column], *, together: bool = True) -> list[Row]:
    """Bars invite a comparison, so only variants that ran `together`, and soundly, get them."""
    results = [column.result for column in columns]
    compared = together and any(result.speedup for result in results)

    def row(label: str, get: Callable[[VariantResult], float | None]) -> Row:
        longest = max((get(r) or 0 for r in results if not fault_of(r)), default=0) if together else None
        pairs = zip(results, cells(map(get, results), words.size, longest), strict=True)
        return Row(label, [replace(cell, bar=None, style="faint") if fault_of(r) else cell for r, cell in pairs])

    return [
        Row("Step time", [_step(result, compared) for result in results]),
        row("Peak memory", lambda r: r.memory.peak_bytes),
        row("Activations", lambda r: r.memory.activation_bytes),
        Row("Set-up", [_setup(result, together) for result in results]),
        Row("Evaluation loss", [_evaluation(result) for result in results], "the final weights, in plain PyTorch"),
    ]


def detail_rows(columns: Sequence[Column]) -> list[Row]:
    results = [column.result for column in columns]

    def row(label: str, get: Callable[[VariantResult], float | None], form: Callable[[float], str]) -> Row:
        pairs = zip(results, cells(map(get, results), form), strict=True)
        return Row(label, [replace(cell, style="faint") if fault_of(r) else cell for r, cell in pairs])

    return [
        row("Samples a second", lambda r: r.samples_per_s, words.number),
        row("Tokens a second", lambda r: r.tokens_per_s, words.number),
        row("Forward", lambda r: r.timing.forward_ms if r.timing else None, words.milliseconds),
        row("Backward", lambda r: r.timing.backward_ms if r.timing else None, words.milliseconds),
        row("Optimizer", lambda r: r.timing.optimizer_ms if r.timing else None, words.milliseconds),
        row("Peak in set-up", lambda r: r.memory.setup_peak_bytes, words.size),
        Row("Peak by rank", [_ranks(result) for result in results]),
        Row("Loss", [_loss(result) for result in results]),
        Row("Skipped", [Cell(words.percent(r.skipped_share) if r.skipped_share else "") for r in results], _ARITHMETIC),
        Row("Run by ORT", [_ort_share(result, results) for result in results], _ARITHMETIC),
        Row("On ORT's kernels", [_device_share(result) for result in results]),
    ]


def switch_groups(columns: Sequence[Column]) -> list[tuple[str, list[Row]]]:
    values = [_effective(column.asked, column.device) for column in columns]
    differing, shared = [], []
    for name in dict.fromkeys(name for found in values for name in found):
        in_use = [found for column, found in zip(columns, values, strict=True) if _takes(column, name)]
        row = Row(name, [_switch(c, name, found) for c, found in zip(columns, values, strict=True)], code=True)
        if len(in_use) == 1 or len({found[name].value if name in found else None for found in in_use}) > 1:
            differing.append(row)
        elif any(name in column.asked.switches for column in columns):
            shared.append(row)
    return [("Switches that differ", differing), ("Set alike wherever they apply", shared)]


def _takes(column: Column, name: str) -> bool:
    """A switch that this release no longer knows was one of ORT's."""
    return column.asked.backend in (ALL_SWITCHES[name].backends if name in ALL_SWITCHES else ("ort",))


def _effective(variant: Variant, device: str) -> dict[str, Effective]:
    """The switches that are not simply at their default, those that were set first."""
    explicit = {name: Effective(value, "explicit") for name, value in variant.switches.items()}
    return explicit | implied_by(variant.switches, device, variant.backend)


def _switch(column: Column, name: str, found: dict[str, Effective]) -> Cell:
    if not _takes(column, name):
        return Cell()
    if name not in found:
        if "json_config_path" in found:
            return Cell(note="the default, unless its JSON file sets it")
        table = switches_of(column.asked.backend)
        default = value_text(table[name].default) if name in table else ""
        return Cell(f"{default or 'none'} (default)", style="faint")
    text = value_text(found[name].value) or "none"
    if found[name].source == "implied":
        return Cell(text, note=f"follows from {found[name].detail}", style="code")
    effect = column.result.switches[name]
    return replace(tagged(effect.effect, text, effect.reason), style="code")


def _parity(result: VariantResult, is_reference: bool) -> Cell:
    if is_reference and result.status == "ok":
        return Cell("the reference", style="faint")
    if result.parity.verdict == "unchecked" and not speeds.is_unchecked(result):
        return Cell()
    return parity_cell(result)


def _speedup(column: Column, baseline: VariantResult, best: str | None) -> Cell:
    result, won = column.result, " · tune's choice" if column.result.name == best else ""
    if result.speedup:
        cell = speed_cell(result.speedup, result, baseline)
        return replace(cell, note=cell.note + won, style="large")
    if result.provisional_ratio:
        return Cell(speeds.roughly(result.provisional_ratio), tag=speeds.provisional(result, baseline))
    if result is baseline and not repair.has_fault(result):
        return Cell(f"the baseline{won}", style="faint")
    return Cell(note=f"not shown: {column.badge.fault}" if column.badge.fault else "")


def _step(result: VariantResult, compared: bool) -> Cell:
    """A time's own interval holds the machine's drift, which cancels in a ratio. Beside one, it would mislead."""
    if (timing := result.timing) is None:
        return Cell()
    if repair.has_fault(result):
        return Cell(words.milliseconds(timing.step_ms), note="not comparable", style="faint")
    low, high = timing.step_low_ms, timing.step_high_ms
    note = words.interval(low, high, " ms") if low and high and not compared else ""
    return Cell(words.milliseconds(timing.step_ms), note=note)


def _ranks(result: VariantResult) -> Cell:
    peaks = result.memory.peak_bytes_by_rank
    return Cell(", ".join(map(words.size, peaks))) if len(peaks) > 1 else Cell()


def _setup(result: VariantResult, together: bool) -> Cell:
    if result.setup_s is None:
        return Cell()
    steps = result.break_even_steps if together else None
    note = f"paid back after {words.count(steps, 'step')}" if steps else ""
    return Cell(f"{result.setup_s:.1f} s", note=note, style="faint" if fault_of(result) else "")


def _evaluation(result: VariantResult) -> Cell:
    found = result.evaluation
    return Cell(f"{found.loss:.4g}") if found and found.loss is not None else Cell()


def _ort_share(result: VariantResult, results: Sequence[VariantResult]) -> Cell:
    """Worth a row only if some variant may have left work to PyTorch."""
    telling = any(r.ort_share not in (None, 1) or r.switches.keys() & {"capture", "recipe"} for r in results)
    return Cell(words.percent(result.ort_share)) if telling and result.ort_share is not None else Cell()


def _device_share(result: VariantResult) -> Cell:
    if (share := result.device_share) is None:
        return Cell()
    return Cell(f"{words.percent(share.operators)} of the operators", note=f"{words.percent(share.time)} of their time")


def _loss(result: VariantResult) -> Cell:
    if not result.losses:
        return Cell()
    return Cell(f"{result.losses[0]:.4g} → {result.losses[-1]:.4g}", note=words.count(len(result.losses), "step"))
