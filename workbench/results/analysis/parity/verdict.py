"""Turns what the check measured into a verdict, and says it in words."""

import functools
import math
from pathlib import PurePath
from statistics import median

from workbench.experiment.check import CHANGE_IN_FORWARD, Check, Deviation
from workbench.experiment.record import Record
from workbench.experiment.spec import MAX_VARIANTS
from workbench.results.analysis.parity.curves import Curves, compare_curves
from workbench.results.analysis.parity.slopes import slope_outcome
from workbench.results.analysis.parity.tolerances import LOSS, TOO_LOOSE, Tolerances, differences
from workbench.results.analysis.schema import Parity
from workbench.words import count, listing, percent

NOTEWORTHY = 0.01
"""A match says so if a fault of more than this share of a gradient could have gone unseen."""


def judge(record: Record, index: int) -> Parity:
    measured = record.variants[index]
    if record.experiment.is_reference(record.experiment.variants[index]):
        if measured.status == "ok":
            return Parity(verdict="match", reason="Eager PyTorch is the reference.")
        return Parity(verdict="unchecked", reason="The check did not run.")
    check = measured.check or Check()
    if not check.deviations or (check.rules == 1 and not check.rounding):
        return Parity(verdict="unchecked", reason=check.failure or "The check did not run.")
    parity = _judge_steps(_ByIdentity(check), record.experiment.device)
    if parity.verdict != "match":
        return parity
    return _with_frozen(_with_curves(parity, compare_curves(record, index), record.state == "running"), check)


class _ByIdentity:
    """A check as a key. Live updates judge the same one many times."""

    def __init__(self, check: Check) -> None:
        self.check = check

    def __hash__(self) -> int:
        return id(self.check)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and other.check is self.check


@functools.lru_cache(2 * MAX_VARIANTS)
def _judge_steps(key: _ByIdentity, device: str) -> Parity:
    check, tolerances = key.check, Tolerances(key.check, device)
    checked = tolerances.best_attempts()
    evidence = Parity(
        verdict="unchecked",
        steps=len(checked),
        dropout_off=any(step.had_dropout for step in check.steps),
        loss=differences([(d.step, {LOSS: d.loss_error}) for d in checked], tolerances.loss)[0],
        gradients=tuple(differences([(d.step, d.gradient_errors) for d in checked], tolerances.gradients)[:12]),
    )
    if reason := incomparable(check, tolerances):
        return evidence.model_copy(update={"reason": reason})

    fields: dict[str, object] = {
        "buffers": tuple(dict.fromkeys(name for d in checked for name in tolerances.drifting(d))),
        "unused_parameters": tuple(dict.fromkeys(name for d in checked for name in d.needless_gradients)),
    }
    failed = [deviation for deviation in checked if tolerances.excess(deviation)]
    if failed and (check.complete or check.rules == 1):
        wrong = (name for deviation in failed for name in tolerances.excess(deviation).gradients)
        fields |= {
            "verdict": "mismatch",
            "first_step": failed[0].step,
            "parameters": tuple(dict.fromkeys(name.removesuffix(CHANGE_IN_FORWARD) for name in wrong)),
            "reason": _what_differed(check, tolerances, failed[0]),
            "causes": check.causes,
            "module": check.module,
        }
    elif not check.complete:
        fields["reason"] = check.failure or f"The check has no verdict after {count(len(checked), 'step')}."
    else:
        fields |= _without_excess(check, tolerances, len(checked))
    return evidence.model_copy(update=fields)


def incomparable(check: Check, tolerances: Tolerances) -> str:
    """Why the variant's errors say nothing about it, if they do not."""
    steps = tolerances.steps
    if not all(math.isfinite(step.loss) for step in check.steps):
        return "Eager's own loss is not finite with dropout off, so there is nothing to compare with."
    if any(deviation.batch_digest != steps[deviation.step].batch_digest for deviation in check.deviations):
        return "The batches differ from one process to the next. Draw them from the seeded generators."
    # The gauge drew other random numbers than eager. If they mattered, its loss moved by more than rounding.
    noise = tolerances.limits.floor / 10
    drawing = [(deviation, steps[deviation.step]) for deviation in check.rounding]
    if any(step.drew_random_numbers and not d.loss_error <= noise * abs(step.loss) for d, step in drawing) or any(
        deviation.other_noise and tolerances.excess(deviation) for deviation in check.deviations
    ):
        return (
            "The model draws random numbers that the check cannot give to both sides, and no two backends draw the "
            "same ones. Turn that randomness off to check it."
        )
    return ""


