"""A copy of the user's LightningModule as a workload: its `training_step` makes the loss."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from importlib import import_module
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader

from workbench.engine.frameworks.lightning_step import TrainingStep
from workbench.engine.workloads.batch import Batch, describe_value
from workbench.engine.workloads.own_objects import resize
from workbench.engine.workloads.stream import endless
from workbench.engine.workloads.workload import Workload
from workbench.errors import InputError
from workbench.experiment.workload import WorkloadSpec
from workbench.inputs.objects import OwnModule
from workbench.inputs.objects.module_object import lightning_package, overrides
from workbench.inputs.objects.optimizer import OwnOptimizer

_PLANNED_STEPS = 1000
"""What `estimated_stepping_batches` tells a schedule, which does not run."""


def begin_from_lightning(own: OwnModule, spec: WorkloadSpec) -> Callable[[], Workload]:
    """Call the hooks that `fit` calls before its first step, under a Trainer that logs and saves nothing."""
    module, batches, _ = own()
    package = str(lightning_package(module))
    lightning = sys.modules[package]
    trainer = lightning.Trainer(
        accelerator="cpu", devices=1, max_epochs=-1, max_steps=_PLANNED_STEPS, enable_checkpointing=False,
        logger=import_module(f"{package}.loggers.logger").DummyLogger(), enable_progress_bar=False,
        enable_model_summary=False,
    )  # fmt: skip
    data = batches if isinstance(batches, lightning.LightningDataModule) else None
    trainer.strategy.connect(module)
    trainer.datamodule, trainer.state.fn = data, lightning.trainer.states.TrainerFn.FITTING
    for owner in [module] if data is None else [data, module]:
        owner.trainer = trainer
        owner.prepare_data()
        owner.setup("fit")
    module.configure_model()
    trainer.strategy.setup_optimizers(trainer)
    vars(module).update(log=_unlogged, log_dict=_unlogged)
    for hook in (module.on_fit_start, module.on_train_start, module.on_train_epoch_start):
        hook()
    if batches is None or data is not None:
        batches = (module if data is None else data).train_dataloader()
    resize(batches, spec.batch_size)
    if isinstance(batches, dict | list | tuple) and any(isinstance(each, DataLoader) for each in tree_leaves(batches)):
        batches = _Combined(lightning.utilities.CombinedLoader(batches, "max_size_cycle"))
    elif isinstance(batches, lightning.utilities.CombinedLoader):
        batches = _Combined(batches)
    own_optimizer = OwnOptimizer.of(trainer.optimizers[0]) if trainer.optimizers[0].param_groups else None
    return partial(
        LightningWorkload,
        TrainingStep(module.train() if not module.training else module),
        endless(_Numbered(batches, [module] if data is None else [data, module]), has_target=False),
        description=f"{type(module).__name__}, by its training_step",
        notes=own.notes,
        warnings=(*own.warnings, *(own_optimizer.warnings if own_optimizer else ())),
        optimizer=own_optimizer,
    )


def _unlogged(*args: object, **kwargs: object) -> None:
    """In the place of `self.log`."""


class LightningWorkload(Workload):
    module: TrainingStep

    def loss(self, call: Callable[..., Any], batch: Batch) -> Tensor:
        output, _ = self.module.run(call, *batch.args)
        loss = output.get("loss") if isinstance(output, Mapping) else output
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise InputError(f"training_step must return the loss, but its result is {describe_value(output)}.")
        return loss.reshape(())


class _Combined:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __iter__(self) -> Iterator[Any]:
        return (batch for batch, _, _ in self._loader)


class _Numbered:
    """Each batch, with its index if the step takes one, after the hooks of the first of `owners` that has them."""

    def __init__(self, batches: Any, owners: list[Any]) -> None:
        self._batches = batches
        kinds = [each.kind for each in inspect.signature(owners[-1].training_step).parameters.values()]
        self._takes_index = kinds != [inspect.Parameter.POSITIONAL_OR_KEYWORD]
        names = ("on_before_batch_transfer", "on_after_batch_transfer")
        found = (next((owner for owner in owners if overrides(owner, name)), owners[0]) for name in names)
        self._hooks = [getattr(owner, name) for owner, name in zip(found, names, strict=True)]

    def __iter__(self) -> Iterator[Batch]:
        for index, batch in enumerate(self._batches):
            for hook in self._hooks:
                batch = hook(batch, 0)
            yield Batch.of((batch, index) if self._takes_index else (batch,), {})
