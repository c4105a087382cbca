"""Is it the same training? Judges each variant's deviations from eager against eager's own rounding error."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from workbench.experiment.observations import TraceNote
from workbench.experiment.record import Record
from workbench.experiment.samples import CHANGE_IN_FORWARD, Deviation, ReferenceStep
from workbench.results.analysis.schema import Difference, Parity
from workbench.words import count, listing, percent

MAX_ATTEMPTS = 4
TOO_LOOSE = 0.1
"""A tolerance above this share of a gradient could hide a real fault."""
KINK_SIZE = 0.05
"""The most that one activation on the other side of a ReLU's kink is taken to move a gradient."""
LOSS = "loss"


@dataclass(frozen=True)
class _Limits:
    factor: float
    """Tolerance as a multiple of eager's rounding error: other kernels round differently, and some worse."""
    floor: float
    """The least tolerance, as a share of the value. ORT approximates erf, exp and tanh, and sums in another order."""
    faint: float
    """A gradient this much smaller than the largest may be all noise, like that of an attention key's bias."""


def _limits(record: Record) -> _Limits:
    if any(step.half_precision for step in record.reference.steps):
        return _Limits(factor=4, floor=1e-2, faint=5e-2)
    # On CUDA, ORT multiplies float32 matrices in TF32, which keeps ten bits. PyTorch does not.
    return _Limits(factor=8, floor=1e-2 if record.experiment.device.startswith("cuda") else 2e-4, faint=1e-3)


@dataclass(frozen=True)
class _Bound:
    """The tolerance of one value at one step, and the size that errors are given as a share of."""

    tolerance: float
    size: float


class _Tolerances:
    def __init__(self, record: Record) -> None:
        self._limits, self._reference = _limits(record), record.reference
        self.loss = self._bounds(lambda step: {LOSS: abs(step.loss)}, lambda deviation: {LOSS: deviation.loss_error})
        self.buffers = self._bounds(lambda step: step.buffer_norms, lambda deviation: deviation.buffer_errors)
        self.gradients = self._bounds(lambda step: step.gradient_norms, lambda deviation: deviation.gradient_errors)
        for step, bounds in zip(self._reference.steps, self.gradients, strict=True):
            self._allow_for_noise(step, bounds)

    def _bounds(
        self, sizes: Callable[[ReferenceStep], dict[str, float]], errors: Callable[[Deviation], dict[str, float]]
    ) -> list[dict[str, _Bound]]:
        by_step = [sizes(step) for step in self._reference.steps]
        own: dict[tuple[int, str], float] = {}
        shares: dict[str, list[float]] = {}
        for deviation in self._reference.rounding:
            for name, error in errors(deviation).items():
                own[deviation.step, name] = max(own.get((deviation.step, name), 0.0), error)
                if size := by_step[deviation.step].get(name):
                    shares.setdefault(name, []).append(error / size)
        # One step's rounding error can be small by luck, so the other steps have their say.
        factor, floor = self._limits.factor, self._limits.floor
        pooled = {name: max(factor * median(values), 2 * max(values), floor) for name, values in shares.items()}
        return [
            {
                name: _Bound(max(factor * own.get((step, name), 0.0), pooled.get(name, floor) * size), size)
                for name, size in named.items()
            }
            for step, named in enumerate(by_step)
        ]

    def _allow_for_noise(self, step: ReferenceStep, bounds: dict[str, _Bound]) -> None:
        """A gradient that is zero but for noise is measured against the model's other gradients, not against itself."""
        roots = {name: math.sqrt(max(size, 1)) for name, size in step.gradient_sizes.items()}
        largest = max((bound.size / roots[name] for name, bound in bounds.items()), default=0.0)
        for name, bound in bounds.items():
            scale = largest * roots[name]
            if bound.size < self._limits.faint * scale and bound.tolerance >= TOO_LOOSE * bound.size:
                floor = self._limits.floor if bound.size else self._limits.floor / 100
                bounds[name] = _Bound(max(bound.tolerance, floor * scale), scale)

    def exceeded(self, deviation: Deviation) -> tuple[bool, list[str]]:
        """Whether the loss is beyond its tolerance, and which gradients are."""
        bad_loss = not deviation.loss_error <= self.loss[deviation.step][LOSS].tolerance
        return bad_loss, _beyond(deviation.gradient_errors, self.gradients[deviation.step])


