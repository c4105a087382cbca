"""Turns what the check measured into a verdict, and says it in words."""

import functools
import math
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from statistics import median

from workbench.experiment.check import CHANGE_IN_FORWARD, Check, CheckedStep, Freezes
from workbench.experiment.observations import TraceNote
from workbench.experiment.record import Record
from workbench.experiment.spec import MAX_VARIANTS
from workbench.experiment.tolerance import TOO_LOOSE, Judged, could_hide, excess, judged
from workbench.results.analysis.parity.curves import Curves, compare_curves
from workbench.results.analysis.parity.slopes import slope_outcome
from workbench.results.analysis.schema import Difference, Parity
from workbench.words import count, listing, percent

NOTEWORTHY = 0.01
"""A match says so if a fault of more than this share of a gradient could have gone unseen."""

_Values = list[tuple[int, Judged]]
"""Each with its step."""


def judge(record: Record, index: int) -> Parity:
    measured = record.variants[index]
    if record.experiment.is_reference(record.experiment.variants[index]):
        if measured.status == "ok":
            return Parity(verdict="match", reason="Eager PyTorch is the reference.")
        return Parity(verdict="unchecked", reason="The check did not run.")
    check = measured.check or Check()
    if not check.steps:
        return Parity(verdict="unchecked", reason=check.failure or "The check did not run.")
    parity = _judge_steps(_ByIdentity(check))
    if parity.verdict == "match":
        parity = _with_curves(parity, compare_curves(record, index), record.state == "running")
    return _with_freezes(parity, check.freezes) if parity.verdict == "match" or check.freezes.shown else parity


class _ByIdentity:
    """A check as a key. Live updates judge the same one many times."""

    def __init__(self, check: Check) -> None:
        self.check = check

    def __hash__(self) -> int:
        return id(self.check)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and other.check is self.check


@functools.lru_cache(2 * MAX_VARIANTS)
def _judge_steps(key: _ByIdentity) -> Parity:
    check = key.check
    steps = sorted(check.steps, key=lambda step: step.step)
    values = [(step.step, value) for step in steps for value in judged(step.gaps)]
    evidence = Parity(
        verdict="unchecked",
        steps=len(steps),
        dropout_off=check.had_dropout,
        loss=_differences(values, "output")[0],
        gradients=tuple(_differences(values, "gradient")[:12]),
    )
    failed = [step for step in steps if excess(step.gaps)]
    if reason := _incomparable(check, failed):
        return evidence.model_copy(update={"reason": reason})

    fields: dict[str, object] = {
        "buffers": tuple(dict.fromkeys(v.name for _, v in values if v.kind.endswith("buffer") and v.is_beyond)),
        "unused_parameters": tuple(dict.fromkeys(name for step in steps for name in step.needless_gradients)),
    }
    if failed and check.complete:
        wrong = (value.name for _, value in values if value.kind == "gradient" and value.is_beyond)
        fields |= {
            "verdict": "mismatch",
            "first_step": failed[0].step,
            "parameters": tuple(dict.fromkeys(name.removesuffix(CHANGE_IN_FORWARD) for name in wrong)),
            "reason": _what_differed(check, failed[0]),
            "causes": check.causes,
            "module": check.module,
        }
    elif not check.complete:
        fields["reason"] = check.failure or f"The check has no verdict after {count(len(steps), 'step')}."
    else:
        fields |= _without_excess(check)
    return evidence.model_copy(update=fields)


def _differences(values: _Values, kind: str) -> list[Difference]:
    """Each name at its worst step, the worst name first."""
    worst: dict[str, Difference] = {}
    for step, value in sorted(values, key=lambda item: -item[1].badness):
        if value.kind == kind and value.name not in worst:
            error, tolerance = value.share(value.error), min(value.share(value.tolerance), 1e9)  # JSON has no infinity.
            known = error if math.isfinite(error) else None
            worst[value.name] = Difference(name=value.name, step=step, error=known, tolerance=tolerance)
    return list(worst.values())


def _incomparable(check: Check, failed: Sequence[CheckedStep]) -> str:
    """Why the variant's errors say nothing about it, if they do not."""
    if check.other_batches:
        return "The batches differ from one process to the next. Draw them from the seeded generators."
    if check.other_noise:
        return (
            "The loss differs, but the variant also drew other random numbers than PyTorch from the same seed. Turn "
            "that randomness off to check it."
        )
    first = min((step.step for step in check.steps if not math.isfinite(step.loss)), default=None)
    if first is not None and not any(step.step < first for step in failed):
        return f"PyTorch's own loss is not finite at step {first}, so there is nothing to compare with."
    return ""


def _what_differed(check: Check, step: CheckedStep) -> str:
    wrong = excess(step.gaps)
    loss, buffers = any(value.kind == "output" for value in wrong), [v.name for v in wrong if v.kind == "buffer"]
    changes = sum(value.name.endswith(CHANGE_IN_FORWARD) for value in wrong)
    gradients = sum(value.kind == "gradient" for value in wrong) - changes
    what = {
        "the loss": loss,
        f"the gradients of {count(gradients, 'parameter')}": gradients,
        f"the change that forward makes to {count(changes, 'parameter')}": changes,
        f"{count(len(buffers), 'buffer')} ({listing(buffers)})": buffers,
    }
    text = f"At step {step.step}, {listing([part for part in what if what[part]], most=4)} differed from eager's."
    if step.gaps.not_finite:
        text += " It gave NaN or infinity where PyTorch does not, so the fault is the backend's and not the inputs'."
    if check.module is not None:
        name = f"`{check.module}`" if check.module else "the model's own forward"
        text += f" The first module whose {'output' if loss else 'gradient'} departs is {name}."
    return text


