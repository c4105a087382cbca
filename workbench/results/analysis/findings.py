"""The few plain sentences that open a comparison."""

from collections.abc import Iterator

from workbench.experiment.record import Record
from workbench.results.analysis import insights
from workbench.results.analysis.schema import Finding, Speedup, VariantResult
from workbench.results.analysis.winner import search_findings
from workbench.words import count, listing, milliseconds, number, percent, size, span

_ORDER = ("problem", "result", "warning", "insight", "next")
_OUTCOMES = {
    "failed": "failed",
    "timed_out": "timed out",
    "out_of_memory": "ran out of memory",
    "fell_back": "fell back",
}


def findings(record: Record, variants: list[VariantResult]) -> list[Finding]:
    found = [
        *_problems(record, variants),
        *search_findings(record, variants),
        *_speed(record, variants),
        *_memory(variants),
        *_parity(record, variants),
        *_frozen_branches(record, variants),
        *_mends(record, variants),
        *_idle_switches(variants),
        *_circumstances(record, variants),
        *insights.insights(record, variants),
    ]
    return sorted(found, key=lambda finding: _ORDER.index(finding.kind))


def headline(variants: list[VariantResult]) -> str:
    parts = []
    for variant in variants:
        if variant.status != "ok":
            parts.append(f"{variant.name} {_OUTCOMES.get(variant.status, 'unfinished')}")
        elif variant.parity.verdict == "mismatch":
            parts.append(f"{variant.name} mismatch")
        elif variant.speedup:
            parts.append(f"{variant.name} {variant.speedup.ratio:.2f}× ({variant.speedup.verdict})")
    first = variants[0]
    return "; ".join(parts) or (f"{first.name} {milliseconds(first.step_ms)} a step" if first.step_ms else "")


def _grouped(texts: dict[str, str]) -> Iterator[tuple[str, str, str | None]]:
    """Variants of which the same is to be said share one sentence. Yields the subject, the text and a sole variant."""
    for text in dict.fromkeys(texts.values()):
        names = [name for name in texts if texts[name] == text]
        yield listing(names, most=8), text, names[0] if len(names) == 1 else None


def _problems(record: Record, variants: list[VariantResult]) -> Iterator[Finding]:
    failures = {v.name: f"{_OUTCOMES[v.status]}. {v.message}" for v in variants if v.status in _OUTCOMES}
    for subject, text, name in _grouped(failures):
        yield Finding(kind="problem", variant=name, text=f"{subject} {text}")
    if unfinished := [v.name for v in variants if v.status == "cancelled"]:
        how = "is still running" if record.state == "running" else f"was {record.state}"
        yield Finding(kind="problem", text=f"The comparison {how}: {listing(unfinished, most=8)} did not finish.")
    elif record.state in ("cancelled", "interrupted"):
        text = f"The comparison was {record.state} before its end, so profiles and other evidence may be missing."
        yield Finding(kind="warning", text=text)
    mismatches = {v.name: _mismatch(v) for v in variants if v.parity.verdict == "mismatch"}
    for subject, text, name in _grouped(mismatches):
        yield Finding(kind="problem", variant=name, text=f"{subject} did not train the same model as PyTorch{text}")


def _mismatch(variant: VariantResult) -> str:
    parity = variant.parity
    text = f", so no speed-up is shown. {parity.reason}"
    if parity.parameters:
        errors = [d.error for d in parity.gradients if d.name in parity.parameters and d.error is not None]
        most = f", by up to {percent(max(errors))}" if errors else ""
        text += f" Over all checked steps, it affects {listing(parity.parameters)}{most}."
    if parity.causes:
        return f"{text} Likely cause: {parity.causes[0]}"
    if variant.backend == "ort":
        text += (
            " The trace shows no cause. Look for Python state that changes between steps, such as a counter or a "
            "random choice: ORTModule runs `forward` once and replays what it saw."
        )
    return text


def _interval(speedup: Speedup) -> str:
    return f"99% interval {span(speedup.low, speedup.high, '×')}"


def _speed(record: Record, variants: list[VariantResult]) -> Iterator[Finding]:
    baseline = variants[0]
    compared = [(variant, variant.speedup) for variant in variants if variant.speedup]
    for variant, speedup in sorted(compared, key=lambda pair: -pair[1].ratio):
        assert variant.step_ms and baseline.step_ms
        times = f"{milliseconds(variant.step_ms)} a step against {milliseconds(baseline.step_ms)}"
        if speedup.verdict == "faster":
            text = f"{variant.name} is {speedup.ratio:.2f}× as fast as {baseline.name} ({_interval(speedup)}): {times}."
            if variant.setup_s and variant.break_even_steps and variant.break_even_steps > 1:
                text += (
                    f" Its {number(variant.setup_s)} s of set-up is paid back after {variant.break_even_steps:,} steps."
                )
        elif speedup.verdict == "slower":
            text = (
                f"{variant.name} is slower than {baseline.name}, at {speedup.ratio:.2f}× its speed "
                f"({_interval(speedup)}): {times}."
            )
        elif speedup.verdict == "same":
            text = f"{variant.name} is as fast as {baseline.name}, to within 5% ({_interval(speedup)}): {times}."
        else:
            text = (
                f"Whether {variant.name} is faster than {baseline.name} is inconclusive: {speedup.ratio:.2f}×, "
                f"{_interval(speedup)}. A budget of about {speedup.budget_to_settle_s:,} s should settle it."
            )
        yield Finding(kind="result", variant=variant.name, text=text)
    sound = [v for v in variants if v.status == "ok" and v.parity.verdict != "mismatch"]
    for variant in [] if compared else sound:
        if variant.step_ms and variant.samples_per_s:
            speed = f"{milliseconds(variant.step_ms)} a step: {number(variant.samples_per_s)} samples/s"
            text = f"{variant.name} takes {speed}."
            if sound[0] is not baseline:
                text += f" No speed-up is shown, because the baseline, {baseline.name}, gave no valid result."
            yield Finding(kind="result", variant=variant.name, text=text)