def _beyond(errors: dict[str, float], bounds: dict[str, _Bound]) -> list[str]:
    return [name for name, error in errors.items() if name in bounds and not error <= bounds[name].tolerance]


def worth_repeating(record: Record, deviations: Sequence[Deviation], step: int) -> bool:
    """Whether the step differs only as it would if rounding had put an activation on the other side of a kink.

    That goes away when the weights move a little, and a real fault does not.
    """
    tolerances = _Tolerances(record)
    if any(any(tolerances.exceeded(d)) for d in _best_attempts(tolerances, deviations) if d.step < step):
        return False  # The verdict is in already.
    attempts = [deviation for deviation in deviations if deviation.step == step]
    for attempt in attempts:
        bad_loss, names = tolerances.exceeded(attempt)
        bounds = tolerances.gradients[step]
        if bad_loss or not names or any(not attempt.gradient_errors[n] <= KINK_SIZE * bounds[n].size for n in names):
            return False
    return bool(attempts)


def _best_attempts(tolerances: _Tolerances, deviations: Sequence[Deviation]) -> list[Deviation]:
    """For each step, the first attempt; or, if that was one to repeat, a repeat that passed."""
    best: dict[int, Deviation] = {}
    for deviation in deviations:
        if (first := best.setdefault(deviation.step, deviation)) is not deviation:
            bad_loss, names = tolerances.exceeded(first)
            bounds = tolerances.gradients[first.step]
            small = all(first.gradient_errors[name] <= KINK_SIZE * bounds[name].size for name in names)
            if names and small and not bad_loss and not any(tolerances.exceeded(deviation)):
                best[deviation.step] = deviation
    return list(best.values())


def judge(record: Record, index: int) -> Parity:
    measured, reference = record.variants[index], record.reference
    if record.experiment.is_reference(record.experiment.variants[index]) and measured.status == "ok":
        return Parity(verdict="match", reason="Eager PyTorch is the reference.")
    if not measured.deviations or not reference.rounding:
        return Parity(verdict="unchecked", reason=_unfinished(record, index) or "The check did not run.")

    tolerances = _Tolerances(record)
    checked = _best_attempts(tolerances, measured.deviations)
    drifting = {n for d in checked for n in _beyond(d.buffer_errors, tolerances.buffers[d.step])}
    losses = _differences([(d.step, {LOSS: d.loss_error}) for d in checked], tolerances.loss)
    evidence = Parity(
        verdict="unchecked",
        steps=len(checked),
        dropout_off=any(step.had_dropout for step in reference.steps),
        loss=losses[0],
        gradients=tuple(_differences([(d.step, d.gradient_errors) for d in checked], tolerances.gradients)[:12]),
    )
    if reason := _incomparable(record, checked):
        return evidence.model_copy(update={"reason": reason})

    fields: dict[str, object] = {
        "buffers": tuple(name for name in reference.steps[-1].buffer_norms if name in drifting),
        "unused_parameters": tuple(dict.fromkeys(name for d in checked for name in d.needless_gradients)),
    }
    if failed := [deviation for deviation in checked if any(tolerances.exceeded(deviation))]:
        wrong = (name for deviation in failed for name in tolerances.exceeded(deviation)[1])
        bad_loss, first_wrong = tolerances.exceeded(failed[0])
        changes = sum(name.endswith(CHANGE_IN_FORWARD) for name in first_wrong)
        what = {
            "the loss": bad_loss,
            f"the gradients of {count(len(first_wrong) - changes, 'parameter')}": len(first_wrong) > changes,
            f"the change that forward makes to {count(changes, 'parameter')}": changes,
        }
        fields |= {
            "verdict": "mismatch",
            "first_step": failed[0].step,
            "parameters": tuple(dict.fromkeys(name.removesuffix(CHANGE_IN_FORWARD) for name in wrong)),
            "reason": f"At step {failed[0].step}, {listing([w for w in what if what[w]])} differed from eager's.",
            "causes": _causes(measured.ort.trace_notes if measured.ort else (), bad_loss),
        }
    elif reason := _unfinished(record, index) or _too_loose(tolerances) or _too_few(len(checked)):
        fields["reason"] = reason
    else:
        batches = len({step.batch_digest for step in reference.steps})
        few = f" The workload has only {count(batches, 'different batch', 'different batches')}." if batches < 4 else ""
        fields |= {"verdict": "match", "reason": f"Loss and gradients match eager's over {len(checked)} steps.{few}"}
    return evidence.model_copy(update=fields)


