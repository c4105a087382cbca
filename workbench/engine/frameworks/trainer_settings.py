"""The settings of a transformers Trainer that stand in a backend's way, each by the name that its user gave."""

from collections.abc import Mapping
from typing import Any

from transformers.integrations import is_deepspeed_zero3_enabled

from workbench.errors import InputError


def refuse_conflicts(trainer: Any) -> None:
    if trainer.args.n_gpu > 1:
        raise InputError(
            "No backend can run under DataParallel, which the Trainer uses for several GPUs in one process. "
            "Launch with torchrun, or set CUDA_VISIBLE_DEVICES to one GPU."
        )
    if trainer.args.torch_compile:
        raise InputError("The workbench and torch_compile=True both replace the model's graph. Choose one.")
    if trainer.is_fsdp_enabled or is_deepspeed_zero3_enabled():
        raise InputError("A backend needs whole parameters in each process, which FSDP and ZeRO-3 split. Use DDP.")


def hindrances(trainer: Any, backend: str, switches: Mapping[str, Any]) -> list[str]:
    return []
