"""Findings on what ORT really ran, and on the switches that are worth a try."""

from collections.abc import Iterator
from pathlib import PurePath

from workbench.experiment.observations import InPyTorch
from workbench.experiment.record import Record, VariantRecord
from workbench.experiment.switches.recipes import with_recipe
from workbench.results.analysis.effects import SPARSE_LABELS, uses_label_sparsity
from workbench.results.analysis.repair import has_fault
from workbench.results.analysis.schema import Finding, VariantResult
from workbench.words import count, listing, percent, size


def insights(record: Record, variants: list[VariantResult]) -> Iterator[Finding]:
    """The most important first."""
    ran = zip(variants, record.variants, strict=True)
    sound = [(variant, measured) for variant, measured in ran if variant.status == "ok" and not has_fault(variant)]
    with_graphs = [(variant, measured) for variant, measured in sound if measured.graphs]
    yield from _rewrite_faults(sound)
    yield from _device_usage(record, variants)
    yield from _left_to_pytorch(record, variants)
    if with_graphs:
        yield from _frozen_weights(record, [variant for variant, _ in with_graphs])
        yield from _label_sparsity(record, with_graphs)
    yield from _own_data(record)
    if with_graphs:
        yield from _recompute(record, with_graphs[0][0])


def place_of(found: InPyTorch) -> str:
    what = " in ".join(filter(None, [found.operator, found.module]))
    return f"{what or 'the code'} at {found.file}:{found.line}" if found.file else what or "part of the model"


def _own_data(record: Record) -> Iterator[Finding]:
    info, data = record.workload, record.experiment.workload.data
    if data and info and (lengths := info.token_lengths) and info.padding_share is not None:
        text = f"In the batches from {PurePath(data).name}, a sample has {lengths.min:,} to {lengths.max:,} tokens, "
        text += f"and {percent(info.padding_share)} of the positions are padding."
        if info.label_density is not None and info.label_density < 1:
            text += f" {percent(info.label_density)} of the labels count towards the loss."
        yield Finding(kind="insight", text=text)


def _left_to_pytorch(record: Record, variants: list[VariantResult]) -> Iterator[Finding]:
    for variant, measured in zip(variants, record.variants, strict=True):
        report = measured.ort
        if not (report and report.in_pytorch and report.ort_share is not None):
            continue
        graphs = f", in {count(report.graph_count, 'graph')}" if report.graph_count > 1 else ""
        places = [f"{place_of(found)} ({found.reason})" for found in report.in_pytorch]
        text = f"Under {variant.name}, ORT ran {percent(report.ort_share)} of the matrix and convolution arithmetic"
        yield Finding(kind="insight", variant=variant.name, text=f"{text}{graphs}. PyTorch ran {listing(places, 2)}.")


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
            what = "the operators outside its graph" if measured.graphs else "its operators"
            yield Finding(
                kind="insight",
                variant=variant.name,
                text=f"Under {variant.name}, {percent(variant.device_share.operators)} of {what} and "
                f"{percent(variant.device_share.time)} of their time ran on ORT's kernels."
                + (f" The rest fell back to PyTorch's: {listing(most)}." if most else ""),
            )


def _rewrite_faults(sound: list[tuple[VariantResult, VariantRecord]]) -> Iterator[Finding]:
    for variant, measured in sound:
        report = measured.ort
        if report and report.rewrite_faults:
            text = (
                f"Under {variant.name}, part of the model runs without the rewrite, because with it "
                f"{report.rewrite_faults[0]}. It trains correctly, but gains less."
            )
            yield Finding(kind="warning", variant=variant.name, text=text)


def _frozen_weights(record: Record, variants: list[VariantResult]) -> Iterator[Finding]:
    asked = {
        variant.name: with_recipe(variant.switches, None, variant.backend) for variant in record.experiment.variants
    }
    wasteful = [variant.name for variant in variants if not asked[variant.name].get("skip_frozen_weights")]
    if wasteful and (info := record.workload) and (frozen := 1 - info.trainable_parameters / info.parameters) > 0.5:
        yield Finding(
            kind="next" if len(wasteful) == len(variants) else "insight",
            suggests="ort:recipe=fast" if len(wasteful) == len(variants) else "",
            text=f"{percent(frozen)} of the weights are frozen, but under {listing(wasteful)} ORTModule computes their "
            "gradients all the same. `skip_frozen_weights=true` stops that, and `recipe=fast` includes it.",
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
            "skips the output layer for the rest.",
        )
    elif density is not None and density < SPARSE_LABELS:
        if any(report and (report.has_loss_submodule or report.skipped_share) for report in (m.ort for _, m in sound)):
            return
        yield Finding(
            kind="next",
            text=f"Only {percent(density)} of the labels count, but ORT cannot skip the rest, because the model's "
            "loss is not a submodule. Try ort:recipe=fast, which finds the loss wherever the model computes it.",
            suggests="ort:recipe=fast",
        )


def _recompute(record: Record, variant: VariantResult) -> Iterator[Finding]:
    if record.search or any(asked.switches for asked in record.experiment.variants):
        return
    memory = variant.memory
    if memory.activation_bytes and memory.peak_bytes and memory.activation_bytes > 0.1 * memory.peak_bytes:
        yield Finding(
            kind="next",
            text=f"Activations take {size(memory.activation_bytes)}. To trade time for some of that memory, try "
            "ort:memory_optimization_level=1.",
            suggests="ort:memory_optimization_level=1",
        )