def _what_differed(check: Check, tolerances: Tolerances, deviation: Deviation) -> str:
    excess = tolerances.excess(deviation)
    changes = sum(name.endswith(CHANGE_IN_FORWARD) for name in excess.gradients)
    gradients = len(excess.gradients) - changes
    what = {
        "the loss": excess.loss,
        f"the gradients of {count(gradients, 'parameter')}": gradients,
        f"the change that forward makes to {count(changes, 'parameter')}": changes,
        f"{count(len(excess.buffers), 'buffer')} ({listing(excess.buffers)})": excess.buffers,
    }
    text = f"At step {deviation.step}, {listing([part for part in what if what[part]], most=4)} differed from eager's."
    if deviation.not_finite:
        text += " It gave NaN or infinity where PyTorch does not, so the fault is the backend's and not the inputs'."
    if check.module is not None:
        name = f"`{check.module}`" if check.module else "the model's own forward"
        text += f" The first module whose {'output' if excess.loss else 'gradient'} departs is {name}."
    return text


def _without_excess(check: Check, tolerances: Tolerances, steps: int) -> dict[str, object]:
    dropout, noise = any(step.had_dropout for step in check.steps), any(step.had_noise for step in check.steps)
    random = listing(["dropout"] * dropout + ["noise"] * noise) or "random numbers"
    outcome = slope_outcome(check, tolerances.limits.slope)
    if outcome in ("wrong", "not_random"):
        fault = (
            f"its gradients are {percent(median(slope.error for slope in check.slopes))} off its own forward pass, and "
            "eager's are not"
            if outcome == "wrong"
            else "it gives the same loss whatever the seed, and eager does not"
        )
        return {"verdict": "mismatch", "first_step": 0, "reason": f"With its own {random}, as it is timed, {fault}."}
    if loose := tolerances.loose():
        name = max(loose, key=lambda name: loose[name])
        return {
            "reason": "Nothing differed by more than rounding, but rounding is so large here that a real fault could "
            f"hide in it: one of over {percent(TOO_LOOSE)} for {count(len(loose), 'parameter')}, and "
            f"{percent(loose[name])} for {name}. A larger batch or a higher precision usually helps."
        }
    conditions = listing(["dropout off"] * dropout + ["the same noise on both sides"] * noise)
    reason = f"Loss and gradients match eager's over {steps} steps{f', with {conditions}' if conditions else ''}."
    if (hidden := max(tolerances.unresolved().values(), default=0.0)) > NOTEWORTHY:
        reason += f" Rounding is large here, so a fault of up to {percent(hidden)} could hide in it."
    if (batches := len({step.batch_digest for step in check.steps})) < 4:
        reason += f" The workload has only {count(batches, 'different batch', 'different batches')}."
    if outcome == "sound":
        reason += f" With its own {random}, as it is timed, its gradients agree with its forward pass."
    elif outcome == "unknown":
        reason += (
            f" It could not be checked with its own {random}: that takes gradients that follow the loss closely, "
            "which stopped gradients or coarse rounding prevent."
        )
    return {
        "verdict": "match",
        "reason": reason,
        "caveat": f"not checked with its own {random}" * (outcome == "unknown"),
    }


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


def _with_frozen(parity: Parity, check: Check) -> Parity:
    notes = [note for note in check.frozen if note.file]
    if not notes:
        return parity
    places = list(dict.fromkeys(f"{note.file}:{note.line}" for note in notes))
    sentence = (
        f"But the trace keeps what it first saw at {listing(places)}. That made no difference in these steps, and a "
        "later step where it does would silently train something else."
    )
    return _adding(parity, sentence, f"but the trace froze {listing([PurePath(place).name for place in places], 1)}")


def _adding(parity: Parity, sentence: str, caveat: str = "") -> Parity:
    caveats = "; ".join(filter(None, (caveat, parity.caveat)))
    return parity.model_copy(update={"reason": f"{parity.reason} {sentence}", "caveat": caveats})
