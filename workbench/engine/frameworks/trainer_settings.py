"""The settings of a transformers Trainer that stand in a backend's way, each by the name that its user gave."""

from collections.abc import Mapping
from typing import Any

from transformers.integrations import is_deepspeed_zero3_enabled

from workbench.errors import InputError
from workbench.experiment.switches.recipes import with_recipe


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
    """What would make a backend with these switches fail, or do less than they ask."""
    arguments, found = trainer.args, []
    values = with_recipe(switches, arguments.device.type, backend)
    attention = getattr(getattr(trainer.model, "config", None), "_attn_implementation", None)
    if values.get("skip_unused_tokens") and attention not in (None, "sdpa"):
        found.append(f"attn_implementation='{attention}' keeps the layers from skipping padding. Use 'sdpa'.")
    if backend == "ort" and arguments.bf16 and arguments.device.type == "cpu" and not values.get("torch_fallback"):
        found.append(
            "bf16=True, which is TRL's default, needs kernels that ORT lacks on the CPU. Set bf16=False, or use "
            "recipe=safe."
        )
    if backend == "ort" and arguments.use_liger_kernel:
        found.append("use_liger_kernel=True brings kernels that ORT cannot run. Turn it off.")
    return found
