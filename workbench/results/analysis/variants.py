"""Assembles each variant's figures from a record."""

import math
from itertools import combinations
from pathlib import Path

from workbench.experiment.record import Record, VariantRecord
from workbench.results.analysis import parity
from workbench.results.analysis.effects import effects
from workbench.results.analysis.schema import DeviceShare, Memory, Pair, Speedup, Timing, VariantResult
from workbench.results.analysis.timing import Rounds
from workbench.results.store import Folder


def is_comparable(record: Record, index: int) -> bool:
    """Whether a speed-up would mean anything: the backend really ran, and trained the same model."""
    report = record.variants[index].ort
    fell_back = report is not None and report.fallback_reason is not None
    return not fell_back and parity.judge(record, index).verdict != "mismatch"


def comparable(record: Record) -> list[int]:
    """The variants between which speed-ups are given. One that is still running or was cancelled keeps what it has."""
    return [
        index
        for index, measured in enumerate(record.variants)
        if measured.status in ("ok", "cancelled") and measured.series and is_comparable(record, index)
    ]


def steady_rounds(record: Record) -> dict[int, tuple[Rounds, int]]:
    """For each variant that has timings: the rounds that count for it, and its place in them.

    The variants that can be compared share their rounds, so that each ratio is the quotient of two step times shown.
    """
    together = comparable(record)
    shared = Rounds.of(record, together)
    return {
        index: (shared, together.index(index)) if index in together else (Rounds.of(record, [index]), 0)
        for index, measured in enumerate(record.variants)
        if measured.status in ("ok", "fell_back", "cancelled")
    }


def pairs(record: Record, rounds: dict[int, tuple[Rounds, int]]) -> list[Pair]:
    """Each variant against each one before it."""
    found, variants = [], record.experiment.variants
    for (first, (shared, baseline)), (second, (own, place)) in combinations(rounds.items(), 2):
        if own is shared and (speedup := shared.speedup(place, baseline)):
            found.append(Pair(baseline=variants[first].name, variant=variants[second].name, **speedup.model_dump()))
    return found


def variant_results(record: Record, folder: Folder, rounds: dict[int, tuple[Rounds, int]]) -> list[VariantResult]:
    results: list[VariantResult] = []
    for index, (variant, measured) in enumerate(zip(record.experiment.variants, record.variants, strict=True)):
        timing = speedup = provisional = None
        if index in rounds:
            own, place = rounds[index]
            timing = own.timing(place)
            if index > 0 and 0 in rounds and rounds[0][0] is own:
                speedup = own.speedup(place)
                provisional = None if speedup else own.ratio(place)
        setup_s = _setup_s(measured, timing)
        results.append(
            VariantResult(
                name=variant.name,
                backend=variant.backend,
                status=measured.status,
                message=measured.message,
                step_ms=timing.step_ms if timing else None,
                samples_per_s=timing.samples_per_s if timing else None,
                tokens_per_s=timing.tokens_per_s if timing else None,
                setup_s=setup_s,
                break_even_steps=_break_even(results[0], timing, setup_s, speedup) if results else None,
                speedup=speedup,
                timing=timing,
                memory=_memory(measured),
                parity=parity.judge(record, index),
                switches=effects(record, index),
                graphs={stage: str(folder.graph(index, stage)) for stage in measured.graphs},
                losses=measured.curve.losses,
                log=_if_present(folder.log(index)),
                trace=_if_present(folder.trace(index)),
                weights=measured.weights_file,
                evaluation=measured.evaluation,
                device_share=_device_share(measured),
                ort_share=measured.ort.ort_share if measured.ort else None,
                skipped_share=measured.ort.skipped_share if measured.ort else 0.0,
                provisional_ratio=provisional,
                reused=measured.reused,
            )
        )
    return results


def _setup_s(measured: VariantRecord, timing: Timing | None) -> float | None:
    if measured.first_step_s is None or timing is None:
        return None
    return max(0.0, measured.first_step_s - timing.step_ms / 1000)


def _break_even(
    baseline: VariantResult, timing: Timing | None, setup_s: float | None, speedup: Speedup | None
) -> int | None:
    if not (speedup and speedup.verdict == "faster" and timing and baseline.step_ms):
        return None
    extra_s = (setup_s or 0.0) - (baseline.setup_s or 0.0)
    return max(1, math.ceil(extra_s * 1000 / (baseline.step_ms - timing.step_ms)))


def _memory(measured: VariantRecord) -> Memory:
    held = next((point.activations_bytes for point in measured.timeline if point.phase == "forward"), None)
    if not measured.peaks:
        return Memory()
    highest = max(measured.peaks, key=lambda peaks: peaks.steady_bytes)
    if measured.ort and measured.ort.session.get("external_allocator") == "False":  # torch's peak misses ORT's pool
        return Memory(device_bytes=highest.device_bytes, activation_bytes=held, timeline=measured.timeline)
    return Memory(
        peak_bytes=highest.steady_bytes,
        setup_peak_bytes=max(peaks.setup_bytes for peaks in measured.peaks),
        idle_bytes=highest.idle_bytes,
        device_bytes=highest.device_bytes,
        activation_bytes=held,
        peak_bytes_by_rank=tuple(peaks.steady_bytes for peaks in measured.peaks),
        timeline=measured.timeline,
    )


def _device_share(measured: VariantRecord) -> DeviceShare | None:
    usage = measured.device_usage
    if usage is None or not usage.ort_s + usage.fallback_s:
        return None
    calls, seconds = usage.ort_calls + usage.fallback_calls, usage.ort_s + usage.fallback_s
    return DeviceShare(operators=usage.ort_calls / calls, time=usage.ort_s / seconds)


def _if_present(path: Path) -> str | None:
    return str(path) if path.is_file() else None
