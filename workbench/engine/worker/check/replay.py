"""The `check` role: plain PyTorch, which repeats a variant's recorded steps from the variant's weights."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import torch
from torch.amp import GradScaler

from workbench.engine.parity.dropout import DropoutOff
from workbench.engine.parity.outcome import Outcome, Sketch, zeros_like
from workbench.engine.parity.reference import Reference, Repeat
from workbench.engine.parity.state import Snapshot
from workbench.engine.worker import attributes
from workbench.engine.worker.check import causes, frozen_lines
from workbench.engine.worker.check.causes import Repeatable, Values, converting
from workbench.engine.worker.check.module_outputs import Taps
from workbench.engine.worker.check.recorder import Pass, Result, changed_weights, load_batches, load_result, load_start
from workbench.engine.worker.check.scout import scout
from workbench.engine.worker.training import Training
from workbench.engine.workloads import Batch
from workbench.experiment.check import CHANGE_IN_FORWARD, CheckedStep, Freezes, Gaps
from workbench.experiment.observations import TraceNote
from workbench.experiment.protocol import Compared, Job, Recorded, Scouted


class Replay:
    """Each public method is a request that the runner can make. `build` comes first, and steps come in their order."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._is_behind = self._had_dropout = False
        self._has_drifted = False
        """Whether passes on older weights have changed state that cannot be taken over from the variant."""
        self._first: tuple[Snapshot, Values] | None = None

    def build(self) -> None:
        self._training = training = Training(self._job)
        training.attach_backend()
        self._reference = Reference(training.coarse_eps())

    def scout(self, folder: Path, scan_s: float) -> Scouted:
        return scout(self._training, folder, scan_s)

    def pass_through(self, count: int) -> None:
        """Run forward on steps that were not recorded, for whatever the model's code keeps count of."""
        before = Snapshot(self._training.parts)
        with DropoutOff(self._training.parts):
            for _ in range(count):
                for batch in self._training.next_batches():
                    self._training.forward(batch)
        self._is_behind = True
        self._has_drifted |= before.has_moved_indirectly()

    def compare(self, recorded: Recorded, batch_folder: Path) -> Compared:
        training, theirs = self._training, load_result(recorded)
        self._batches = self._go_to(recorded, batch_folder)
        theirs.generators[0].restore()
        training.scaler = GradScaler(training.device.type, theirs.loss_scale, enabled=training.scaler.is_enabled())
        start, values = Snapshot(training.parts), Values()
        with start.watch(), converting(values):
            ours = self._compute()
        end = start if recorded.is_probe else Snapshot(training.parts, start.weights())
        self._first = self._first or (start, values)
        moved, changed = start.moved(), changed_weights(ours.outcome) | changed_weights(theirs.outcome)
        after = [number.read() for number in moved]
        self._theirs, eager = (self._with_changes(result.outcome, changed) for result in (theirs, ours))

        def compute() -> Outcome:
            return self._with_changes(self._compute().outcome, changed)

        def repeat() -> Outcome:
            start.restore()
            return compute()

        self._last = Repeatable(start, values, list(zip(moved, after, strict=True)), eager, compute, self._gaps)
        is_same = ours.batch_digest == theirs.batch_digest
        with end:
            gaps = self._gaps(self._theirs, eager, repeat if is_same else None)
        step = CheckedStep(
            step=recorded.step,
            loss=ours.loss,
            gaps=gaps,
            batch_digest=ours.batch_digest,
            skipped_to=recorded.is_probe,
            needless_gradients=tuple(sorted(ours.unused - theirs.unused)),
        )
        drew = not ours.generators[0].same_in_torch(ours.generators[1])
        other_draws = drew and not ours.generators[1].same_in_torch(theirs.generators[1])
        gradients = (gradient for side in (ours, theirs) for gradient in side.outcome.gradients.values())
        overflowed = theirs.loss_scale > 1 and math.isfinite(theirs.loss) and any(g.not_finite for g in gradients)
        return Compared(step, not is_same, other_draws, self._had_dropout, self._has_drifted, overflowed)

    def causes(self, notes: Sequence[TraceNote]) -> tuple[str, ...]:
        """Of the mismatch in the step that was compared last."""
        assert self._first is not None
        return causes.shown(self._training.module, self._last, *self._first, self._theirs, notes)

    def freezes(self, notes: Sequence[TraceNote], step: int, most_passes: int) -> Freezes:
        """By experiments on the step that was compared last."""
        return frozen_lines.follow_up(self._last, notes, step, most_passes)

    def backward_order(self) -> list[str]:
        """The parameters, in the order in which backward reaches them."""
        order: list[str] = []
        with ExitStack() as hooks:
            for name, weight in self._training.parameters.items():
                if weight.requires_grad:
                    hooks.enter_context(weight.register_post_accumulate_grad_hook(lambda _, n=name: order.append(n)))
            self._last.under()
        return order

    def module_outputs(self) -> dict[str, Sketch]:
        self._last.start.restore()
        return Taps(self._training).sketched(self._batches)

    def tapped(self, first: Recorded, recorded: Recorded, batch_folder: Path) -> dict[str, Sketch]:
        """In a worker of the variant's own: the same for one of its recorded steps."""
        training = self._training
        taps = Taps(training)
        for each in dict.fromkeys((first, recorded)):  # A trace must see the first batch first.
            while not each.is_probe and training.position < each.step:
                training.next_batches()
            self._is_behind = True
            batches = self._go_to(each, batch_folder)
            load_result(each).generators[0].restore()
            found = taps.sketched(batches)
        return found

    @torch.no_grad()
    def _go_to(self, recorded: Recorded, batch_folder: Path) -> list[Batch]:
        """Buffers and Python state carry on from this side's last step, unless it has only passed through some."""
        training, start = self._training, load_start(recorded)
        for name, weight in start.weights.items():
            training.parameters[name].copy_(weight)
        if recorded.trained == 0:
            self._as_built = start.attributes
        elif self._is_behind:  # But not what has never moved on the other side, since that may be its very fault.
            moved = {key: v for key, v in start.attributes.items() if attributes.differ(v, self._as_built.get(key))}
            attributes.restore(training.parts, moved, training.device)
        self._is_behind = False
        return load_batches(training, batch_folder, recorded.step) if recorded.is_probe else training.next_batches()

    def _compute(self) -> Result:
        """Every rank gets the first one's result, so that all decide alike on further passes."""
        training, batches = self._training, [batch.clone() for batch in self._batches]
        training.optimizer.zero_grad()
        with DropoutOff(training.parts) as dropout:
            self._pass = Pass(training, batches)
            result = self._pass.result(training.accumulate(batches))
        self._had_dropout |= dropout.found
        return training.from_all_ranks(result)[0]

    def _with_changes(self, outcome: Outcome, names: set[str]) -> Outcome:
        """A weight that only the other side's forward changes has a change of zero here."""
        zeros = {name + CHANGE_IN_FORWARD: zeros_like(self._pass.samples[name]) for name in sorted(names)}
        return replace(outcome, gradients=zeros | outcome.gradients)

    def _gaps(self, actual: Outcome, eager: Outcome, repeat: Repeat | None = None) -> Gaps:
        saved = self._training.module.state_dict().keys()
        gaps = self._reference.gaps(actual, eager, repeat, [name for name in eager.buffers if name not in saved])
        for name in changed_weights(eager):  # A change is known only to the weight's last place.
            samples, gap = self._pass.samples[name], gaps.gradients[name + CHANGE_IN_FORWARD]
            last_place = torch.finfo(samples.dtype).eps * float(samples.double().norm())
            gaps.gradients[name + CHANGE_IN_FORWARD] = gap._replace(rounding=max(gap.rounding, last_place))
        return gaps
