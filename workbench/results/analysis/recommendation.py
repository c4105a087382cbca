"""The decision that a comparison ends in: what to use, or else the one thing to run next."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import Field

from workbench import words
from workbench.errors import InputError
from workbench.experiment.record import Record
from workbench.experiment.spec import DEFAULT_BUDGET_S, MAX_SECONDS, MAX_VARIANTS, Experiment, Variant
from workbench.experiment.switches.exporting import wrap_arguments
from workbench.inputs import catalog
from workbench.inputs.reproduce import one_line_to_run, variant_text
from workbench.inputs.request import name_variants, with_more_time
from workbench.results.analysis import memory, repair, speeds
from workbench.results.analysis.schema import Pair, Recommendation, Speedup, VariantResult
from workbench.results.analysis.timing import SAME_BAND
from workbench.results.analysis.winner import winner

_WORTH_SAVING = -0.1
"""At equal speed, a variant is preferred if its peak memory is this much lower."""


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
    return with_warning(_Decision(record, variants, pairs, tried).make(), variants)


def use_over(record: Record, variant: VariantResult, baseline: VariantResult, speedup: Speedup) -> Recommendation:
    advice = f"Use {variant.name}. It is {speeds.against(speedup, variant, baseline)}"
    advice += f", and uses {used}." if (used := memory.use(variant, baseline)) else "."
    return _use(record.experiment, variant, f"{advice} {_training_of(variant)}")


def with_warning(found: Recommendation, variants: list[VariantResult]) -> Recommendation:
    wrong = [variant.name for variant in variants if variant.parity.verdict == "mismatch"]
    if not wrong or found.next_step == "repair":
        return found
    warning = f"Do not use {words.listing(wrong)}, which failed the check against PyTorch."
    return found.model_copy(update={"advice": f"{found.advice} {warning}"})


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
        self.plain = min(known, key=lambda v: not self._is_plain(v), default=None)
        """What the user would do anyway: eager, else the first variant that is known to train correctly."""
        others = [v for v in sound if self.plain and not self._is_twin(v, self.plain)]
        self.rivals = [
            (v, found) for v in others if self.plain and (found := speeds.between(self.pairs, self.plain, v))
        ]
        self.checked = [(v, found) for v, found in self.rivals if v in known]

    def make(self) -> Recommendation:
        return (
            self._over_the_cap()
            or self._use_the_best()
            or self._repair()
            or self._check_first()
            or self._measure_more()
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
        return use_over(self.record, variant, self.plain, speedup)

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
        best = min(equals, key=lambda rival: len(rival[0].switches), default=None)
        smallest = min(equals, key=lambda rival: rival[0].memory.peak_bytes or math.inf, default=None)
        return smallest if best and smallest and memory.peak_change(smallest[0], best[0]) < _WORTH_SAVING else best

    def _repair(self) -> Recommendation | None:
        broken = [self.variants[index] for index in repair.to_repair(self.record, self.variants)]
        if not broken:
            return None
        what = (
            "does not train the same model as PyTorch"
            if broken[0].parity.verdict == "mismatch"
            else "cannot run this model"
        )
        return Recommendation(
            advice=f"Run again with the repair, `recipe=safe`. Without it, {broken[0].name} {what}.",
            paste=one_line_to_run(repair.repaired_experiment(self.record, self.variants)),
            next_step="repair",
        )

    def _check_first(self) -> Recommendation | None:
        """A gain that nobody has checked is no reason to switch, but is worth following up."""
        unchecked = [rival for rival in self.rivals if rival not in self.checked and rival[1].verdict == "faster"]
        if not (unchecked and self.plain):
            return None
        variant, speedup = max(unchecked, key=lambda rival: rival[1].ratio)
        advice = (
            f"Do not switch to {variant.name} yet. It is {speeds.against(speedup, variant, self.plain)}, but may train "
            f"something else. {variant.parity.reason}"
        )
        return Recommendation(advice=advice)

    def _measure_more(self) -> Recommendation | None:
        open_ = [
            rival for rival in self.checked if rival[1].verdict == "inconclusive" and rival[1].high > 1 + SAME_BAND
        ]
        if not (open_ and self.plain) or self.record.search:
            return None
        variant, speedup = max(open_, key=lambda rival: rival[1].ratio)
        so_far = f"So far, {variant.name} is {speeds.against(speedup, variant, self.plain)}."
        return self._refine(so_far, speedup.budget_to_settle_s or self.experiment.budget_s)

    def _stay(self) -> Recommendation | None:
        plain = self.plain
        faulty = [variant for variant in self.variants if repair.has_fault(variant)]
        if plain is None or not (self.rivals or faulty):
            return None
        advice = "Stay with plain PyTorch." if self._is_plain(plain) else f"Use {plain.name}."
        if self.rivals:
            variant, speedup = max(self.rivals, key=lambda rival: rival[1].ratio)
            subject = f"The fastest of the others, {variant.name}," if len(self.rivals) > 1 else variant.name
            advice += f" {subject} is {speeds.against(speedup, variant, plain)}"
            advice += f", and uses {used}." if (used := memory.use(variant, plain)) else "."
            small = min(self.checked, key=lambda rival: rival[0].memory.peak_bytes or math.inf, default=None)
            if small and small[0] is not variant and memory.peak_change(small[0], plain) < _WORTH_SAVING:
                advice += f" If memory is short, {small[0].name} uses {memory.use(small[0], plain)}."
        elif broken := next((variant for variant in faulty if variant.status in repair.OUTCOMES), None):
            advice += f" {_failure_of(broken)}"
        tried = [variant.switches for variant in self.experiment.variants if variant.backend == "ort"]
        if self._is_plain(plain) and not self.record.search and any(v.backend == "ort" for v, _ in self.checked):
            staying = {"variant": plain.name}
            if not any(v.switches.get("recipe") == "fast" for v in (*self.experiment.variants, *self.tried)):
                added = name_variants([*self.experiment.variants[: MAX_VARIANTS - 1], "ort:recipe=fast"])
                advice += " `recipe=fast` sets the switches that usually pay, and may do better."
                fast = self.experiment.model_copy(update={"variants": added})
                return _run("Try the fast recipe", advice, fast).model_copy(update=staying)
            if all(switches.keys() <= {"recipe"} for switches in tried):
                advice += " Other switches may do better, and tune searches for them."
                return _run("Tune", advice, self.experiment, tune=True).model_copy(update=staying)
        return _use(self.experiment, plain, advice)

    def _get_a_result(self) -> Recommendation:
        """There is nothing to decide between."""
        experiment, faulty = self.experiment, [variant for variant in self.variants if repair.has_fault(variant)]
        if any(variant.status == "out_of_memory" for variant in faulty):
            advice = "Run again with a smaller batch. Gradient accumulation gives a large batch in parts."
            return Recommendation(advice=advice)
        if any(variant.status == "timed_out" for variant in faulty):
            longer = experiment.model_copy(update={"timeout_s": min(4 * experiment.timeout_s, MAX_SECONDS)})
            return _run(
                "Run with a longer time-out", "Run again with a longer time-out, unless the model hangs.", longer
            )
        if eager := next((v for v in faulty if self._is_plain(v) and v.status in repair.OUTCOMES), None):
            return Recommendation(advice=f"Get the model to train in plain PyTorch first. {_failure_of(eager)}")
        if self.record.state != "complete":
            advice = f"Run it again. The comparison was {self.record.state} before it could decide."
            return _run("Run it again", advice, experiment)
        if not any(map(self._is_plain, self.variants)):
            added = name_variants(["eager", *experiment.variants[: MAX_VARIANTS - 1]])
            advice = "Run it beside eager, to see what it changes."
            return _run("Run it beside eager", advice, experiment.model_copy(update={"variants": added}))
        if all(map(self._is_plain, self.variants)):
            added = name_variants([experiment.variants[0], "ort"])
            advice = "Add ort, to see what ORTModule changes."
            return _run("Run it beside ort", advice, experiment.model_copy(update={"variants": added}))
        return self._refine("Too few steps were timed for a verdict.", max(self.experiment.budget_s, DEFAULT_BUDGET_S))

    def _refine(self, why: str, seconds: float) -> Recommendation:
        record, advice, seconds = self.record, f"Measure more. {why}", min(seconds, MAX_SECONDS)
        if not (record.fingerprint and record.stored):  # Nothing can be added to it.
            return Recommendation(advice=advice, paste=one_line_to_run(with_more_time(self.experiment, seconds)))
        paste = f"ort-workbench refine {record.id} --budget {seconds:g}"
        if catalog.model_kind(self.experiment.workload.model) == "callable":
            paste = f"workbench.refine({record.id!r}, budget={seconds:g})"
        return Recommendation(advice=advice, paste=paste, next_step="refine")

    def _is_plain(self, variant: VariantResult) -> bool:
        return self.asked[variant.name].is_plain

    def _is_as_fast(self, variant: VariantResult, fastest: VariantResult) -> bool:
        found = speeds.between(self.pairs, fastest, variant)
        return variant is fastest or (found is not None and found.verdict == "same")

    def _is_twin(self, one: VariantResult, other: VariantResult) -> bool:
        return (one.backend, self.asked[one.name].switches) == (other.backend, self.asked[other.name].switches)


def _use(experiment: Experiment, variant: VariantResult, advice: str) -> Recommendation:
    line = _line_for_a_trainer if experiment.workload.model.startswith("trainer:") else _line_to_use
    asked = next(asked for asked in experiment.variants if asked.name == variant.name)
    return Recommendation(variant=variant.name, advice=advice, paste=line(asked))


def _run(label: str, advice: str, experiment: Experiment, *, tune: bool = False) -> Recommendation:
    paste = one_line_to_run(experiment, tune=tune)
    return RunNext(advice=advice, paste=paste, label=label, experiment=experiment, tune=tune)


def _training_of(variant: VariantResult) -> str:
    if drifting := variant.parity.buffers:
        return f"Its loss and gradients match PyTorch's, but {words.count(len(drifting), 'buffer')} drifted."
    if caveat := variant.parity.caveat:
        return f"It matched PyTorch in the check, with a caveat: {caveat}."
    return "It trains the same model as PyTorch."


def _failure_of(variant: VariantResult) -> str:
    return f"{variant.name} {repair.OUTCOMES[variant.status]}. {variant.message}"


def _line_to_use(variant: Variant) -> str:
    if variant.backend == "ort":
        with contextlib.suppress(InputError):  # Stored by a release that had other switches.
            return f"model = workbench.wrap({', '.join(wrap_arguments(variant.switches))})"
    if variant.checkpoints:
        return "model.activation_checkpointing_enable()  # A timm model: model.set_grad_checkpointing()"
    return "model = torch.compile(model)" if variant.backend == "compile" else ""


def _line_for_a_trainer(variant: Variant) -> str:
    if variant.backend == "ort":
        switches = variant_text(variant).partition(":")[2]
        arguments = f"..., ort=True, ort_switches={switches!r}" if switches else "..., ort=True"
        return f"trainer = ORTTrainer(model, ORTTrainingArguments({arguments}), ...)  # from workbench.integrations"
    if variant.checkpoints:
        return "args = TrainingArguments(..., activation_checkpointing=True)"
    return "args = TrainingArguments(..., torch_compile=True)" if variant.backend == "compile" else ""
