"""The findings on whether each variant ran, and trained the same model as PyTorch."""

import re
from collections.abc import Iterator

from workbench.experiment.record import Record
from workbench.results.analysis import repair
from workbench.results.analysis.schema import Finding, Parity, VariantResult
from workbench.words import count, listing, percent


def problems(record: Record, variants: list[VariantResult]) -> Iterator[Finding]:
    for text in record.unsaved:
        yield Finding(kind="problem", text=text)
    yield from Finding.grouped(
        "problem",
        {v.name: ("", f" {repair.OUTCOMES[v.status]}. {v.message}") for v in variants if v.status in repair.OUTCOMES},
    )
    if unfinished := [v.name for v in variants if v.status == "cancelled"]:
        how = "is still running" if record.state == "running" else f"was {record.state}"
        yield Finding(kind="problem", text=f"The comparison {how}: {listing(unfinished, most=8)} did not finish.")
    elif record.state in ("cancelled", "interrupted"):
        text = f"The comparison was {record.state} before its end, so profiles and other evidence may be missing."
        yield Finding(kind="warning", text=text)
    mismatches = {
        variant.name: ("", f"{_mismatch(variant)} {repair.cure(record, variants, index)}".rstrip())
        for index, variant in enumerate(variants)
        if variant.parity.verdict == "mismatch"
    }
    yield from Finding.grouped("problem", mismatches, folded=True)


def warning(record: Record, variants: list[VariantResult]) -> str:
    """What a result opens with if there is a mismatch. A cure that has yet to be run is left to the advice."""
    wrong = [variant for variant in variants if variant.parity.verdict == "mismatch"]
    if not wrong:
        return ""
    told = max(wrong, key=lambda variant: bool(variant.parity.causes))
    subject, under = ("it does", "") if len(wrong) == 1 else ("they do", f"Under {told.name}: ")
    names = listing([variant.name for variant in wrong])
    index = variants.index(told)
    cure = "" if index in repair.to_repair(record, variants) else repair.cure(record, variants, index)
    text = f"Do not use {names}: {subject} not train the same model as PyTorch. {under}{cause(told.parity)} {cure}"
    return text.rstrip()


def cause(found: Parity) -> str:
    """Of a mismatch: its line, where one was shown, and else what differed."""
    return f"{found.causes[0].removesuffix('.')}." if found.causes else found.reason


def line(found: Parity) -> str:
    """Just `model.py:12`, if the cause of a mismatch has a line."""
    place = re.match(r".*?([^/]+:\d+)\b", found.causes[0]) if found.causes else None
    return place[1] if place else ""


def parity(record: Record, variants: list[VariantResult]) -> Iterator[Finding]:
    pairs = zip(variants, record.experiment.variants, strict=True)
    checked = [v for v, variant in pairs if v.status == "ok" and not record.experiment.is_reference(variant)]
    matching = [v for v in checked if v.parity.verdict == "match"]
    same = {
        v.name: (
            "",
            f" trained the same model as PyTorch{v.parity.caveat and f' ({v.parity.caveat})'}. {v.parity.reason}",
        )
        for v in matching
        if not v.parity.buffers
    }
    yield from Finding.grouped("result", same, folded=True)
    unchecked = {
        v.name: ("Parity with PyTorch is unchecked for ", f". {v.parity.reason}")
        for v in checked
        if v.parity.verdict == "unchecked"
    }
    yield from Finding.grouped("warning", unchecked, folded=True)
    drifts = {
        v.name: (
            "Under ",
            f", the loss and gradients match, but {count(len(v.parity.buffers), 'buffer')} drifted from eager's: "
            f"{listing(v.parity.buffers)}. Recompute them under PyTorch before you evaluate the model.",
        )
        for v in matching
        if v.parity.buffers
    }
    yield from Finding.grouped("warning", drifts)
    unused = {
        v.name: (
            f"The loss does not depend on {listing(v.parity.unused_parameters)}. PyTorch's optimizers skip such "
            "parameters, but under ",
            " they get a gradient of zeros, so weight decay shrinks them. Set requires_grad=False on them.",
        )
        for v in checked
        if v.parity.unused_parameters
    }
    yield from Finding.grouped("warning", unused)


def evaluation(variants: list[VariantResult]) -> Iterator[Finding]:
    results = {variant.name: variant.evaluation for variant in variants if variant.evaluation}
    if losses := {name: found for name, found in results.items() if found.loss is not None}:
        first = next(iter(losses.values()))
        batches = count(first.batches, *(("unseen batch", "unseen batches") if first.unseen else ("batch", "batches")))
        listed = listing([f"{found.loss:.4g} for {name}" for name, found in losses.items()], most=8)
        seen = "" if first.unseen else " Training had been through those samples already."
        text = f"In plain PyTorch, on {batches}, the final loss is {listed}.{seen}"
        yield Finding(kind="result", text=text, folded=True)
    failures = {
        name: ("The weights of ", f" could not be evaluated. {f.failure}") for name, f in results.items() if f.failure
    }
    yield from Finding.grouped("warning", failures)


def mends(record: Record, variants: list[VariantResult]) -> Iterator[Finding]:
    needed = {
        variant.name: (
            "The workbench mended the graph of ",
            f". {' '.join(mend.text for mend in measured.ort.mends)} `enable` and `wrap` mend it too.",
        )
        for variant, measured in zip(variants, record.variants, strict=True)
        if measured.ort and measured.ort.mends and variant.status == "ok"
    }
    yield from Finding.grouped("warning", needed)


def _mismatch(variant: VariantResult) -> str:
    found = variant.parity
    text = f" did not train the same model as PyTorch, so no speed-up is shown. {found.reason}"
    if found.parameters:
        errors = [d.error for d in found.gradients if d.name in found.parameters and d.error is not None]
        most = f", by up to {percent(max(errors))}" if errors else ""
        text += f" It affects {listing(found.parameters)}{most}."
    return f"{text} Cause: {cause(found)}" if found.causes else text