def _without_excess(check: Check) -> dict[str, object]:
    random = "dropout" if check.had_dropout else "noise"
    outcome = slope_outcome(check)
    if outcome in ("wrong", "not_random"):
        fault = (
            f"its gradients are {percent(median(slope.error for slope in check.slopes))} off its own forward pass, and "
            "eager's are not"
            if outcome == "wrong"
            else "it gives the same loss whatever the seed, and eager does not"
        )
        return {"verdict": "mismatch", "first_step": 0, "reason": f"With its own {random}, as it is timed, {fault}."}
    hidden = could_hide(step.gaps for step in check.steps)
    loose, most = [name for name in hidden if hidden[name] > TOO_LOOSE], max(hidden.values(), default=0.0)
    if loose and len(loose) >= len(hidden) / 2:
        return {
            "reason": "Nothing differed by more than rounding, but rounding is so large here that a real fault could "
            f"hide in it: one of over {percent(TOO_LOOSE)} for {count(len(loose), 'parameter')}, and "
            f"{percent(most)} for {max(loose, key=hidden.__getitem__)}. A larger batch or a higher precision helps."
        }
    conditions = listing(["dropout off"] * check.had_dropout + ["the same noise on both sides"] * check.had_noise)
    steps = count(len(check.steps), "step")
    reason = f"Loss and gradients match eager's over {steps}{f', with {conditions}' if conditions else ''}."
    if most > NOTEWORTHY:
        reason += f" Rounding is large here, so a fault of up to {percent(most)} could hide in it."
    if (batches := len({step.batch_digest for step in check.steps})) < 4:
        reason += f" The workload has only {count(batches, 'different batch', 'different batches')}."
    caveats = [f"rounding could hide a fault in {count(len(loose), 'gradient')}"] * bool(loose)
    if outcome == "sound":
        reason += f" With its own {random}, as it is timed, its gradients agree with its forward pass."
    elif outcome == "unknown":
        caveats.append(f"not checked with its own {random}")
        reason += (
            f" It could not be checked with its own {random}: that takes gradients that follow the loss closely, "
            "which stopped gradients or coarse rounding prevent."
        )
    return {"verdict": "match", "reason": reason, "caveat": "; ".join(caveats)}


def _with_curves(parity: Parity, curves: Curves | None, running: bool) -> Parity:
    if curves is None or curves.steps <= parity.steps:
        return parity
    if curves.together == curves.steps:
        return _adding(parity, f"The loss curves agree within {percent(curves.gap)} over {curves.steps:,} steps.")
    parting = f"The loss curves part at step {curves.together:,}"
    if not curves.unexamined:
        again = ", and from the same weights later steps match too" if curves.examined_later else ""
        return _adding(parity, f"{parting} by up to {percent(curves.widest)}, as when rounding builds up{again}.")
    if running:
        return _adding(parity, f"{parting}, which is checked after timing.", "loss curves part")
    reason = f"The first steps match. {parting}, and the comparison ended before it was known whether that is rounding."
    return parity.model_copy(update={"verdict": "unchecked", "reason": reason, "caveat": ""})


def _with_freezes(parity: Parity, freezes: Freezes) -> Parity:
    if freezes.shown:
        when = "Later on" if freezes.first_step is None else f"At step {freezes.first_step:,}"
        reason = f"The first steps match. {when}, PyTorch trains something else, which the graph does not follow."
        found = {"verdict": "mismatch", "first_step": freezes.first_step, "causes": freezes.shown}
        return parity.model_copy(update=found | {"reason": reason, "caveat": ""})
    if freezes.undecided:
        note = freezes.undecided[0]
        others = f" The same goes for {listing(_places(freezes.undecided)[1:])}." * (
            len(_places(freezes.undecided)) > 1
        )
        where = f"{note.file}:{note.line}{f' (`{note.source}`)' if note.source else ''}" if note.file else "one line"
        reason = (
            f"The checked steps match, but a later one can silently train something else. At {where}, {note.text}."
            f"{others} recipe=safe follows such lines as PyTorch does."
        )
        return parity.model_copy(update={"verdict": "unchecked", "reason": reason, "caveat": ""})
    if not (places := _places(freezes.harmless)):
        return parity
    sentence = f"But the trace keeps what it first saw at {listing(places)}. That was not seen to change the training."
    return _adding(parity, sentence, f"but the trace froze {listing([PurePath(place).name for place in places], 1)}")


def _places(notes: Iterable[TraceNote]) -> list[str]:
    return list(dict.fromkeys(f"{note.file}:{note.line}" for note in notes if note.file))


def _adding(parity: Parity, sentence: str, caveat: str = "") -> Parity:
    caveats = "; ".join(filter(None, (caveat, parity.caveat)))
    return parity.model_copy(update={"reason": f"{parity.reason} {sentence}", "caveat": caveats})
