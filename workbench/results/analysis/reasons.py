"""Why each speed verdict came out as it did, and how much any backend could gain."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from workbench import words
from workbench.experiment.observations import OperatorTime
from workbench.experiment.record import Record, VariantRecord
from workbench.results.analysis.effects import uses_label_sparsity
from workbench.results.analysis.schema import Finding, Speedup, Timing, VariantResult
from workbench.results.analysis.timing import SAME_BAND

NOTEWORTHY_SHARE = 0.01
_OPTIMIZER = "the optimizer"
_IN_A_SENTENCE = {
    "loss": "the loss",
    "matrix multiply": "matrix products",
    "elementwise": "elementwise operators",
    "other": "other operators",
}
_Times = dict[str, float]


def findings(record: Record, variants: list[VariantResult], recommended: str | None) -> list[Finding]:
    """That of the recommended variant comes first, and then the faster before the slower."""
    baseline, before = variants[0], record.variants[0].operators
    found = []
    for variant, measured in zip(variants, record.variants, strict=True):
        if variant.speedup and variant.timing and baseline.timing:
            text = _why(
                variant.speedup,
                _Side(variant.name, variant.timing, measured.operators, record.experiment.grad_accum),
                _Side(baseline.name, baseline.timing, before, record.experiment.grad_accum),
            )
            if (share := variant.skipped_share) >= NOTEWORTHY_SHARE:
                text += (
                    f" It skips {words.percent(share)} of the first batch's matrix arithmetic, which is for tokens "
                    "that cannot change the loss, such as padding or those without a label."
                )
            rank = variant.name != recommended, -variant.speedup.ratio
            found.append((rank, Finding(kind="insight", variant=variant.name, text=text)))
    return [finding for _, finding in sorted(found, key=lambda pair: pair[0])]


def least_step_ms(record: Record, variants: list[VariantResult]) -> float | None:
    """What a step's matrix products and convolutions alone would take at this machine's best rate.

    Nothing if a variant that does them all was quicker: then the probe did not find the best rate.
    """
    found = record.arithmetic
    if not (found and found.step_flops):
        return None
    least_ms = found.step_flops / found.flops_per_s * 1000
    whole = [variant for variant, measured in zip(variants, record.variants, strict=True) if not _skips(measured)]
    return None if any(variant.step_ms and variant.step_ms < least_ms for variant in whole) else least_ms


def limit(record: Record, variants: list[VariantResult]) -> Iterator[Finding]:
    least_ms, found, baseline = least_step_ms(record, variants), record.arithmetic, variants[0]
    if not (least_ms and found and baseline.step_ms) or _skips(record.variants[0]):
        return
    share = least_ms / baseline.step_ms
    text = f"At this machine's best rate ({words.number(found.flops_per_s / 1e9)} GFLOP/s), a step's matrix products "
    if share < 0.01:
        text += f"take under 1% of {baseline.name}'s step. Its time goes to other operators and to overhead."
    else:
        text += (
            f"and convolutions take {words.milliseconds(least_ms)}, {words.percent(share)} of {baseline.name}'s step."
        )
        if not any(map(_skips, record.variants)):
            text += f" No backend that does them all can be over {1 / share:.2f}× as fast."
    yield Finding(kind="insight", text=text)


def _skips(measured: VariantRecord) -> bool:
    return bool(measured.ort and measured.ort.skipped_share) or uses_label_sparsity(measured)


def time_by_family(operators: Sequence[OperatorTime]) -> _Times:
    """Milliseconds by kind of work, under names that torch's and ORT's operators share."""
    from workbench.results.graphs import operator_family

    totals: _Times = defaultdict(float)
    for entry in operators:
        totals[operator_family(entry.operator)] += entry.ms
    return dict(totals)


class _Side:
    """Where one variant's step goes, told in two ways: by phase, from the clock, and by kind, from the profile."""

    def __init__(self, name: str, timing: Timing, operators: Sequence[OperatorTime], batches: int) -> None:
        self.name, self.timing, self.operators = name, timing, operators
        self.phases = {"forward": timing.forward_ms, "backward": timing.backward_ms, _OPTIMIZER: timing.optimizer_ms}
        self.kinds = {family: ms * batches for family, ms in time_by_family(operators).items()}
        self.kinds[_OPTIMIZER] = timing.optimizer_ms


def _why(speedup: Speedup, ours: _Side, theirs: _Side) -> str:
    gap_ms = ours.timing.step_ms - theirs.timing.step_ms
    differ = speedup.verdict in ("faster", "slower") or abs(gap_ms) > SAME_BAND * theirs.timing.step_ms
    least_ms = max(0.15 * abs(gap_ms), 0.02 * theirs.timing.step_ms)
    now, before, ending = ours.phases, theirs.phases, ""
    # A compiled model's profile lumps most kinds of work together.
    if all(side.operators and "compiled kernels" not in side.kinds for side in (ours, theirs)):
        explained_ms = sum(ms for ms in _changes(ours.kinds, theirs.kinds, 0).values() if ms * gap_ms > 0)
        if differ and explained_ms / gap_ms < 0.5:
            ending = " Little of that is inside the operators, by their profile."
        else:
            now, before = ours.kinds, theirs.kinds
    changes = _changes(now, before, least_ms) or (_changes(now, before, 0) if differ else {})

    def told(sign: int, most: int) -> str:
        parts = []
        for name in [name for name in changes if changes[name] * sign > 0][:most]:
            times = words.times(now.get(name, 0), before.get(name, 0))
            parts.append(f"{_called(name)} ({times}{_costliest(ours, name) if sign > 0 else ''})")
        return f"{'loses' if sign > 0 else 'saves'} time in {words.listing(parts)}" if parts else ""

    if changes:
        sign = 1 if gap_ms > 0 else -1
        both = ", but ".join(filter(None, [told(sign, 2), told(-sign, 1)]))
        text = f"Against {theirs.name}, {ours.name} {both}.{ending}"
    else:
        largest = max(before, key=lambda name: before[name])
        share = words.percent(before[largest] / sum(before.values()))
        text = f"{ours.name} and {theirs.name} spend their time alike, with {share} of it in {_called(largest)}."
    if speedup.verdict == "inconclusive":
        steps = words.count(ours.timing.steps, "timed step")
        return f"{text} The difference of {words.milliseconds(abs(gap_ms))} is within the noise of {steps}."
    return f"{text} In all, that is under 5% of a step." if changes and speedup.verdict == "same" else text


def _called(kind: str) -> str:
    return _IN_A_SENTENCE.get(kind, kind)


def _changes(now: _Times, before: _Times, least_ms: float) -> _Times:
    """The largest first."""
    changes = {name: now.get(name, 0) - before.get(name, 0) for name in sorted(now.keys() | before.keys())}
    return {name: ms for name, ms in sorted(changes.items(), key=lambda item: -abs(item[1])) if abs(ms) > least_ms}


def _costliest(side: _Side, family: str) -> str:
    by_operator: _Times = defaultdict(float)
    for entry in side.operators:
        by_operator[entry.operator] += time_by_family([entry]).get(family, 0)
    most = max(by_operator, key=lambda operator: by_operator[operator], default="")
    return f", above all in {most}" if by_operator[most] else ""
