"""A transformers Trainer that the user has in memory."""

from dataclasses import dataclass, replace
from typing import Any

from workbench.errors import InputError
from workbench.inputs.objects.module_object import check_weights
from workbench.inputs.objects.optimizer import OPTIONS, OwnOptimizer
from workbench.inputs.packing.object_pickler import unwrapped


@dataclass(frozen=True, eq=False, repr=False)
class OwnTrainer:
    trainer: Any
    notes: tuple[str, ...] = ()
    optimizer: OwnOptimizer | None = None

    takes_batch_size = True

    @classmethod
    def of(cls, trainer: Any) -> "OwnTrainer":
        _check(trainer)
        notes = _optimizer(trainer).warnings
        if not type(trainer).training_step.__module__.startswith(("transformers.", "trl.", "workbench.")):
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

    def to_send(self) -> "OwnTrainer":
        """Its optimizer stays behind, with its state."""
        return replace(self, optimizer=_optimizer(self.trainer))

    def parts(self) -> dict[str, object]:
        return {"trainer": self.trainer}

    def settings(self) -> dict[str, Any]:
        """The Trainer's arguments, as those of `workbench.compare`."""
        arguments = self.trainer.args
        return {
            "batch_size": arguments.per_device_train_batch_size,
            "precision": next((name for name in ("bf16", "fp16", "tf32") if getattr(arguments, name)), "fp32"),
            **_optimizer(self.trainer).settings,
            "grad_accum": arguments.gradient_accumulation_steps,
            "seed": arguments.seed,
        } | ({"device": "cpu"} if arguments.use_cpu else {})


def _optimizer(trainer: Any) -> OwnOptimizer:
    """The one that it has, or else the one that it would make."""
    if trainer.optimizer is not None:
        return OwnOptimizer.of(trainer.optimizer)
    arguments, model = trainer.args, unwrapped(trainer.model)
    if trainer.optimizer_cls_and_kwargs:
        kind, options = trainer.optimizer_cls_and_kwargs
        name = getattr(kind, "__name__", repr(kind))
        name = "adamw_torch_fused" if name == "AdamW" and options.get("fused") else name
        options = {key: options[key] for key in OPTIONS if key in options} | {"lr": options.get("lr")}
    else:
        name = getattr(arguments.optim, "value", arguments.optim)
        adam = {"betas": (arguments.adam_beta1, arguments.adam_beta2), "eps": arguments.adam_epsilon}
        options = {} if name == "sgd" else adam
    options["lr"] = float(options.get("lr") or arguments.learning_rate)
    decaying = set(trainer.get_decay_parameter_names(model))
    groups = [
        options
        | {"params": [w for key, w in model.named_parameters() if (key in decaying) == decays]}
        | {"weight_decay": arguments.weight_decay * decays}
        for decays in (True, False)
    ]
    return OwnOptimizer(name, groups)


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
