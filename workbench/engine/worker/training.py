"""One variant's model, optimizer and training step."""

import contextlib
import os
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from workbench.engine.backends import backend_named
from workbench.engine.backends.base import Folders
from workbench.engine.layer_checkpoints import enable_checkpointing
from workbench.engine.parity.reference import coarse_eps
from workbench.engine.worker import snapshot
from workbench.engine.worker.faults import WorkloadRefusedError, refusing
from workbench.engine.worker.length_balance import balanced
from workbench.engine.workloads import Batch
from workbench.experiment.protocol import Job
from workbench.experiment.spec import Experiment

T = TypeVar("T")
_AUTOCAST = {"fp16": torch.float16, "bf16": torch.bfloat16}


class Training:
    """Builds the workload; `attach_backend` then makes it ready to train."""

    def __init__(self, job: Job) -> None:
        self.job = job
        experiment = job.experiment
        self.rank = int(os.environ["LOCAL_RANK"]) if experiment.nproc > 1 else 0
        self.device = select_device(experiment)
        self.workload = snapshot.workload(job)
        self._batches: Iterator[Batch] = (
            balanced(self.workload.batches(), self.rank, experiment.nproc, experiment.workload.seed)
            if experiment.balance_lengths
            else islice(self.workload.batches(), self.rank, None, experiment.nproc)
        )
        self.module: nn.Module = self.workload.module
        if job.variant.checkpoints:
            with refusing():
                enable_checkpointing(self.module)
        loss_fn = self.workload.loss_fn
        self.parts = nn.ModuleList([self.module, *([loss_fn] if isinstance(loss_fn, nn.Module) else [])])
        self.parts.to(self.device)
        if self.device.type == "cuda":  # ORT follows. The check does without, since TF32's rounding would hide faults.
            tf32 = experiment.precision == "tf32" and not job.is_for_check
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
        self.parameters = _parameters(self.module, self.workload.loss_fn, experiment.nproc)
        trained = [p for p in self.parameters.values() if p.requires_grad]
        groups = self.workload.parameter_groups(trained, experiment.optimizer, experiment.lr)
        self.optimizer = _optimizer(experiment, groups)
        self.position = 0
        """How many steps' batches have been drawn."""
        self.autocast = _AUTOCAST.get(experiment.precision)
        # Dynamic scaling starts high enough to overflow on purpose, which would leave the check nothing to compare.
        scale = 2.0**10 if job.is_for_check else 2.0**16
        self.scaler = torch.amp.GradScaler(self.device.type, scale, enabled=self.autocast is torch.float16)
        self.call: nn.Module = self.module

    def attach_backend(self) -> None:
        job, kind = self.job, backend_named(self.job.variant.backend)
        switches = self.workload.switches(job.variant.switches)
        if job.counts_memory:
            switches |= kind.without_own_pool(self.device)
        files = (None, None) if self.rank else (job.graph_dir, job.profile_dir)
        self.backend = kind(self.workload.part(), switches, Folders(job.artifact_dir, *files))
        self.call = self.workload.around(self.backend.model)
        if job.experiment.nproc > 1:
            # Without the search, any parameter that a step leaves without a gradient is an error.
            self.call = nn.parallel.DistributedDataParallel(self.call, find_unused_parameters=True)

    def next_batches(self) -> list[Batch]:
        """The batches of one optimizer step, on the device."""
        with refusing():
            batches = list(islice(self._batches, self.job.experiment.grad_accum))
        self.position += 1
        return [batch.map(lambda tensor: tensor.to(self.device)) for batch in batches]

    def forward(self, batch: Batch) -> Tensor:
        autocast = torch.autocast(self.device.type, self.autocast) if self.autocast else contextlib.nullcontext()
        # Otherwise the refusal could be of this variant's switches, which is no reason to stop the others.
        with autocast, refusing() if self.job.variant.is_plain else contextlib.nullcontext():
            return self.workload.loss(self.call, batch)

    def backward(self, loss: Tensor, share: float = 1.0) -> None:
        self.scaler.scale(loss if share == 1 else loss * share).backward()

    def accumulate(self, batches: list[Batch], after_phase: Callable[[], None] = lambda: None) -> list[Tensor]:
        """Forward and backward over the batches of one step. Returns their losses."""
        losses = []
        for batch in batches:
            defer = isinstance(self.call, nn.parallel.DistributedDataParallel) and batch is not batches[-1]
            with self.call.no_sync() if defer else contextlib.nullcontext():  # type: ignore[operator]
                loss = self.forward(batch)
                after_phase()
                self.backward(loss, 1 / len(batches))
                losses.append(loss.detach())
                del loss  # Freeing the autograd graph is part of backward.
                after_phase()
        return losses

    def update(self) -> None:
        self.scaler.step(self.optimizer)
        self.scaler.update()

    def coarse_eps(self) -> float:
        operators = ["mm"] * (self.device.type == "cuda")
        return coarse_eps([self.autocast, *(weight.dtype for weight in self.parameters.values())], operators)

    def from_all_ranks(self, value: T) -> list[T]:
        gathered: list[Any] = [value] * self.job.experiment.nproc
        if len(gathered) > 1:
            torch.distributed.all_gather_object(gathered, value)
        return gathered


def mean_loss(losses: list[Tensor]) -> float:
    return sum(loss.item() for loss in losses) / len(losses)


def select_device(experiment: Experiment) -> torch.device:
    """The device of this process, made current."""
    if experiment.device == "ort":
        from workbench import ort_device

        with refusing():
            ort_device.enable()
    device = torch.device(experiment.device)
    if device.type == "cuda":
        rank = int(os.environ["LOCAL_RANK"]) if experiment.nproc > 1 else 0
        device = torch.device("cuda", (device.index or 0) + rank)
        torch.cuda.set_device(device)
    return device


def _parameters(module: nn.Module, loss_fn: object, ranks: int) -> dict[str, nn.Parameter]:
    """The module's parameters, and those of a loss that has its own, such as a learned temperature."""
    parameters = dict(module.named_parameters())
    known = set(parameters.values())
    for name, parameter in loss_fn.named_parameters("loss_fn") if isinstance(loss_fn, nn.Module) else ():
        if parameter not in known:
            if ranks > 1 and parameter.requires_grad:
                raise WorkloadRefusedError(f"The ranks would not share {name}. Move the loss into the module.")
            parameters[name] = parameter
    return parameters


def _optimizer(experiment: Experiment, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
    assert experiment.lr is not None
    if experiment.optimizer == "fused_adamw":
        return torch.optim.AdamW(parameters, lr=experiment.lr, fused=True)
    if experiment.optimizer == "ort_fused_adam":
        from workbench.engine.backends.ort.optimizers import fused_adam

        return fused_adam(parameters, lr=experiment.lr)
    kinds = {"adamw": torch.optim.AdamW, "adam": torch.optim.Adam, "sgd": torch.optim.SGD}
    return kinds[experiment.optimizer](parameters, lr=experiment.lr)
