"""Workloads with a known answer. A worker's ORT_WORKBENCH_VARIANT holds its variant's name, once it trains."""

import os
import time

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from workbench.engine import workloads
from workbench.experiment.workload import WorkloadSpec
from workbench.inputs import catalog

PLANTED_MIB = 256


def builtin(name: str, **spec: object) -> tuple[nn.Module, object]:
    workload = workloads.build(catalog.resolve(WorkloadSpec.model_validate({"model": name, **spec})))
    return workload.module, (batch.kwargs for batch in workload.batches())


def second_is_a_tenth_slower() -> tuple[nn.Module, object]:
    """The built-in mlp. A variant given twice spins, the second time, for a tenth of each step's own time."""
    began: list[float] = []

    def note_start(*_: object) -> None:
        if not began:
            began.append(time.perf_counter())

    def linger(*_: object) -> None:
        now = time.perf_counter()
        end = now + (now - began.pop()) * (0.1 if os.environ["ORT_WORKBENCH_VARIANT"].endswith("#2") else 0)
        while time.perf_counter() < end:
            pass

    nn.modules.module.register_module_forward_pre_hook(note_start)
    register_optimizer_step_post_hook(linger)
    return builtin("mlp")


class _Holder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.columns = nn.Parameter(torch.zeros(1, PLANTED_MIB * 256))

    def forward(self, rows: Tensor) -> Tensor:
        return (rows + self.columns).exp().mean()


def planted_activations() -> tuple[nn.Module, object]:
    """Backward needs one tensor, the exponential's result: 1,024 rows of float32."""
    return _Holder(), [torch.randn(1024, 1) for _ in range(4)]
