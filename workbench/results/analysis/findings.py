"""The plain sentences that follow a comparison's recommendation."""

from collections.abc import Iterator, Sequence
from typing import get_args

from workbench import words
from workbench.experiment.record import NO_TENSOR_CORES_FROM, Record
from workbench.results.analysis import gains, insights, memory, reasons, repair, soundness, speeds
from workbench.results.analysis.gate import gate
from workbench.results.analysis.schema import Finding, FindingKind, Pair, Recommendation, VariantResult
from workbench.results.analysis.winner import search_findings

MOST_SHOWN = 5


def findings(
    record: Record, variants: list[VariantResult], pairs: Sequence[Pair], advised: Recommendation
) -> list[Finding]:
    """Grouped by kind. All but the `MOST_SHOWN` that matter most are folded."""
    slowed = _without_tensor_cores(record)
    why = [each for each in reasons.findings(record, variants, advised.variant) if each.variant not in slowed]
    most_important_first = [
        *soundness.problems(record, variants),
        *_tensor_core_warning(slowed),
        *gate(record.experiment, variants).findings(),
        *search_findings(record, variants, advised),
        *_speed(variants),
        *gains.findings(record, variants, pairs, slowed),
        *why[:1],
        *soundness.parity(record, variants),
        *_circumstances(record),
        *memory.findings(record, variants),
        *soundness.evaluation(variants),
        *_idle_switches(variants),
        *(each for each in _switch_effects(record, variants, pairs) if each.variant not in slowed),
        *insights.insights(record, variants),
        *soundness.mends(record, variants),
        *reasons.limit(record, variants),
        *why[1:],
    ]
    found = [e for e in most_important_first if not e.suggests or speeds.is_worth_trying(e.suggests, record.experiment)]
    shown = [each for each in found if not each.folded][:MOST_SHOWN]
    found = [each.model_copy(update={"folded": each not in shown}) for each in found]
    return sorted(found, key=lambda finding: get_args(FindingKind).index(finding.kind))


def headline(variants: list[VariantResult]) -> str:
    first, parts = variants[0], []
    for variant in sorted(variants, key=lambda variant: variant.parity.verdict != "mismatch"):
        if variant.parity.verdict == "mismatch":
            line = soundness.line(variant.parity)
            parts.append(f"{variant.name} mismatch{line and f' at {line}'}")
        elif variant.status != "ok":
            parts.append(f"{variant.name} {repair.OUTCOMES.get(variant.status, 'unfinished')}")
        elif variant.speedup:
            parts.append(f"{variant.name} {speeds.label(variant.speedup, variant, first)}")
    return "; ".join(parts) or (f"{first.name} {words.milliseconds(first.step_ms)} a step" if first.step_ms else "")


def _without_tensor_cores(record: Record) -> list[str]:
    """The variants whose speed says more about ORT's old cuBLAS than about any switch or rewrite."""
    is_too_new = (record.environment.gpu_capability or (0, 0)) >= NO_TENSOR_CORES_FROM
    return [variant.name for variant in record.experiment.variants if is_too_new and variant.backend == "ort"]


def _tensor_core_warning(slowed: list[str]) -> Iterator[Finding]:
    if slowed:
        text = (
            f"ORT loads cuBLAS 11, which has no tensor-core code for this GPU. That weighs on {words.listing(slowed)}"
        )
        yield Finding(kind="warning", text=f"{text}, so no gain or loss there is put down to a switch.")


def _speed(variants: list[VariantResult]) -> Iterator[Finding]:
    baseline = variants[0]
    compared = [(variant, variant.speedup) for variant in variants if variant.speedup]
    for variant, speedup in sorted(compared, key=lambda pair: -pair[1].ratio):
        assert variant.step_ms and baseline.step_ms
        text = f"{variant.name} is {speeds.against(speedup, variant, baseline)}: "
        text += f"{words.times(variant.step_ms, baseline.step_ms)} a step."
        if variant.setup_s and variant.break_even_steps and variant.break_even_steps > 1:
            text += f" Its {variant.setup_s:.1f} s of set-up is paid back after {variant.break_even_steps:,} steps."
        if speedup.budget_to_settle_s:
            text += f" About {speedup.budget_to_settle_s:,} s of timing should settle it."
        yield Finding(kind="result", variant=variant.name, text=text, folded=True)
    for variant in [] if compared else variants:
        if variant.provisional_ratio:
            text = f"{variant.name} ran at {speeds.roughly(variant.provisional_ratio)} of {baseline.name} "
            text += f"({speeds.provisional(variant, baseline)}). Too few steps were timed for an interval."
            yield Finding(kind="result", variant=variant.name, text=text, folded=True)
        elif variant.step_ms and variant.samples_per_s and variant.status == "ok" and not repair.has_fault(variant):
            text = f"{variant.name} takes {words.milliseconds(variant.step_ms)} a step: "
            text += f"{words.number(variant.samples_per_s)} samples/s."
            if repair.has_fault(baseline):
                text += f" No speed-up is shown, because the baseline, {baseline.name}, gave no valid result."
            yield Finding(kind="result", variant=variant.name, text=text, folded=not repair.has_fault(baseline))


def _switch_effects(record: Record, variants: list[VariantResult], pairs: Sequence[Pair]) -> Iterator[Finding]:
    """Against the baseline, a switch's effect is mixed with that of its backend and of the other switches."""
    for index, variant in enumerate(variants):
        place, added = speeds.lacking(record.experiment.variants, index) or (0, "")
        without = variants[place]
        if place and (speedup := speeds.between(pairs, without, variant)):
            text = f"With `{added}`, {without.name} is {speeds.against(speedup, variant, without, 'without it')}"
            text += f", and uses {memory.use(variant, without)}." if memory.peak_change(variant, without) else "."
            yield Finding(kind="result", variant=variant.name, text=text)


def _idle_switches(variants: list[VariantResult]) -> Iterator[Finding]:
    for variant in variants:
        for name, effect in variant.switches.items():
            if effect.effect == "no_effect":
                text = f"In {variant.name}, the switch {name} had no effect. {effect.reason}"
                yield Finding(kind="warning", variant=variant.name, text=text)


def _circumstances(record: Record) -> Iterator[Finding]:
    for note in (*(record.workload.warnings if record.workload else ()), *record.notes):
        yield Finding(kind="warning", text=note)
    if not record.interleaved:
        is_exclusive = record.environment.gpu_is_exclusive
        why = "The GPU admits one process at a time" if is_exclusive else "The variants did not fit in memory together"
        who = "the variants" if is_exclusive else "they"
        yield Finding(kind="warning", text=f"{why}, so {who} ran in turn. That widens the intervals.")
    timed_s = sum(sum(t.step_ms) for measured in record.variants for s in measured.series for t in s.turns) / 1000
    if record.experiment.steps is None and not record.refinements and timed_s > 1.1 * record.experiment.budget_s + 0.5:
        text = f"Timing took {words.number(timed_s)} s, over the budget, because an interval needs several whole steps."
        yield Finding(kind="warning", text=text, folded=True)