def _unfinished(record: Record, index: int) -> str:
    if failure := record.variants[index].parity_failure:
        return f"The variant failed during the check. {failure}"
    return f"Eager PyTorch, the reference, failed. {record.reference.failure}" if record.reference.failure else ""


def _too_few(steps: int) -> str:
    return f"The check was cut short after {count(steps, 'step')}." if steps < 4 else ""


def _incomparable(record: Record, checked: list[Deviation]) -> str:
    steps, rounding = record.reference.steps, record.reference.rounding
    if not all(math.isfinite(step.loss) for step in steps):
        return "Eager's own loss is not finite with dropout off, so there is nothing to compare with."
    if any(deviation.batch_digest != steps[deviation.step].batch_digest for deviation in checked):
        return "The batches differ from one process to the next. Draw them from the seeded generators."
    # The gauge drew other random numbers than eager. If they mattered, its loss moved by more than rounding.
    noise = _limits(record).floor / 10
    if any(steps[d.step].drew_random_numbers and not d.loss_error <= noise * abs(steps[d.step].loss) for d in rounding):
        return (
            "The model draws random numbers other than dropout's, and no two backends draw the same ones. "
            "Turn that randomness off to check it."
        )
    return ""


def _too_loose(tolerances: _Tolerances) -> str:
    """A parameter is checked if its tolerance is tight in at least half of the steps."""
    shares = {
        name: median(_share(bounds[name].tolerance, bounds[name].size) for bounds in tolerances.gradients)
        for name in tolerances.gradients[0]
        if not name.endswith(CHANGE_IN_FORWARD)
    }
    loose = {name: share for name, share in shares.items() if not share <= TOO_LOOSE}
    if not loose:
        return ""
    name = max(loose, key=lambda name: loose[name])
    return (
        f"Nothing differed by more than rounding, but rounding is so large here that a real fault could hide in it: "
        f"the tolerance is over {percent(TOO_LOOSE)} for {count(len(loose), 'parameter')}, and {percent(loose[name])} "
        f"for {name}. A larger batch or a higher precision usually helps."
    )


def _share(value: float, size: float) -> float:
    return value / size if size else 0.0 if value == 0 else math.inf


def _differences(errors: list[tuple[int, dict[str, float]]], bounds: list[dict[str, _Bound]]) -> list[Difference]:
    """Each name at its worst step, the worst name first."""
    worst: dict[str, tuple[float, Difference]] = {}
    for step, named in errors:
        for name, error in named.items():
            if (bound := bounds[step].get(name)) is None:  # Only a repeat of the step had it.
                continue
            badness = _share(error, bound.tolerance) if math.isfinite(error) else math.inf
            if name not in worst or badness > worst[name][0]:
                share, allowed = _share(error, bound.size), _share(bound.tolerance, bound.size)
                shown = share if math.isfinite(share) else None
                tolerance = allowed if allowed < 1e9 else 1e9  # JSON has no infinity.
                worst[name] = badness, Difference(name=name, step=step, error=shown, tolerance=tolerance)
    return [difference for _, difference in sorted(worst.values(), key=lambda pair: -pair[0])]


def _causes(notes: Sequence[TraceNote], bad_loss: bool) -> tuple[str, ...]:
    """What a trace freezes changes the loss; what it drops from backward changes only gradients."""
    backward_only = ("no_grad", "hook")
    ranked = sorted(notes, key=lambda note: (note.in_library, (note.kind in backward_only) == bad_loss))
    own = [note for note in ranked if not note.in_library] or ranked
    causes = [
        (
            f"{note.file}:{note.line}" + (f" (`{note.source.strip()}`)" if note.source else "") + ": "
            if note.file
            else ""
        )
        + note.text
        for note in own
    ]
    return tuple(dict.fromkeys(causes))[:3]
