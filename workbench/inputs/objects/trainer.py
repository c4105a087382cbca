"""A transformers Trainer that the user has in memory."""

from dataclasses import dataclass
from typing import Any

from workbench.errors import InputError
from workbench.inputs.objects.module import check_weights
from workbench.inputs.packing.object_pickler import unwrapped

_OPTIMIZERS = {
    "adamw_torch": "adamw",
    "adamw_torch_fused": "fused_adamw",
    "adamw_ort_fused": "ort_fused_adam",
    "sgd": "sgd",
    "AdamW": "adamw",
    "Adam": "adam",
    "SGD": "sgd",
    "FusedAdam": "ort_fused_adam",
}
"""By the Trainer's `optim`, or by the class of an optimizer that it was given."""


@dataclass(frozen=True, eq=False, repr=False)
class OwnTrainer:
    trainer: Any
    notes: tuple[str, ...] = ()

    takes_batch_size = True

    @classmethod
    def of(cls, trainer: Any) -> "OwnTrainer":
        _check(trainer)
        notes = []
        if (optimizer := _optimizer(trainer)[0]) not in _OPTIMIZERS:
            notes.append(f"The workbench does not have your Trainer's optimizer, {optimizer}, and used another.")
        if not type(trainer).training_step.__module__.startswith(("transformers.", "workbench.")):
            notes.append(f"{type(trainer).__name__}.training_step was not run: each step calls compute_loss directly.")
        return cls(trainer, tuple(notes))

    def __call__(self) -> Any:
        return self.trainer

    @property
    def module(self) -> Any:
        return unwrapped(self.trainer.model)

    @property
    def name(self) -> str:
        return f"trainer:{type(self.module).__name__}"

    def parts(self) -> dict[str, object]:
        return {"trainer": self.trainer}

    def settings(self) -> dict[str, Any]:
        """The Trainer's arguments, as those of `workbench.compare`."""
        arguments, (optimizer, lr) = self.trainer.args, _optimizer(self.trainer)
        return {
            "batch_size": arguments.per_device_train_batch_size,
            "precision": next((name for name in ("bf16", "fp16", "tf32") if getattr(arguments, name)), "fp32"),
            "optimizer": _OPTIMIZERS.get(optimizer, "adamw"),
            "lr": lr,
            "grad_accum": arguments.gradient_accumulation_steps,
            "seed": arguments.seed,
        } | ({"device": "cpu"} if arguments.use_cpu else {})


def _optimizer(trainer: Any) -> tuple[str, float]:
    """Its name, and its learning rate before any schedule."""
    arguments = trainer.args
    if trainer.optimizer is not None:
        given = getattr(trainer.optimizer, "optimizer", trainer.optimizer)  # Training has wrapped it.
        name, options = type(given).__name__, given.defaults
    elif trainer.optimizer_cls_and_kwargs:
        kind, options = trainer.optimizer_cls_and_kwargs
        name = getattr(kind, "__name__", repr(kind))
    else:
        name, options = getattr(arguments.optim, "value", arguments.optim), {}
    fused = name == "AdamW" and options.get("fused")
    return "adamw_torch_fused" if fused else name, float(options.get("lr") or arguments.learning_rate)


def _check(trainer: Any) -> None:
    arguments, own_loader = trainer.args, type(trainer).get_train_dataloader.__module__ != "transformers.trainer"
    if trainer.train_dataset is None and not own_loader:
        raise InputError("The Trainer has no train_dataset. Give it the data that it is to train on.")
    if arguments.world_size > 1 or trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled:
        raise InputError(
            "A Trainer under torchrun, DeepSpeed or FSDP cannot be compared. Create it in a single process, and pass "
            "nproc=… to compare under DDP."
        )
    if arguments.use_liger_kernel:
        raise InputError("ORTModule cannot export the kernels of use_liger_kernel. Turn it off for the comparison.")
    check_weights(unwrapped(trainer.model))
