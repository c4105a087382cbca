"""Computes single steps from given weights, with dropout off and with noise that every process shares."""

import hashlib
import random
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import torch.distributed
from torch import Tensor, nn

from workbench.engine.worker.checking.dropout import DropoutOff
from workbench.engine.worker.checking.noise import SharedNoise
from workbench.engine.worker.checking.results import Results
from workbench.engine.worker.checking.state import State, capture, restore
from workbench.engine.worker.training import Training, mean_loss
from workbench.engine.workloads import Batch
from workbench.experiment.check import CHANGE_IN_FORWARD
from workbench.experiment.protocol import Job

FP16_LOSS_SCALE = 1024.0


@dataclass(frozen=True)
class Start:
    """All that a step starts from."""

    weights: dict[str, Tensor]
    state: State
    generators: tuple[Any, Any] = field(default_factory=lambda: (random.getstate(), np.random.get_state()))
    """Python's and NumPy's. They run alike everywhere: a trace that freezes their numbers is a real mismatch."""


class Stepper(Training):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        # Dynamic scaling starts high enough to overflow on purpose, which would leave nothing to compare.
        self.scaler = torch.amp.GradScaler(
            self.device.type, init_scale=FP16_LOSS_SCALE, enabled=self.scaler.is_enabled()
        )
        loss_fn = self.workload.loss_fn
        self.parts = nn.ModuleList([self.module, *([loss_fn] if isinstance(loss_fn, nn.Module) else [])])
        self.batches: list[Batch] = []
        self.around_next_run: AbstractContextManager[object] = nullcontext()
        self._noise: SharedNoise | None = None
        self.shares_noise = bool(job.variant.switches.get("enable_custom_autograd_function", True))
        """A draw in a graph is a custom Function."""

    def share_draws(self) -> None:
        self.dropout = DropoutOff(self.parts)
        self._noise = noise = SharedNoise(self.module, self.device)
        self.workload.after_forward = lambda: noise.begin("loss")

    def fetch(self, step: int) -> None:
        """Go on to the batches of a step. They are drawn as in every other worker, whatever this one's precision."""
        default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float32 if self.job.float64 else default)
        while self.position <= step:
            self.batches = self.next_batches()
        torch.set_default_dtype(default)

    def forward(self, batch: Batch) -> Tensor:
        if self._noise is None:
            return super().forward(batch)
        self._noise.begin("forward")
        loss = super().forward(batch)
        self._noise.begin("backward")
        return loss

    def run(self, backward: bool = True) -> float:
        """The loss of the present batches."""
        batches = [batch.clone() for batch in self.batches]
        self.optimizer.zero_grad()
        around, self.around_next_run = self.around_next_run, nullcontext()
        with around, self._noise.drawing(self.position) if self._noise and self.shares_noise else nullcontext():
            losses = self.accumulate(batches) if backward else [self.forward(batch).detach() for batch in batches]
        return mean_loss(losses)

    def results(self, weights: dict[str, Tensor], changed: Iterable[str] | None = None) -> Results:
        """Compute the step. `weights` are the present ones, since forward may change some, as of a moving teacher."""
        generators = self._generators()
        loss = self.run()
        if changed is None:
            changed = [name for name, p in self.parameters.items() if not torch.equal(weights[name], p.cpu())]
        changes = {name + CHANGE_IN_FORWARD: self.parameters[name].detach().cpu() - weights[name] for name in changed}
        return Results(
            loss=loss,
            gradients=self.gradients() | changes,
            buffers={name: b.detach().to_dense().to("cpu", copy=True) for name, b in self.module.named_buffers()},
            changed=list(changed),
            unused=[name for name, p in self.parameters.items() if p.requires_grad and p.grad is None],
            batch_digest=_digest(self.batches),
            draws=self._noise.draws if self._noise else set(),
            drew_others=not torch.equal(generators, self._generators()),
        )

    def gradients(self) -> dict[str, Tensor]:
        scale = self.scaler.get_scale()
        gradients = {}
        for name, parameter in self.parameters.items():
            if parameter.requires_grad:
                gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad.to_dense()
                gradients[name] = gradient.cpu() if scale == 1 else gradient.cpu() / scale
        return gradients

    def weights(self, names: Iterable[str] | None = None) -> dict[str, Tensor]:
        names = self.parameters if names is None else names
        return {name: self.parameters[name].detach().to("cpu", copy=True) for name in names}

    @torch.no_grad()
    def load(self, weights: dict[str, Tensor], nudge: float = 0.0, seed: int = 0) -> None:
        generator = torch.Generator().manual_seed(seed)
        for name, weight in weights.items():
            if nudge and weight.is_floating_point():
                weight = weight * (1 + nudge * torch.randn(weight.shape, generator=generator, dtype=weight.dtype))
            self.parameters[name].copy_(weight)

    def capture(self) -> State:
        return capture(self.parts)

    def restore(self, state: State) -> None:
        restore(self.parts, state, self.device)

    def start(self) -> Start:
        return Start(self.weights(), self.capture())

    def go_to(self, start: Start, nudge: float = 0.0, seed: int = 0) -> None:
        self.load(start.weights, nudge, seed)
        self.restore(start.state)
        random.setstate(start.generators[0])
        np.random.set_state(start.generators[1])

    def mean_of_ranks(self, loss: float) -> float:
        if (ranks := self.job.experiment.nproc) == 1:
            return loss
        share = torch.tensor(loss / ranks, dtype=torch.float64, device=self.device)
        torch.distributed.all_reduce(share)
        return float(share)

    def half_type(self) -> torch.dtype | None:
        types = {self.autocast, *(parameter.dtype for parameter in self.parameters.values())}
        return next((half for half in (torch.bfloat16, torch.float16) if half in types), None)

    def _generators(self) -> Tensor:
        on_gpu = [torch.cuda.get_rng_state(self.device)] if self.device.type == "cuda" else []
        return torch.cat([torch.get_rng_state(), *on_gpu])


def _digest(batches: list[Batch]) -> str:
    digest = hashlib.sha256()
    for batch in batches:
        for tensor in batch.tensors():
            values = tensor.detach().to_dense().cpu()
            digest.update((values.float() if values.is_floating_point() else values).contiguous().numpy().tobytes())
    return digest.hexdigest()[:16]
