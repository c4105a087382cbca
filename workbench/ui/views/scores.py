"""A variant's row on the scoreboard. Its cells may come from several comparisons of one workload."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from workbench import words
from workbench.experiment.graph import GraphSummary
from workbench.experiment.spec import Variant
from workbench.results.analysis import Analysis, repair, soundness, speeds
from workbench.results.analysis.memory import peak_change
from workbench.results.analysis.schema import VariantResult
from workbench.ui.views.markup import render
from workbench.ui.views.palette import Badge
from workbench.ui.views.summary_table import parity_cell, speed_cell, tagged
from workbench.ui.views.tables import Cell

COLUMNS = ("Same training?", "Against the baseline", "Against its origin", "Peak memory", "Graph")
_EMPTY = Cell()


@dataclass(frozen=True)
class Measured:
    """A variant in one comparison, which may still be running."""

    analysis: Analysis
    index: int

    @property
    def result(self) -> VariantResult:
        return self.analysis.variants[self.index]

    @property
    def asked(self) -> Variant:
        return self.analysis.record.experiment.variants[self.index]

    @property
    def graph(self) -> GraphSummary | None:
        return self.analysis.record.variants[self.index].graphs.get("execution")

    @property
    def has_fault(self) -> bool:
        return repair.has_fault(self.result)

    def beside(self, is_wanted: Callable[[Variant], bool]) -> "Measured | None":
        """Another variant of the same comparison."""
        asked = enumerate(self.analysis.record.experiment.variants)
        return next((Measured(self.analysis, at) for at, found in asked if at != self.index and is_wanted(found)), None)


@dataclass(frozen=True)
class Score:
    badge: Badge
    stage: str = ""
    """What a run is doing with it now."""
    origin: Badge | str | None = None
    """The variant that it came from: its row, or its name if it has none."""
    is_void: bool = False
    """Whether it has no figures to rank: it failed, trains something else, or is out of date. `training` says which."""
    training: Cell = _EMPTY
    speed: Cell = _EMPTY
    origin_speed: Cell = _EMPTY
    memory: Cell = _EMPTY
    graph: Cell = _EMPTY
    graph_of: Measured | None = None
    graph_before: Measured | None = None
    """Where the two graphs behind `graph` are."""

    @property
    def graphs_differ(self) -> bool:
        before, after = (each and each.graph for each in (self.graph_before, self.graph_of))
        return bool(before and after and before.fingerprint != after.fingerprint)

    @property
    def cells(self) -> tuple[Cell, ...]:
        """One for each of `COLUMNS`."""
        return self.training, self.speed, self.origin_speed, self.memory, self.graph


def table(rows: Sequence[Score]) -> str:
    """As HTML with no controls."""
    return render("scores.html", rows=rows, columns=COLUMNS)


def cell(item: Cell) -> str:
    return render("score_cell.html", item=item)


def training(own: Measured) -> Cell:
    record, result = own.analysis.record, own.result
    if result.status in repair.OUTCOMES:
        return tagged(result.status, note=result.message)
    if record.experiment.is_reference(record.experiment.variants[own.index]):
        return Cell("the reference", style="faint")
    check = record.variants[own.index].check
    if result.parity.verdict == "unchecked" and record.state == "running" and not (check and check.complete):
        return Cell("not checked yet", style="faint")
    found = parity_cell(result)
    return replace(found, note=found.note[max(0, found.note.find(soundness.line(result.parity))) :])  # Less its folder.


def out_of_date(why: str) -> Cell:
    return Cell(tag="out of date", tone="warn", note=f"{why} since this was measured. Run it again.")


def baseline(own: Measured) -> Cell:
    step_ms = own.result.step_ms
    return Cell("the baseline", note=f"{words.milliseconds(step_ms)} a step" if step_ms else "", style="faint")


def speed(own: Measured, other: Measured) -> Cell:
    """Both are of one comparison."""
    if found := speeds.between(own.analysis.pairs, other.result, own.result):
        whole = speed_cell(found, own.result, other.result)
        return replace(whole, note=whole.note.replace("% interval ", "%: "))
    ours, theirs = own.result.step_ms, other.result.step_ms
    if own.has_fault or other.has_fault:
        return Cell(note=f"not shown: {other.result.name} did not train correctly" if other.has_fault else "")
    if not (ours and theirs and own.analysis.record.interleaved):
        return Cell()
    ratio = (own.result.provisional_ratio if other.index == 0 else None) or theirs / ours
    return Cell(speeds.roughly(ratio), tag=speeds.provisional(own.result, other.result))


def memory(own: Measured, base: Measured | None) -> Cell:
    if not (peak := own.result.memory.peak_bytes):
        return Cell()
    cell = Cell(words.size(peak), style="faint" if own.has_fault else "")
    notes = []
    if not own.has_fault and base and base.result.memory.peak_bytes:
        change = peak_change(own.result, base.result)
        notes.append(f"{words.percent(abs(change))} {'more' if change > 0 else 'less'}" if change else "about the same")
    if held := own.result.memory.activation_bytes:
        notes.append(f"activations {words.size(held)}")
    return replace(cell, note="; ".join(notes))


def graph(own: Measured, origin: Measured | None) -> Cell:
    """From the stored counts, since loading the graphs for a diff would take time from a measurement."""
    after, before = own.graph, origin.graph if origin else None
    if after is None:
        return Cell()
    report = own.analysis.record.variants[own.index].ort
    if report and report.graph_count > 1:
        return Cell(words.count(report.graph_count, "graph"))
    if before is None:
        return Cell(words.count(after.nodes, "node"), note=f"{after.fused:,} fused")
    if before.fingerprint == after.fingerprint:
        return Cell("no change", style="faint")
    changes = [
        after.operators.get(name, 0) - before.operators.get(name, 0) for name in before.operators | after.operators
    ]
    more, fewer = sum(max(change, 0) for change in changes), sum(max(-change, 0) for change in changes)
    said = " ".join(f"{sign}{count:,}" for sign, count in (("+", more), ("\N{MINUS SIGN}", fewer)) if count)
    return Cell(f"{said} nodes" if said else "rewired", note=f"from {before.nodes:,} to {after.nodes:,}")
