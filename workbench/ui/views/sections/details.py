"""The evidence behind the verdicts on parity and memory, and behind tune's choice."""

from collections.abc import Callable

from workbench import words
from workbench.experiment.observations import InPyTorch
from workbench.results.analysis import Analysis
from workbench.results.analysis.insights import place_of
from workbench.results.analysis.schema import Difference, Memory, Parity
from workbench.ui.views.markup import fragment
from workbench.ui.views.palette import badges
from workbench.ui.views.plots.search import pareto
from workbench.ui.views.summary_table import TONES, tagged
from workbench.ui.views.tables import Cell, Row, Table, cells

_MOST_PLACES = 30


def parity(analysis: Analysis) -> str:
    experiment = analysis.record.experiment
    checks = [
        (badge, v.parity, TONES[v.parity.verdict], _errors(v.parity), measured.ort.mends if measured.ort else ())
        for badge, v, measured in zip(badges(analysis), analysis.variants, analysis.record.variants, strict=True)
        if not experiment.is_reference(experiment.variants[badge.index])
    ]
    caption = (
        "An error is the norm of the difference from eager's value, as a share of that value, at the step where it was "
        "worst. The gradients listed came closest to their tolerance, or went furthest beyond it."
    )
    return fragment("parity", checks, caption) if checks else ""


def _errors(parity: Parity) -> Table:
    differences = [parity.loss, *parity.gradients] if parity.loss else []
    rows = [Row(found.name, _difference(found, parity), code=found is not parity.loss) for found in differences]
    return Table(["Error", "Tolerance", "Share of the tolerance", "Step"], [("", rows)], "Value")


def _difference(found: Difference, parity: Parity) -> list[Cell]:
    if found.error is not None and found.error <= found.tolerance:
        share = found.error / found.tolerance if found.tolerance else 0.0
        used = Cell(words.percent(share) if share >= 0.001 else "under 0.1%", bar=share)
    else:
        used = Cell(tag="beyond", tone="bad" if parity.verdict == "mismatch" else "warn")
    error = "NaN, infinite or misshapen" if found.error is None else f"{found.error:.1e}"
    return [Cell(error), Cell(f"{found.tolerance:.1e}"), used, Cell(str(found.step))]


def left_to_pytorch(analysis: Analysis) -> str:
    def row(found: InPyTorch) -> Row:
        share = words.percent(found.share) if found.share else ""
        return Row(place_of(found), [Cell(found.reason), Cell(share, bar=found.share or None)], found.source, code=True)

    tables = [
        (
            [badge],
            Table(["Why", "Share"], [("", list(map(row, measured.ort.in_pytorch[:_MOST_PLACES])))], "Run by PyTorch"),
        )
        for badge, measured in zip(badges(analysis), analysis.record.variants, strict=True)
        if measured.ort and measured.ort.in_pytorch
    ]
    caption = (
        f"What ORT left to PyTorch, up to {_MOST_PLACES} places for each variant. The share is of the matrix and "
        "convolution arithmetic. A place with none only divides ORT's work into two graphs."
    )
    return fragment("by_variant", tables, caption) if tables else ""


def memory(analysis: Analysis) -> str:
    memories = [variant.memory for variant in analysis.variants]
    if not any(found.peak_bytes for found in memories):
        return ""

    def row(label: str, hint: str, get: Callable[[Memory], int | None]) -> Row:
        return Row(label, cells(map(get, memories), words.size), hint)

    def part(field: str) -> Callable[[Memory], int | None]:
        return lambda found: max((getattr(point, field) for point in found.timeline), default=None)

    ranks = [found.peak_bytes_by_rank if len(found.peak_bytes_by_rank) > 1 else () for found in memories]
    peaks = [
        row("Peak", "during steady steps", lambda m: m.peak_bytes),
        Row("Peak by rank", [Cell(", ".join(map(words.size, sizes))) for sizes in ranks]),
        row("Peak in set-up", "export or compilation, and the first step", lambda m: m.setup_peak_bytes),
        row("Before the model", "with the libraries loaded", lambda m: m.idle_bytes),
        row("Charged by the driver", "with the CUDA context", lambda m: m.device_bytes),
    ]
    live = [
        row("Activations", "held from forward to backward", lambda m: m.activation_bytes),
        row("Weights", "parameters and buffers", part("weights_bytes")),
        row("Gradients", "", part("gradients_bytes")),
        row("Optimizer state", "", part("optimizer_bytes")),
    ]
    on_gpu = analysis.record.experiment.device.startswith("cuda")
    pool = "what torch's pool reserves on the GPU (none is given where ORT has a pool of its own)"
    counted = pool if on_gpu else "the resident memory of the whole process"
    caption = (
        f"Peaks are {counted}, with the variant's own allocator settings: what you would see. Live allocations count "
        "ORT's as well as torch's, and leave out what an allocator keeps in reserve."
    )
    return fragment("tables", [Table(badges(analysis), [("", peaks), ("Live allocations", live)])], caption)


def candidates(analysis: Analysis) -> str:
    search = analysis.record.search
    if search is None or search.base:
        return ""
    front = {candidate.name for candidate in pareto(search.candidates)}
    goal = "step_ms" if search.goal == "speed" else "peak_bytes"
    rows = []
    for candidate in sorted(search.candidates, key=lambda c: (c.outcome != "measured", getattr(c, goal) or 0)):
        if candidate.name == analysis.best:
            outcome = Cell(tag="best", tone="good", note=candidate.detail)
        elif candidate.outcome == "measured":
            outcome = Cell(tag="on the frontier" if candidate.name in front else "measured", note=candidate.detail)
        else:
            outcome = tagged(candidate.outcome, note=candidate.detail)
        valid = candidate.outcome not in ("mismatch", "failed")
        figures = [*cells([candidate.step_ms], words.milliseconds), *cells([candidate.peak_bytes], words.size)]
        rows.append(Row(candidate.name, [*(figures if valid else [Cell(), Cell()]), outcome], code=True))
    cap = f", under a cap of {words.size(search.memory_cap_bytes)}" if search.memory_cap_bytes else ""
    caption = f"The goal was {search.goal}{cap}. These figures come from short trials and only guided the search."
    if search.untried:
        which = f": {', '.join(f'`{change}`' for change in search.untried_changes)}" if search.untried_changes else ""
        caption += f" The budget had no room for {words.count(search.untried, 'more candidate')}{which}."
    return fragment("tables", [Table(["Step", "Peak", "Outcome"], [("", rows)], "Candidate")], caption)
