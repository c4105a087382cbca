"""The eager reference: it trains, and publishes the steps that the others must repeat."""

from pathlib import Path

import torch
from torch import Tensor

from workbench.engine.worker.checking import exchange
from workbench.engine.worker.checking.results import norm
from workbench.engine.worker.checking.stepper import Start, Stepper
from workbench.experiment.check import ReferenceStep

REPEAT_NUDGE = 1e-4
"""How far a repeated step moves the weights: far more than rounding, far less than training."""


class Leader:
    def __init__(self, stepper: Stepper) -> None:
        self._stepper = stepper
        stepper.share_draws()
        stepper.attach_backend()
        self._gradients: dict[str, Tensor | None] = {}
        """Those of the step that was led last, until the optimizer has taken them."""
        self._skipped = False

    def lead(self, step: int, attempt: int, path: Path) -> ReferenceStep:
        """Compute a step and publish it. Training ends once batches are skipped, and a repeat is no part of it."""
        stepper = self._stepper
        if attempt == 0:
            self._update()
            self._skipped |= step > stepper.position
            stepper.fetch(step)
            start = self._start = stepper.start()
        else:
            stepper.go_to(self._start, REPEAT_NUDGE, seed=attempt)
            start = Start(stepper.weights(), self._start.state)
        torch.manual_seed(step)
        results = stepper.results(start.weights)
        if stepper.rank == 0:
            exchange.write(path, start, results)
        if attempt == 0:
            self._gradients = {name: parameter.grad for name, parameter in stepper.parameters.items()}
            self._changed = stepper.weights(results.changed)
        else:
            stepper.load(self._start.weights | self._changed)
        saved = stepper.module.state_dict().keys()
        return ReferenceStep(
            step=step,
            loss=results.loss,
            gradient_norms={name: norm(gradient) for name, gradient in results.gradients.items()},
            gradient_sizes={name: gradient.numel() for name, gradient in results.gradients.items()},
            buffer_norms={name: norm(buffer) for name, buffer in results.buffers.items()},
            unsaved_buffers=tuple(name for name in results.buffers if name not in saved),
            batch_digest=results.batch_digest,
            skipped_to=self._skipped,
            had_dropout=stepper.dropout.found,
            had_noise=bool(results.draws),
            drew_random_numbers=results.drew_others,
            half_precision=stepper.half_type() is not None,
        )

    def train_on(self, steps: range) -> list[float]:
        """Train on the steps that come next, and return their losses."""
        self._update()
        losses = []
        for step in steps:
            self._stepper.fetch(step)
            torch.manual_seed(step)
            losses.append(self._stepper.mean_of_ranks(self._stepper.run()))
            self._stepper.update()
        return losses

    def _update(self) -> None:
        if self._gradients and not self._skipped:
            for name, gradient in self._gradients.items():
                self._stepper.parameters[name].grad = gradient
            self._stepper.update()
        self._gradients = {}
