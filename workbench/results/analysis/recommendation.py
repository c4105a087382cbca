"""The decision that a comparison ends in: what to use, or else the one thing to run next."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from workbench import words
from workbench.errors import InputError
from workbench.experiment.record import Record
from workbench.experiment.spec import DEFAULT_BUDGET_S, MAX_SECONDS, MAX_VARIANTS, Experiment, Variant
from workbench.inputs import catalog
from workbench.inputs.reproduce import one_line_to_run
from workbench.inputs.request import name_variants, with_more_time
from workbench.results.analysis import memory, repair, soundness, speeds
from workbench.results.analysis.enable_line import enable_line
from workbench.results.analysis.schema import Pair, Recommendation, Speedup, VariantResult
from workbench.results.analysis.timing import SAME_BAND
from workbench.results.analysis.winner import winner

_WORTH_SAVING = -0.1
"""At equal speed, a variant is preferred if its peak memory is this much lower."""
_CHECK_EVERY = 100
_FAST = ("eager:recipe=fast", "ort:recipe=fast")


class RunNext(Recommendation):
    """Advice to run another experiment, with what a form needs to offer that as a button."""

    label: str = Field(exclude=True)
    experiment: Experiment = Field(exclude=True)
    tune: bool = Field(False, exclude=True)


def recommend(
    record: Record, variants: list[VariantResult], pairs: Sequence[Pair], tried: Sequence[Variant] = ()
) -> Recommendation:
    """`tried` were measured in other comparisons of the workload, and so are not suggested as something new."""
    if record.state == "running":
        return Recommendation(advice="The comparison is still running.")
    return with_warning(_Decision(record, variants, pairs, tried).make(), record, variants)


def use_over(record: Record, variant: VariantResult, baseline: VariantResult, speedup: Speedup) -> Recommendation:
    advice = f"Use {variant.name}. It is {_speed_and_memory(variant, baseline, speedup)} {_training_of(variant)}"
    return _use(record, variant, advice)


def with_warning(found: Recommendation, record: Record, variants: list[VariantResult]) -> Recommendation:
    return found.model_copy(update={"warning": soundness.warning(record, variants)})


@dataclass
class _Decision:
    record: Record
    variants: list[VariantResult]
    pairs: Sequence[Pair]
    tried: Sequence[Variant]

    def __post_init__(self) -> None:
        self.experiment = self.record.experiment
        self.asked = {variant.name: variant for variant in self.experiment.variants}
        sound = [v for v in self.variants if v.step_ms and not repair.has_fault(v)]
        known = [v for v in sound if not speeds.is_unchecked(v)]
        self.check_broke = [v for v in sound if v not in known and _check_broke(self.record, self.variants.index(v))]
        """Those that are unchecked through no fault of their own."""
        self.plain = min(known, key=lambda v: not self._is_plain(v), default=None)
        """What the user would do anyway: eager, else the first variant that is known to train correctly."""
        others = [v for v in sound if self.plain and not self._is_alike(v, self.plain)]
        self.rivals = [
            (v, found) for v in others if self.plain and (found := speeds.between(self.pairs, self.plain, v))
        ]
        self.checked = [(v, found) for v, found in self.rivals if v in known]

    def make(self) -> Recommendation:
        return (
            self._over_the_cap()
            or self._use_the_best()
            or self._try_with_a_check()
            or self._repair()
            or self._check_first()
            or self._measure_more()
            or self._finish()
            or self._stay()
            or self._get_a_result()
        )

    def _over_the_cap(self) -> Recommendation | None:
        best, search = winner(self.record, self.variants), self.record.search
        if not (best and search and (cap := search.memory_cap_bytes) and (best.memory.peak_bytes or 0) > cap):
            return None
        return Recommendation(advice=f"Nothing fits in {words.size(cap)}. Tune again with a smaller batch.")

    def _use_the_best(self) -> Recommendation | None:
        best = self._best()
        if best is None or self.plain is None:
            return None
        variant, speedup = best
        found = use_over(self.record, variant, self.plain, speedup)
        return found.model_copy(update={"advice": found.advice + self._maybe_faster(variant)})

    def _maybe_faster(self, chosen: VariantResult) -> str:
        """A sentence on a rival that is ahead, but has not been shown to be, or could not be checked."""
        if self.record.search and self.record.search.goal == "memory":
            return ""
        for other, _ in sorted(self.rivals, key=lambda rival: -rival[1].ratio):
            ahead = speeds.between(self.pairs, chosen, other)
            if not (ahead and ahead.ratio > 1 + SAME_BAND and self._fits(other)):
                continue
            if other in self.check_broke or (ahead.verdict == "inconclusive" and not speeds.is_unchecked(other)):
                return f" {other.name} may do better: it is {speeds.against(ahead, other, chosen)}."
        return ""

    def _best(self) -> tuple[VariantResult, Speedup] | None:
        if self.record.search:
            chosen = winner(self.record, self.variants)
            return next((rival for rival in self.checked if rival[0] is chosen), None)
        plain = self.plain
        if plain is None:
            return None
        if faster := [rival for rival in self.checked if rival[1].verdict == "faster"]:
            fastest = max(faster, key=lambda rival: rival[1].ratio)[0]
            equals = [rival for rival in faster if self._is_as_fast(rival[0], fastest)]
        else:
            equals = [
                r for r in self.checked if r[1].verdict == "same" and memory.peak_change(r[0], plain) < _WORTH_SAVING
            ]
        best = min(equals, key=lambda rival: (len(rival[0].switches), rival[0].setup_s or 0), default=None)
        smallest = min(equals, key=lambda rival: rival[0].memory.peak_bytes or math.inf, default=None)
        return smallest if best and smallest and memory.peak_change(smallest[0], best[0]) < _WORTH_SAVING else best

    def _try_with_a_check(self) -> Recommendation | None:
        """That the workbench could not check a variant is no reason to do without its gain."""
        faster = [rival for rival in self.rivals if rival[0] in self.check_broke and rival[1].verdict == "faster"]
        faster = [rival for rival in faster if self._fits(rival[0])]
        if not (faster and self.plain):
            return None
        variant, speedup = max(faster, key=lambda rival: rival[1].ratio)
        advice = (
            f"Try {variant.name}, and check it as it trains. It is {_speed_and_memory(variant, self.plain, speedup)} "
            f"The workbench's own check did not finish, so this line compares every {_CHECK_EVERY}th step with PyTorch."
        )
        return _use(self.record, variant, advice, check_every=_CHECK_EVERY)

    def _repair(self) -> Recommendation | None:
        broken = [self.variants[index] for index in repair.to_repair(self.record, self.variants)]
        # One that may well train correctly, but has nothing to gain, is not worth another run.
        hopeless = [v for v, speedup in self.rivals if speedup.high <= 1 + SAME_BAND]
        if not (first := next((variant for variant in broken if variant not in hopeless), None)):
            return None
        if first.parity.verdict == "mismatch":
            why = "It leaves to PyTorch what ORT cannot run as written."
        elif first.status == "ok":
            why = f"Without it, {first.name} may train something else. {first.parity.reason}"
        else:
            why = f"Without it, {first.name} cannot run this model."
        return Recommendation(
            advice=f"Run again with the repair, `recipe=safe`. {why}",
            next_step="repair",
            **_lines(repair.repaired_experiment(self.record, self.variants)),
        )

    def _check_first(self) -> Recommendation | None:
        """A gain that nobody has checked is no reason to switch, but is worth following up."""
        unchecked = [rival for rival in self.rivals if rival not in self.checked and rival[1].verdict == "faster"]
        unchecked = [rival for rival in unchecked if rival[0] not in self.check_broke]
        if not (unchecked and self.plain):
            return None
        variant, speedup = max(unchecked, key=lambda rival: rival[1].ratio)
        advice = (
            f"Do not switch to {variant.name} yet. It is {speeds.against(speedup, variant, self.plain)}, but may train "
            f"something else. {variant.parity.reason}"
        )
        return Recommendation(advice=advice)

    def _measure_more(self) -> Recommendation | None:
        if self.record.search and self.record.search.goal == "memory":
            return None
        open_ = [
            (variant, speedup)
            for variant, speedup in self.rivals
            if speedup.verdict == "inconclusive" and speedup.high > 1 + SAME_BAND and self._fits(variant)
            if (variant, speedup) in self.checked or variant in self.check_broke
        ]
        if not (open_ and self.plain):
            return None
        variant, speedup = max(open_, key=lambda rival: rival[1].ratio)
        so_far = f"So far, {variant.name} is {speeds.against(speedup, variant, self.plain)}."
        so_far = so_far.replace(speeds.UNSETTLED, "")  # The advice begins with that.
        return self._refine(so_far, speedup.budget_to_settle_s or self.experiment.budget_s)

    def _finish(self) -> Recommendation | None:
        """A variant that ran out of time has not lost."""
        experiment, timed = self.experiment, [variant for variant, _ in self.rivals]
        if late := next((variant for variant in self.variants if variant.status == "timed_out"), None):
            longer = experiment.model_copy(update={"timeout_s": min(4 * experiment.timeout_s, MAX_SECONDS)})
            advice = f"Run again with a longer time-out, unless the model hangs. {_failure_of(late)}"
            return _run("Run with a longer time-out", advice, longer)
        unfinished = [v for v in self.variants if v.status == "cancelled" and not repair.has_fault(v)]
        is_decided = timed or not unfinished or any(map(repair.has_fault, self.variants))
        if is_decided and all(variant in timed or variant is self.plain for variant in unfinished):
            return None
        if self.record.state == "complete" and experiment.time_limit_s:
            longer = experiment.model_copy(update={"time_limit_s": min(4 * experiment.time_limit_s, MAX_SECONDS)})
            advice = "Run again with a longer time limit. The comparison reached it before it could decide."
            return _run("Run with a longer time limit", advice, longer)
        advice = f"Run it again. The comparison was {self.record.state} before it could decide."
        return _run("Run it again", advice, experiment)

    def _stay(self) -> Recommendation | None:
        plain = self.plain
        faulty = [variant for variant in self.variants if repair.has_fault(variant)]
        if plain is None or not (self.rivals or faulty):
            return None
        advice = "Stay with plain PyTorch." if self._is_plain(plain) else f"Use {plain.name}."
        search = self.record.search
        if self.rivals and search and (search.goal == "memory" or not all(self._fits(v) for v, _ in self.rivals)):
            cap = search.memory_cap_bytes
            better = "smaller" if search.goal == "memory" else "faster"
            advice += f" Nothing else is clearly {better}{f' within {words.size(cap)}' if cap else ''}."
        elif self.rivals:
            variant, speedup = max(self.rivals, key=lambda rival: rival[1].ratio)
            subject = f"The fastest of the others, {variant.name}," if len(self.rivals) > 1 else variant.name
            advice += f" {subject} is {_speed_and_memory(variant, plain, speedup)}"
            small = min(self.checked, key=lambda rival: rival[0].memory.peak_bytes or math.inf, default=None)
            if small and small[0] is not variant and memory.peak_change(small[0], plain) < _WORTH_SAVING:
                advice += f" If memory is short, {small[0].name} uses {memory.use(small[0], plain)}."
        elif broken := next((variant for variant in faulty if variant.status in repair.OUTCOMES), None):
            advice += f" {_failure_of(broken)}"
        if self._is_plain(plain) and not search:
            staying, asked = {"variant": plain.name}, self.experiment.variants
            # A backend that could not run the model will not run it with the recipe either.
            broken_backends = {v.backend for v in faulty} - {v.backend for v, _ in self.rivals}
            untried = [text for text in _FAST if text.partition(":")[0] not in broken_backends]
            untried = [text for text in untried if speeds.is_worth_trying(text, self.experiment, self.tried)]
            if untried:
                added = name_variants([*asked[: MAX_VARIANTS - len(untried)], *untried])
                advice += f" {words.listing(untried)} may do better, by skipping work that cannot change the loss."
                fast = self.experiment.model_copy(update={"variants": added})
                return _run("Try the fast recipe", advice, fast).model_copy(update=staying)
            if self.checked and all(variant.switches.keys() <= {"recipe"} for variant in asked):
                advice += " Other switches may do better, and tune searches for them."
                return _run("Tune", advice, self.experiment, tune=True).model_copy(update=staying)
        return _use(self.record, plain, advice)

    def _get_a_result(self) -> Recommendation:
        """There is nothing to decide between."""
        experiment, faulty = self.experiment, [variant for variant in self.variants if repair.has_fault(variant)]
        if any(variant.status == "out_of_memory" for variant in faulty):
            advice = "Run again with a smaller batch. Gradient accumulation gives a large batch in parts."
            return Recommendation(advice=advice)
        if eager := next((v for v in faulty if self._is_plain(v) and v.status in repair.OUTCOMES), None):
            return Recommendation(advice=f"Get the model to train in plain PyTorch first. {_failure_of(eager)}")
        if not any(map(self._is_plain, self.variants)):
            added = name_variants(["eager", *experiment.variants[: MAX_VARIANTS - 1]])
            advice = "Run it beside eager, to see what it changes."
            return _run("Run it beside eager", advice, experiment.model_copy(update={"variants": added}))
        if all(map(self._is_plain, self.variants)):
            fast = [text for text in _FAST if speeds.is_worth_trying(text, experiment)]
            added = name_variants([experiment.variants[0], *fast])
            advice = f"Add the fast recipe, to see what it gains{' with ORT and without' * (len(fast) > 1)}."
            return _run("Try the fast recipe", advice, experiment.model_copy(update={"variants": added}))
        return self._refine("Too few steps were timed for a verdict.", max(self.experiment.budget_s, DEFAULT_BUDGET_S))

    def _refine(self, why: str, seconds: float) -> Recommendation:
        record, advice, seconds = self.record, f"Not settled yet: measure more. {why}", min(seconds, MAX_SECONDS)
        if self.check_broke:  # Only a new run checks it again.
            return _run("Run again for longer", advice, with_more_time(self.experiment, seconds))
        if not (record.fingerprint and record.stored):  # Nothing can be added to it.
            return Recommendation(advice=advice, **_lines(with_more_time(self.experiment, seconds)))
        call = f"workbench.refine({record.id!r}, budget={seconds:g})"
        in_memory = catalog.model_kind(self.experiment.workload.model) == "callable"
        paste = call if in_memory else f"ort-workbench refine {record.id} --budget {seconds:g}"
        return Recommendation(advice=advice, paste=paste, call=call, next_step="refine")

    def _fits(self, variant: VariantResult) -> bool:
        cap = self.record.search.memory_cap_bytes if self.record.search else None
        return cap is None or (variant.memory.peak_bytes or 0) <= cap

    def _is_plain(self, variant: VariantResult) -> bool:
        return self.asked[variant.name].is_plain

    def _is_as_fast(self, variant: VariantResult, fastest: VariantResult) -> bool:
        found = speeds.between(self.pairs, fastest, variant)
        return variant is fastest or (found is not None and found.verdict == "same")

    def _is_alike(self, one: VariantResult, other: VariantResult) -> bool:
        return (one.backend, self.asked[one.name].switches) == (other.backend, self.asked[other.name].switches)


def _use(record: Record, variant: VariantResult, advice: str, check_every: int | None = None) -> Recommendation:
    experiment = record.experiment
    asked, paste = next(asked for asked in experiment.variants if asked.name == variant.name), ""
    if not asked.is_plain:
        with contextlib.suppress(InputError):  # Stored by a release that had other switches.
            paste = enable_line(asked.backend, asked.switches, experiment.workload.model, check_every, record.workload)
    return Recommendation(variant=variant.name, advice=advice, paste=paste)


def _run(label: str, advice: str, experiment: Experiment, *, tune: bool = False) -> Recommendation:
    return RunNext(advice=advice, label=label, experiment=experiment, tune=tune, **_lines(experiment, tune))


def _lines(experiment: Experiment, tune: bool = False) -> dict[str, Any]:
    call = one_line_to_run(experiment, tune=tune, in_python=True)
    return {"paste": one_line_to_run(experiment, tune=tune), "call": call}


def _check_broke(record: Record, index: int) -> bool:
    measured = record.variants[index]
    return measured.status == "ok" and not (measured.check and measured.check.complete and not measured.check.failure)


def _speed_and_memory(variant: VariantResult, baseline: VariantResult, speedup: Speedup) -> str:
    used = memory.use(variant, baseline)
    return f"{speeds.against(speedup, variant, baseline)}{used and f', and uses {used}'}."


def _training_of(variant: VariantResult) -> str:
    if drifting := variant.parity.buffers:
        return f"Its loss and gradients match PyTorch's, but {words.count(len(drifting), 'buffer')} drifted."
    if caveat := variant.parity.caveat:
        return f"It matched PyTorch in the check, with a caveat: {caveat}."
    return "It trains the same model as PyTorch."


def _failure_of(variant: VariantResult) -> str:
    return f"{variant.name} {repair.OUTCOMES[variant.status]}. {variant.message}"
