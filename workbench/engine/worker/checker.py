"""The `check` role: computes single steps from given weights, so that they can be compared across processes.

The eager reference leads. It writes one step's weights, gradients and buffers to a file, which every follower maps and
compares with its own. The next step overwrites the file.
"""

import hashlib
import math
import random
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from workbench.engine.worker.dropout import DropoutOff
from workbench.engine.worker.training import Training, mean_loss
from workbench.experiment.protocol import Job
from workbench.experiment.samples import CHANGE_IN_FORWARD, Deviation, ReferenceStep

REPEAT_NUDGE = 1e-4
"""How far a repeated step moves the weights: far more than rounding, far less than training."""
FP16_LOSS_SCALE = 1024.0


class Checker:
    """Each public method is a request that the runner can make. `build` comes first."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def build(self) -> None:
        self._dropout = DropoutOff()
        self._training = training = Training(self._job)
        self._dropout.quiet(training.module)
        self._parameters = training.parameters
        # Dynamic scaling starts high enough to overflow on purpose, which would leave nothing to compare.
        training.scaler = torch.amp.GradScaler(
            training.device.type, init_scale=FP16_LOSS_SCALE, enabled=training.scaler.is_enabled()
        )
        training.attach_backend()

    def lead(self, step: int, attempt: int, exchange: Path) -> ReferenceStep:
        """Compute a step under eager, and publish it. A repeat leaves the course of training as it was."""
        training = self._training
        if attempt == 0:
            self._unnudged: dict[str, Tensor] = {}
        else:
            self._unnudged = self._unnudged or {name: p.detach().clone() for name, p in self._parameters.items()}
            self._load(self._unnudged, REPEAT_NUDGE, seed=attempt)
        # Before the step: forward itself may change weights, as the update of a moving-average teacher does.
        before = {name: parameter.detach().to("cpu", copy=True) for name, parameter in self._parameters.items()}
        loss, drew = self._compute(step, attempt, torch_seed=step)
        changed = [name for name, weight in before.items() if not torch.equal(weight, self._parameters[name].cpu())]
        gradients, buffers = self._gradients() | self._changes(changed, before), self._buffers()
        if training.rank == 0:
            results = {"loss": loss, "gradients": gradients, "buffers": buffers, "changed": changed}
            exchange.unlink(missing_ok=True)  # A follower may still have the old file mapped.
            torch.save({"weights": before, "unused": self._unused(), **results}, exchange)
        if attempt == 0:
            self._first_gradients = {name: p.grad for name, p in self._parameters.items()}
        return ReferenceStep(
            step=step,
            loss=loss,
            gradient_norms={name: _norm(gradient) for name, gradient in gradients.items()},
            gradient_sizes={name: gradient.numel() for name, gradient in gradients.items()},
            buffer_norms={name: _norm(buffer) for name, buffer in buffers.items()},
            batch_digest=self._digest,
            drew_random_numbers=drew,
            had_dropout=self._dropout.found,
            half_precision=self._half_type() is not None,
        )

    def advance(self) -> None:
        """Train on the step just checked, so that the next one starts from other weights."""
        self._load(self._unnudged)
        for name, gradient in self._first_gradients.items():
            self._parameters[name].grad = gradient
        self._first_gradients = {}
        self._training.update()

    def follow(self, step: int, attempt: int, exchange: Path, gauge_rounding: bool) -> Deviation:
        """Compute the reference's step from its weights.

        The follower that gauges rounding gets other random numbers, so that randomness shows as noise. Where it cannot
        run in float64, it moves each weight by a few units in the last place instead.
        """
        reference = torch.load(exchange, mmap=True, weights_only=True)
        half = self._half_type()
        last_places = torch.finfo(half).eps if half else 4 * torch.finfo(torch.float32).eps
        self._load(reference["weights"], last_places if gauge_rounding and not self._job.float64 else 0.0, seed=step)
        before = {name: self._parameters[name].detach().to("cpu", copy=True) for name in reference["changed"]}
        loss, _ = self._compute(step, attempt, torch_seed=step + 1_000_003 * gauge_rounding)
        gradients = self._gradients() | self._changes(reference["changed"], before)
        deviation = Deviation(
            step=step,
            attempt=attempt,
            loss_error=abs(loss - reference["loss"]),
            gradient_errors=_errors(gradients, reference["gradients"]),
            buffer_errors=_errors(self._buffers(), reference["buffers"]),
            batch_digest=self._digest,
            needless_gradients=tuple(sorted(set(reference["unused"]) - set(self._unused()))),
        )
        self._training.optimizer.zero_grad()
        return deviation

    def _compute(self, step: int, attempt: int, torch_seed: int) -> tuple[float, bool]:
        """Forward and backward. Returns the loss, and whether torch's random numbers were drawn on."""
        training = self._training
        if attempt == 0:
            # The batches are drawn as in every other worker, whatever precision this one computes in.
            default = torch.get_default_dtype()
            torch.set_default_dtype(torch.float32 if self._job.float64 else default)
            self._batches = training.next_batches()
            torch.set_default_dtype(default)
            digest = hashlib.sha256()
            for batch in self._batches:
                batch.map(lambda tensor: _feed(digest, tensor))
            self._digest = digest.hexdigest()[:16]
        # Python's and NumPy's generators run alike everywhere: a trace that freezes their numbers is a real mismatch.
        random.seed(step)
        np.random.seed(step)
        torch.manual_seed(torch_seed)
        before = _random_state(training.device)
        training.optimizer.zero_grad()
        loss = mean_loss(training.accumulate([batch.map(torch.clone) for batch in self._batches]))
        return loss, not torch.equal(before, _random_state(training.device))

    @torch.no_grad()
    def _load(self, weights: dict[str, Tensor], nudge: float = 0.0, seed: int = 0) -> None:
        generator = torch.Generator().manual_seed(seed)
        for name, weight in weights.items():
            if nudge and weight.is_floating_point():
                noise = torch.randn(weight.shape, generator=generator, dtype=weight.dtype)
                weight = weight * (1 + nudge * noise.to(weight.device))
            self._parameters[name].copy_(weight)

    def _gradients(self) -> dict[str, Tensor]:
        scale = self._training.scaler.get_scale()
        gradients = {}
        for name, parameter in self._parameters.items():
            if parameter.requires_grad:
                gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad.to_dense()
                gradients[name] = gradient.cpu() if scale == 1 else gradient.cpu() / scale
        return gradients

    def _changes(self, names: list[str], before: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name + CHANGE_IN_FORWARD: self._parameters[name].detach().cpu() - before[name] for name in names}

    def _unused(self) -> list[str]:
        return [name for name, p in self._parameters.items() if p.requires_grad and p.grad is None]

    def _half_type(self) -> torch.dtype | None:
        types = {self._training.autocast, *(parameter.dtype for parameter in self._parameters.values())}
        return next((half for half in (torch.bfloat16, torch.float16) if half in types), None)

    def _buffers(self) -> dict[str, Tensor]:
        return {name: buffer.detach().to_dense().cpu() for name, buffer in self._training.module.named_buffers()}


