"""Picks the builder for each kind of model."""

from collections.abc import Callable
from typing import Any

from workbench.engine.seeds import seed_everything
from workbench.engine.workloads.own_lightning import begin_from_lightning
from workbench.engine.workloads.own_objects import begin_from_module
from workbench.engine.workloads.user_model import begin_from_file, begin_from_function
from workbench.engine.workloads.vision import import_torchvision
from workbench.engine.workloads.workload import Workload
from workbench.errors import InputError
from workbench.experiment.workload import WorkloadSpec
from workbench.inputs import catalog
from workbench.inputs.objects import OwnModule, OwnTrainer
from workbench.inputs.objects.module_object import has_training_step


def build(spec: WorkloadSpec, factory: Callable[..., Any] | None = None) -> Workload:
    """Build a workload. The same spec gives the same weights and batches in every process.

    `factory` is what was passed from Python. The objects in it are used as they are, not copied.
    """
    return begin(spec, factory)()


def begin(spec: WorkloadSpec, factory: Callable[..., Any] | None = None) -> Callable[[], Workload]:
    """Build the model and load its data. The function returned opens the user's batches, which may start processes."""
    spec = catalog.resolve(spec)
    if any(name.startswith("transformers.") for name in catalog.preload(spec)):
        import_torchvision()
    seed_everything(spec.seed)
    match catalog.model_kind(spec.model):
        case "builtin":
            from workbench.engine.workloads.builtin_models import build_builtin

            built = build_builtin(spec)
            return lambda: built
        case "hf":
            from workbench.engine.workloads.pretrained import build_pretrained

            built = build_pretrained(spec)
            return lambda: built
        case "file":
            return begin_from_file(spec)
    if factory is None:
        raise InputError(
            f"{spec.model} was a Python function, which is not stored. Pass it again, or use FILE.py:FUNCTION."
        )
    if isinstance(factory, OwnModule) and has_training_step(factory.module, factory.loss_fn):
        return begin_from_lightning(factory, spec)
    if isinstance(factory, OwnModule):
        return begin_from_module(factory, spec)
    if isinstance(factory, OwnTrainer):
        from workbench.engine.workloads.own_trainer import begin_from_trainer

        return begin_from_trainer(factory, spec)
    return begin_from_function(factory, spec.model.removeprefix("callable:"), spec)
