"""A variant, or the gauge of rounding error: it repeats the reference's steps from the reference's weights."""

from collections.abc import Sequence
from pathlib import Path

import torch

from workbench.engine.worker.checking import exchange
from workbench.engine.worker.checking.outputs import Outputs
from workbench.engine.worker.checking.state import State
from workbench.engine.worker.checking.stepper import Start, Stepper
from workbench.experiment.check import Deviation
from workbench.experiment.observations import TraceNote
from workbench.experiment.switches import resolve


class Follower:
    def __init__(self, stepper: Stepper) -> None:
        self._stepper = stepper
        stepper.share_draws()
        if stepper.job.trace == "tapped":
            self._outputs = Outputs(stepper)
        stepper.attach_backend()
        self._behind = False

    def pass_through(self, steps: Sequence[int]) -> None:
        """Run forward on steps that the reference took alone, for whatever the model's code keeps count of."""
        for step in steps:
            self._stepper.fetch(step)
            self._stepper.run(backward=False)
        self._behind = True

    def follow(self, step: int, attempt: int, path: Path, gauge_rounding: bool = False) -> Deviation:
        """Buffers and Python state carry on from this side's last step, unless it has missed some.

        The gauge gets another seed, so that randomness that is not shared shows. Where it cannot run in float64, it
        moves each weight by a few units in the last place instead.
        """
        stepper, (start, reference) = self._stepper, exchange.read(path)
        stepper.fetch(step)
        if attempt == 0:
            self._state = stepper.capture() | (self._catching_up(start.state) if self._behind or gauge_rounding else {})
            self._behind = False
        half = stepper.half_type()
        last_places = torch.finfo(half).eps if half else 4 * torch.finfo(torch.float32).eps
        nudge = last_places if gauge_rounding and not stepper.job.float64 else 0.0
        stepper.go_to(Start(start.weights, self._state, start.generators), nudge, seed=step)
        torch.manual_seed(step + 1_000_003 * gauge_rounding)
        results = stepper.results(stepper.weights(reference.changed), reference.changed)
        stepper.optimizer.zero_grad()
        # After step 0, other draws are the model's doing: it took a branch that the trace does not have.
        other_noise = step == 0 and not results.draws <= reference.draws if stepper.shares_noise else reference.draws
        return results.deviation_from(reference, step, attempt).model_copy(update={"other_noise": bool(other_noise)})

    def trace_notes(self) -> tuple[TraceNote, ...]:
        report = self._stepper.backend.describe()
        return report.trace_notes if report else ()

    def module_outputs(self, step: int, path: Path) -> dict[str, list[float]]:
        """For a job whose trace is `tapped`."""
        if step:
            self.pass_through([0])
        self._stepper.fetch(step)
        start = exchange.read(path)[0]
        return self._outputs.sample(Start(start.weights, self._catching_up(start.state), start.generators))

    def _catching_up(self, state: State) -> State:
        """A traced model's Python attributes never move on. Moving them would make it export again, and hide that."""
        job = self._stepper.job
        if job.variant.backend != "ort" or resolve(job.variant.switches, {}, "cpu")["capture"].value != "trace":
            return state
        modules = dict(self._stepper.parts.named_modules())
        return {(name, key): value for (name, key), value in state.items() if key in modules[name]._buffers}
