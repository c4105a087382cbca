"""The eager reference once more, brought to the step of a mismatch in order to explain it."""

from collections.abc import Sequence

from workbench.engine.worker.checking import causes
from workbench.engine.worker.checking.leader import Leader
from workbench.engine.worker.checking.outputs import Outputs
from workbench.experiment.check import Deviation
from workbench.experiment.observations import TraceNote


class Explainer(Leader):
    """`watch_first_step` comes first. The other requests are about the step that was led last."""

    def watch_first_step(self) -> None:
        """Note what a trace keeps of the first step."""
        self._first = causes.FirstStep(self._stepper.capture())
        self._stepper.around_next_run = causes.converting(self._first.values)

    def shown_causes(self, found: Deviation, notes: Sequence[TraceNote]) -> tuple[str, ...]:
        return causes.shown_causes(self._stepper, self._start, self._first, found, notes)

    def backward_order(self) -> list[str]:
        """The parameters, in the order in which backward reaches them."""
        order: list[str] = []
        for name, parameter in self._stepper.parameters.items():
            if parameter.requires_grad:
                parameter.register_post_accumulate_grad_hook(lambda _, name=name: order.append(name))
        self._stepper.go_to(self._start)
        self._stepper.run()
        return order

    def module_outputs(self) -> dict[str, list[float]]:
        return Outputs(self._stepper).sample(self._start)