def _random_state(device: torch.device) -> Tensor:
    states = [torch.get_rng_state()]
    if device.type == "cuda":
        states.append(torch.cuda.get_rng_state(device))
    return torch.cat(states)


def _feed(digest: "hashlib._Hash", tensor: Tensor) -> Tensor:
    values = tensor.detach().to_dense().cpu()
    digest.update((values.float() if values.is_floating_point() else values).contiguous().numpy().tobytes())
    return tensor


def _wide(tensor: Tensor) -> Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def _norm(tensor: Tensor) -> float:
    """The norm of the finite entries: masks often hold infinities."""
    return math.hypot(*(float(_wide(part).nan_to_num(0, 0, 0).norm()) for part in tensor.reshape(-1).split(1 << 20)))


def _distance(ours: Tensor | None, theirs: Tensor) -> float:
    if ours is None or ours.shape != theirs.shape:
        return math.inf
    parts = []
    for left, right in zip(ours.reshape(-1).split(1 << 20), theirs.reshape(-1).split(1 << 20), strict=True):
        difference = _wide(left) - _wide(right)
        norm = float(difference.norm())
        if not math.isfinite(norm):  # The same infinity or NaN on both sides is no difference.
            norm = float(difference.masked_fill((left == right) | (left.isnan() & right.isnan()), 0).norm())
        parts.append(math.inf if math.isnan(norm) else norm)
    return math.hypot(*parts)


def _errors(ours: dict[str, Tensor], theirs: dict[str, Tensor]) -> dict[str, float]:
    return {name: _distance(ours.get(name), tensor) for name, tensor in theirs.items()}
