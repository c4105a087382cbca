"""Memory in words. The peak always comes first, so that a saving in one part never hides a cost in the whole."""

from collections.abc import Iterator

from workbench import words
from workbench.experiment.record import Record
from workbench.results.analysis.schema import Finding, VariantResult

_MIB = 1 << 20


def peak_change(variant: VariantResult, baseline: VariantResult) -> float:
    """The share by which its peak is higher; 0 if that is unknown, or too little to matter."""
    return _change(variant.memory.peak_bytes, baseline.memory.peak_bytes, 0.05, 16 * _MIB)


def use(variant: VariantResult, baseline: VariantResult) -> str:
    """What follows "X uses"; nothing if a peak is unknown."""
    ours, theirs = variant.memory, baseline.memory
    if not (ours.peak_bytes and theirs.peak_bytes):
        return ""
    change = peak_change(variant, baseline)
    said = f"{_more_or_less(change)} memory ({words.sizes(ours.peak_bytes, theirs.peak_bytes)})"
    highest_before = max(theirs.peak_bytes, theirs.setup_peak_bytes or 0)
    highest = max(highest_before, ours.peak_bytes)
    if ours.setup_peak_bytes and _change(ours.setup_peak_bytes, highest, 0.05, 16 * _MIB) > 0:
        said += f"{', and' if change > 0 else ', but'} {words.size(ours.setup_peak_bytes)} during set-up"
    return said


def findings(record: Record, variants: list[VariantResult]) -> Iterator[Finding]:
    baseline, said = variants[0], {}
    for variant in variants[1:]:
        if variant.speedup and (used := use(variant, baseline)):
            activations = _activations(variant, baseline)
            if activations or peak_change(variant, baseline):
                said[variant.name] = (f"Against {baseline.name}, training under ", f" uses {used}.{activations}")
    yield from Finding.grouped("result", said, folded=True)
    yield from _dropped_checkpointing(record, variants)


def _activations(variant: VariantResult, baseline: VariantResult) -> str:
    held, before = variant.memory.activation_bytes, baseline.memory.activation_bytes
    if held is None or not before or not (change := _change(held, before, 0.2, _MIB // 4)):
        return ""
    elsewhere = ", so the difference in the peak lies elsewhere" * (change * peak_change(variant, baseline) < 0)
    return f" Its activations take {_more_or_less(change)} ({words.sizes(held, before)}){elsewhere}."


def _dropped_checkpointing(record: Record, variants: list[VariantResult]) -> Iterator[Finding]:
    """A checkpointed block goes into a trace like any other code. Guarded capture runs it again in backward."""
    if not (record.arithmetic and record.arithmetic.recomputed_flops):
        return
    names = [
        variant.name
        for variant, asked, measured in zip(variants, record.experiment.variants, record.variants, strict=True)
        if variant.status == "ok" and (graph := measured.graphs.get("execution"))
        if not graph.recomputed and not asked.switches.get("allow_autograd_checkpoint")
        if not (measured.ort and measured.ort.session.get("capture") == "guarded")
    ]
    if names:
        yield Finding(
            kind="warning",
            text=f"The model's own gradient checkpointing was dropped under {words.listing(names, most=8)}: the graph "
            "keeps those activations instead of computing them again, which saves time and costs memory. "
            "`memory_optimization_level=1` has ORT recompute.",
        )


def _change(ours: int | None, theirs: int | None, least_share: float, least_bytes: int) -> float:
    if ours is None or not theirs or abs(ours - theirs) <= max(least_share * theirs, least_bytes):
        return 0.0
    return ours / theirs - 1


def _more_or_less(change: float) -> str:
    if change >= 1:
        return f"{1 + change:.1f}× as much"
    return f"{words.percent(abs(change))} {'more' if change > 0 else 'less'}" if change else "about as much"