def _memory(variants: list[VariantResult]) -> Iterator[Finding]:
    baseline = variants[0]
    for variant in variants[1:]:
        ours, theirs = variant.memory, baseline.memory
        if not (variant.speedup and ours.peak_bytes and theirs.peak_bytes):
            continue
        parts = []
        if _differs(ours.peak_bytes, theirs.peak_bytes, 0.1, 64 << 20):
            parts.append(f"peaks at {size(ours.peak_bytes)} of memory against {size(theirs.peak_bytes)}")
        held, held_before = ours.activation_bytes, theirs.activation_bytes
        if held is not None and held_before is not None and _differs(held, held_before, 0.2, 1 << 18):
            parts.append(f"holds {size(held)} from forward to backward against {size(held_before)}")
        if parts:
            text = f"Beside {baseline.name}, {variant.name} {', and '.join(parts)}."
            yield Finding(kind="result", variant=variant.name, text=text)


def _differs(ours: int, theirs: int, share: float, least_bytes: int) -> bool:
    return abs(ours - theirs) > max(share * theirs, least_bytes)


def _parity(record: Record, variants: list[VariantResult]) -> Iterator[Finding]:
    pairs = zip(variants, record.experiment.variants, strict=True)
    checked = [v for v, variant in pairs if v.status == "ok" and not record.experiment.is_reference(variant)]
    if matching := [v for v in checked if v.parity.verdict == "match"]:
        names, parity = [v.name for v in matching], matching[0].parity
        text = f"{listing(names, most=8)} trained the same model as PyTorch. {parity.reason}"
        if parity.dropout_off:
            text += " Dropout was off for this check only, since each backend draws other random numbers."
        yield Finding(kind="result", variant=names[0] if len(names) == 1 else None, text=text)
    for subject, text, name in _grouped({v.name: v.parity.reason for v in checked if v.parity.verdict == "unchecked"}):
        yield Finding(kind="warning", variant=name, text=f"Parity with PyTorch is unchecked for {subject}. {text}")
    unused = {v.name: listing(v.parity.unused_parameters) for v in checked if v.parity.unused_parameters}
    for subject, text, name in _grouped(unused):
        yield Finding(
            kind="warning",
            variant=name,
            text=f"The loss does not depend on {text}. PyTorch's optimizers skip such parameters, but under {subject} "
            "they get a gradient of zeros, so weight decay shrinks them. Set requires_grad=False on them.",
        )
    drifts = {
        v.name: f"{count(len(v.parity.buffers), 'buffer')} drifted from eager's: {listing(v.parity.buffers)}"
        for v in checked
        if v.parity.buffers
    }
    for subject, text, name in _grouped(drifts):
        advice = "Evaluation and checkpoints use buffers, so recompute them under PyTorch after training."
        yield Finding(kind="warning", variant=name, text=f"Under {subject}, {text}. {advice}")


def _frozen_branches(record: Record, variants: list[VariantResult]) -> Iterator[Finding]:
    """The check sees a few batches. A branch that they all take alike can still go the other way later."""
    places = dict.fromkeys(
        f"{note.file}:{note.line}"
        for variant, measured in zip(variants, record.variants, strict=True)
        if measured.ort and variant.status == "ok" and variant.parity.verdict != "mismatch"
        for note in measured.ort.trace_notes
        if note.kind == "branch" and not note.in_library
    )
    if places:
        yield Finding(
            kind="warning",
            text=f"ORTModule's trace keeps the first batch's choice at {listing(list(places))}. The check found no "
            "difference from that, but a batch that takes the other branch would silently train something else.",
        )


def _mends(record: Record, variants: list[VariantResult]) -> Iterator[Finding]:
    needed = {
        variant.name: " ".join(mend.text for mend in measured.ort.mends)
        for variant, measured in zip(variants, record.variants, strict=True)
        if measured.ort and measured.ort.mends and variant.status == "ok"
    }
    for subject, text, name in _grouped(needed):
        yield Finding(
            kind="warning",
            variant=name,
            text=f"The workbench mended the graph of {subject}. {text} `workbench.wrap` applies the same mends.",
        )


def _idle_switches(variants: list[VariantResult]) -> Iterator[Finding]:
    for variant in variants:
        for name, effect in variant.switches.items():
            if effect.effect == "no_effect":
                text = f"In {variant.name}, the switch {name} had no effect. {effect.reason}"
                yield Finding(kind="warning", variant=variant.name, text=text)


def _circumstances(record: Record, variants: list[VariantResult]) -> Iterator[Finding]:
    if not record.interleaved:
        yield Finding(
            kind="warning",
            text="The variants did not fit in memory together, so they ran in turn. That widens the intervals.",
        )
    timed_s = sum(sum(t.step_ms) for measured in record.variants for s in measured.series for t in s.turns) / 1000
    if record.experiment.steps is None and timed_s > 1.1 * record.experiment.budget_s + 0.5:
        text = (
            f"Timing took {number(timed_s)} s, over the budget: a turn is never cut short, and an interval needs two."
        )
        yield Finding(kind="warning", text=text)
    for note in record.notes:
        yield Finding(kind="warning", text=note)
