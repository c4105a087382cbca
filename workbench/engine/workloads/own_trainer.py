"""A copy of the user's Trainer as a workload: its loader makes the batches, and its `compute_loss` the loss.

The loop is the workbench's own, so `training_step` does not run, and the batches of one accumulation count equally.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sized
from functools import partial
from typing import Any

import torch
from accelerate import Accelerator, DataLoaderConfiguration
from accelerate.state import AcceleratorState
from accelerate.utils import patch_environment
from torch import Tensor, nn
from transformers.integrations.neftune import activate_neftune
from transformers.trainer_callback import CallbackHandler

from workbench.engine.frameworks.trainer_route import Route
from workbench.engine.frameworks.trainer_settings import hindrances
from workbench.engine.workloads.batch import Batch, describe_value
from workbench.engine.workloads.own_objects import check_batch_size
from workbench.engine.workloads.stream import endless
from workbench.engine.workloads.workload import Workload
from workbench.errors import InputError
from workbench.experiment.workload import WorkloadSpec
from workbench.inputs.objects import OwnTrainer


def begin_from_trainer(own: OwnTrainer, spec: WorkloadSpec) -> Callable[[], Workload]:
    trainer, arguments = own.trainer, own.trainer.args
    if spec.batch_size != arguments.per_device_train_batch_size and isinstance(trainer.train_dataset, Sized):
        check_batch_size(spec.batch_size or 1, len(trainer.train_dataset))
    arguments.per_device_train_batch_size = trainer._train_batch_size = spec.batch_size
    arguments._n_gpu = min(arguments._n_gpu, 1)
    _equip(trainer)
    loader = trainer.get_train_dataloader()
    if not trainer.state.max_steps:  # A loss may follow a schedule.
        an_epoch = len(loader) / arguments.gradient_accumulation_steps if arguments.max_steps <= 0 else 0
        trainer.state.max_steps = max(arguments.max_steps, math.ceil(an_epoch * arguments.num_train_epochs))
    return partial(
        TrainerWorkload,
        trainer,
        endless(loader, has_target=False),
        description=f"{type(trainer.model).__name__}, from your {type(trainer).__name__}",
        notes=(*own.notes, *hindrances(trainer, "eager", {"recipe": "fast"})),
        optimizer=own.optimizer,
    )


def _equip(trainer: Any) -> None:
    """Replace what was left behind, and do to the model what `Trainer.train` does before its first step."""
    arguments, model = trainer.args, trainer.model
    loading = DataLoaderConfiguration(
        dispatch_batches=False,
        use_seedable_sampler=arguments.accelerator_config.use_seedable_sampler,
        data_seed=arguments.data_seed,
    )
    AcceleratorState._reset_state(reset_partial_state=True)  # In a fork of the user's process, it is theirs.
    # Ranks, devices and precision are the worker's concern, so the Trainer must see none of them.
    with patch_environment(WORLD_SIZE=1, LOCAL_RANK=-1):
        trainer.accelerator = Accelerator(
            cpu=not torch.cuda.is_available(), device_placement=False, mixed_precision="no", dataloader_config=loading
        )
    trainer.callback_handler = CallbackHandler([], model, trainer.processing_class, None, None)
    trainer.model_wrapped = model.train()
    if arguments.activation_checkpointing:
        options = dict(arguments.activation_checkpointing_kwargs or {})
        own = {name: options.pop(name) for name in ("every_n_layers", "offload") if name in options}
        model.activation_checkpointing_enable(activation_checkpointing_kwargs=options or None, **own)
    if trainer.neftune_noise_alpha is not None:
        activate_neftune(model, trainer.neftune_noise_alpha)


class _OutputTaken(Exception):
    """Ends `compute_loss` early, where a `loss_fn` has been put in its place."""


class TrainerWorkload(Workload):
    def __init__(self, trainer: Any, batches: Iterator[Batch], **about: Any) -> None:
        super().__init__(trainer.model, batches, **about)
        self._trainer, self._route = trainer, Route(trainer)

    def switches(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return self._route.switches(given)

    def part(self) -> nn.Module:
        return self._route.part

    def around(self, loaded: nn.Module) -> nn.Module:
        return self._route.around(loaded)

    def loss(self, call: Callable[..., Any], batch: Batch) -> Tensor:
        trainer, model = self._trainer, self.module
        device = vars(trainer.args)["_setup_devices"] = next(model.parameters()).device
        kind = "cuda" if device.type == "cuda" else "cpu"
        autocast = partial(torch.autocast, kind) if torch.is_autocast_enabled(kind) else None

        def take_output(*args: Any, **kwargs: Any) -> Any:
            output = call(*args, **kwargs)
            if self.loss_fn:
                raise _OutputTaken(self.loss_fn(output, None))
            return output

        inputs = trainer._prepare_inputs(batch.args or dict(batch.kwargs))
        items = trainer.get_batch_samples(iter([inputs]), 1, device)[1]
        try:
            with self._route.leading_to(take_output, autocast), torch.autocast(kind, enabled=False):
                loss = trainer.compute_loss(model, inputs, num_items_in_batch=items)
        except _OutputTaken as taken:
            return taken.args[0]
        name = f"{type(trainer).__name__}.compute_loss"
        if not self._route.calls:
            raise InputError(
                f"{name} never calls the model itself, so a backend would run nothing. Move the calls of the model's "
                "parts into its forward."
            )
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise InputError(f"{name} must return one number as a tensor, but its result is {describe_value(loss)}.")
        return loss.reshape(())
