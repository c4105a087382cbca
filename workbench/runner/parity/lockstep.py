"""One eager reference and some variants, which compute the same steps from the same weights."""

import contextlib
from collections.abc import Iterator
from typing import Any

from workbench.experiment.check import Deviation, ReferenceStep
from workbench.experiment.observations import TraceNote
from workbench.results.analysis.parity.tolerances import Tolerances
from workbench.results.analysis.parity.verdict import incomparable
from workbench.runner.parity import workers
from workbench.runner.parity.explaining import explain
from workbench.runner.parity.gauge import Gauge
from workbench.runner.parity.workers import check_of, keep
from workbench.runner.run import Run
from workbench.runner.worker import Worker, WorkerError

MAX_ATTEMPTS = 4


@contextlib.contextmanager
def lockstep(run: Run, variants: list[int]) -> Iterator["Lockstep"]:
    """If eager's side breaks, so does the check of every variant that has no verdict yet."""
    together = Lockstep(run, variants)
    with contextlib.closing(together):
        try:
            yield together
        except WorkerError as error:
            for index in together.open:
                workers.check_broke(run, index, error)
    for index, notes in together.mismatches.items():
        explain(run, index, notes, together.trained, together.exchange)
    together.exchange.unlink(missing_ok=True)


class Lockstep:
    def __init__(self, run: Run, variants: list[int]) -> None:
        self.open = list(variants)
        """The variants about which there is more to learn."""
        self.mismatches: dict[int, tuple[TraceNote, ...]] = {}
        self.exchange = run.scratch / "reference.pt"
        self.trained = 0
        """How many steps the reference has trained on."""
        self._run, self._gauge = run, Gauge(run, self.exchange)
        self._leader: Worker | None = None
        self._followers: dict[int, Worker] = {}
        self._notes: dict[int, tuple[TraceNote, ...]] = {}
        self._taken: list[int] = []
        self._missed = range(0)

    def train_to(self, step: int) -> None:
        """Have the reference train alone, up to the step that is checked next."""
        self._missed = range(self.trained, step)
        for steps in workers.in_parts(self._run, self._missed):
            self._lead("train_on", steps)
        self._taken += self._missed
        self.trained = step

    def lead(self, step: int) -> ReferenceStep:
        expected: ReferenceStep = self._lead("lead", step, 0, self.exchange)
        self._taken.append(step)
        self.trained += not expected.skipped_to
        return expected

    def follow(self, expected: ReferenceStep) -> None:
        """Have every open variant compute the step that was just led, again if it may only have met a kink."""
        run, step = self._run, expected.step
        self._spawn(expected)
        for steps in workers.in_parts(run, self._missed):
            self._ask(step, "pass_through", steps)
        self._missed = range(0)
        for attempt in range(MAX_ATTEMPTS):
            if attempt:
                self._lead("lead", step, attempt, self.exchange)
            found: dict[int, Deviation] = self._ask(step, "follow", step, attempt, self.exchange)
            for index, deviation in found.items():
                self._keep(index, expected, deviation)
            if doubtful := [index for index in found if self._in_doubt(index)]:
                rounding = self._gauge.measure(step, attempt, self._taken)
                for index in doubtful:
                    keep(run, index, rounding=(*check_of(run, index).rounding, rounding))
                    keep(run, index, rounding_method=self._gauge.method)
            if not any(self._worth_repeating(index, step) for index in doubtful):
                break
        for index in doubtful:
            tolerances = self._tolerances(index)
            if incomparable(check_of(run, index), tolerances) or any(
                map(tolerances.is_gross, tolerances.best_attempts())
            ):
                self.conclude(index)

    def is_sound(self, index: int) -> bool:
        """Whether nothing has differed so far."""
        tolerances = self._tolerances(index)
        return not any(map(tolerances.excess, tolerances.best_attempts()))

    def release(self, index: int) -> None:
        """The variant takes no more steps here."""
        if self._run.variant(index).backend == "ort" and index not in self._notes:
            with contextlib.suppress(WorkerError):
                self._notes[index] = self._followers[index].call("trace_notes")
        self._followers[index].close()

    def conclude(self, index: int) -> None:
        """Publish the variant's verdict."""
        self.release(index)
        self.open.remove(index)
        notes = self._notes.get(index, ())
        frozen = tuple(note for note in notes if note.kind in ("branch", "value") and not note.in_library)
        keep(self._run, index, complete=True, frozen=frozen)
        if not self.is_sound(index) and not incomparable(check_of(self._run, index), self._tolerances(index)):
            self.mismatches[index] = notes
        self._run.save()

    def close(self) -> None:
        self._gauge.close()
        for worker in filter(None, (self._leader, *self._followers.values())):
            worker.close()

    def _lead(self, *request: Any) -> Any:
        self._leader = self._leader or workers.spawn_eager(self._run)
        return self._leader.call(*request)

    def _spawn(self, expected: ReferenceStep) -> None:
        trace = "same_draws" if expected.had_dropout or expected.had_noise else "timed"
        for index in [index for index in self.open if index not in self._followers]:
            try:
                self._followers[index] = workers.spawn_variant(self._run, index, trace)
            except WorkerError as error:
                self.failed(index, error, "while the model was built")

    def _ask(self, step: int, *request: Any) -> dict[int, Any]:
        """The answers of the open variants, which work at the same time."""
        for index in self.open:
            self._followers[index].send(*request)
        answers = {}
        for index in list(self.open):
            try:
                answers[index] = self._followers[index].receive()
            except WorkerError as error:
                self.failed(index, error, f"at step {step}")
        return answers

    def failed(self, index: int, error: WorkerError, when: str) -> None:
        self.open.remove(index)
        workers.variant_failed(self._run, index, error, when)

    def _keep(self, index: int, expected: ReferenceStep, deviation: Deviation) -> None:
        check = check_of(self._run, index)
        if deviation.attempt == 0:  # It takes the place of a step that was only skipped to.
            others = {
                field: tuple(item for item in getattr(check, field) if item.step != expected.step)
                for field in ("steps", "deviations", "rounding")
            }
            known = {name for step in others["steps"] for name in step.gradient_sizes}
            sizes = {name: size for name, size in expected.gradient_sizes.items() if name not in known}
            others["steps"] += (expected.model_copy(update={"gradient_sizes": sizes}),)
            check = check.model_copy(update=others)
        deviations = (*check.deviations, deviation)
        self._run.update_variant(index, check=check.model_copy(update={"deviations": deviations, "complete": False}))

    def _tolerances(self, index: int, strict: bool = False) -> Tolerances:
        return Tolerances(check_of(self._run, index), self._run.experiment.device, strict)

    def _in_doubt(self, index: int) -> bool:
        """Whether knowing the rounding error of this step could change the verdict."""
        strict, last = self._tolerances(index, strict=True), check_of(self._run, index).deviations[-1]
        return any(map(strict.excess, [last, *strict.best_attempts()])) or bool(self._tolerances(index).loose())

    def _worth_repeating(self, index: int, step: int) -> bool:
        strict = self._tolerances(index, strict=True)
        if any(self._tolerances(index).excess(best) for best in strict.best_attempts() if best.step != step):
            return False  # The verdict is all but in.
        return all(strict.may_be_a_kink(d) for d in check_of(self._run, index).deviations if d.step == step)
