"""Findings that say why a result came out as it did, and what to try next."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from workbench.experiment.observations import OperatorTime
from workbench.experiment.record import Record, VariantRecord
from workbench.inputs import catalog
from workbench.results.analysis.effects import SPARSE_LABELS, uses_label_sparsity
from workbench.results.analysis.failures import MISSING_OPERATOR
from workbench.results.analysis.schema import Finding, VariantResult
from workbench.words import listing, milliseconds, percent, size


def insights(record: Record, variants: list[VariantResult]) -> Iterator[Finding]:
    yield from _device_usage(record, variants)
    yield from _rescue(variants)
    sound = [
        (variant, measured)
        for variant, measured in zip(variants, record.variants, strict=True)
        if variant.backend == "ort" and variant.status == "ok" and variant.parity.verdict != "mismatch"
    ]
    if not sound:
        return
    yield from _label_sparsity(record, sound)
    compared = [(variant, measured) for variant, measured in sound if variant.speedup]
    if compared:
        best, measured = max(compared, key=lambda pair: pair[0].samples_per_s or 0)
        yield from _where_time_goes(best, measured, variants[0], record.variants[0])
    yield from _next_step(record, [variant for variant, _ in sound])


def time_by_family(operators: Sequence[OperatorTime]) -> dict[str, float]:
    """Milliseconds by kind of work, under names that torch's and ORT's operators share."""
    from workbench.results.graphs import operator_family

    totals: dict[str, float] = defaultdict(float)
    for entry in operators:
        totals[operator_family(entry.operator)] += entry.ms
    return dict(totals)


def _device_usage(record: Record, variants: list[VariantResult]) -> Iterator[Finding]:
    if record.experiment.device != "ort":
        return
    yield Finding(
        kind="warning",
        text="The ort device is experimental. On it, eager runs operator by operator on ONNX Runtime, and ort runs the "
        "whole graph. Parity is checked against eager on the CPU.",
    )
    for variant, measured in zip(variants, record.variants, strict=True):
        if variant.device_share and (usage := measured.device_usage):
            most = sorted(usage.fallbacks, key=lambda operator: -usage.fallbacks[operator])
            what = "its operators" if variant.backend == "eager" else "the operators outside its graph"
            yield Finding(
                kind="insight",
                variant=variant.name,
                text=f"Under {variant.name}, {percent(variant.device_share.operators)} of {what} and "
                f"{percent(variant.device_share.time)} of their time ran on ORT's kernels."
                + (f" The rest fell back to PyTorch's: {listing(most)}." if most else ""),
            )


def _rescue(variants: list[VariantResult]) -> Iterator[Finding]:
    lacks_an_operator = any(v.message.startswith(MISSING_OPERATOR) for v in variants)
    if lacks_an_operator and not any("torch_fallback" in variant.switches for variant in variants):
        yield Finding(
            kind="next", text="Try ort:torch_fallback=true, which lets PyTorch run the operators that ORT lacks."
        )


def _label_sparsity(record: Record, sound: list[tuple[VariantResult, VariantRecord]]) -> Iterator[Finding]:
    density = record.workload.label_density if record.workload else None
    if sparse := [(variant, measured) for variant, measured in sound if uses_label_sparsity(measured)]:
        report = sparse[0][1].ort
        seen = report.label_density if report and report.label_density is not None else density
        share = f"only {percent(seen)} of the labels count" if seen is not None else "some labels are ignored"
        yield Finding(
            kind="insight",
            text=f"Label sparsity is at work in {listing([variant.name for variant, _ in sparse])}: {share}, and ORT "
            f"skips the output layer for the rest. That gain needs under {percent(SPARSE_LABELS)} of the labels to "
            "count, and the loss to be a submodule of the model.",
        )
    elif density is not None and density < SPARSE_LABELS:
        if any(measured.ort and measured.ort.has_loss_submodule for _, measured in sound):
            return
        fix = (
            "Try ort:loss_as_submodule=true."
            if catalog.model_kind(record.experiment.workload.model) == "hf"
            else "Make nn.CrossEntropyLoss an attribute; for a transformers model, try ort:loss_as_submodule=true."
        )
        yield Finding(
            kind="next",
            text=f"Only {percent(density)} of the labels count, but ORT cannot skip the rest, because the model's "
            f"loss is not a submodule. {fix}",
        )


def _where_time_goes(
    variant: VariantResult, measured: VariantRecord, baseline: VariantResult, before: VariantRecord
) -> Iterator[Finding]:
    if not (variant.speedup and variant.step_ms and baseline.step_ms and measured.operators and before.operators):
        return
    if variant.speedup.verdict not in ("faster", "slower"):
        return
    from workbench.results.graphs import operator_family

    sign = 1 if variant.speedup.verdict == "slower" else -1
    ours, theirs = time_by_family(measured.operators), time_by_family(before.operators)
    gaps = {family: sign * (ours.get(family, 0) - theirs.get(family, 0)) for family in ours.keys() | theirs.keys()}
    least_ms = max(0.15 * abs(variant.step_ms - baseline.step_ms), 0.5)
    parts = []
    for family in [family for family in sorted(gaps, key=lambda f: -gaps[f]) if gaps[family] > least_ms][:3]:
        by_operator: dict[str, float] = defaultdict(float)
        for entry in measured.operators:
            if operator_family(entry.operator) == family:
                by_operator[entry.operator] += entry.ms
        most = f", most of all in {max(by_operator, key=lambda o: by_operator[o])}" if sign > 0 else ""
        parts.append(
            f"{family} ({milliseconds(ours.get(family, 0))} against {milliseconds(theirs.get(family, 0))}{most})"
        )
    if parts:
        verb = "loses" if sign > 0 else "gains"
        text = f"In the operator profile, {variant.name} {verb} its time in {listing(parts)}."
        yield Finding(kind="insight", variant=variant.name, text=text)


def _next_step(record: Record, sound: list[VariantResult]) -> Iterator[Finding]:
    if record.search or any(variant.switches for variant in record.experiment.variants):
        return
    memory = sound[0].memory
    if memory.activation_bytes and memory.peak_bytes and memory.activation_bytes > 0.1 * memory.peak_bytes:
        yield Finding(
            kind="next",
            text=f"{size(memory.activation_bytes)} of activations are held from forward to backward. To trade time "
            "for that memory, try ort:memory_optimization_level=1.",
        )
    if (speedup := sound[0].speedup) and speedup.verdict in ("slower", "same"):
        yield Finding(
            kind="next",
            text="As it ships, ORTModule gains this model nothing here. Tune searches for switches that do better.",
        )
