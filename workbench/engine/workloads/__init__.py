"""Builds a workload from its spec: the module, its batches and its loss."""

from collections.abc import Callable
from typing import Any

from workbench.engine.workloads.batch import Batch
from workbench.engine.workloads.randomness import seed_everything
from workbench.engine.workloads.user_model import begin_from_file, begin_from_function
from workbench.engine.workloads.vision import import_torchvision
from workbench.engine.workloads.workload import Workload
from workbench.errors import InputError
from workbench.experiment.workload import WorkloadSpec
from workbench.inputs import catalog

__all__ = ["Batch", "Workload", "begin", "build"]


def build(spec: WorkloadSpec, factory: Callable[[], Any] | None = None) -> Workload:
    """Build a workload. The same spec gives the same weights and batches in every process.

    `factory` is the function behind a `callable:NAME` model.
    """
    return begin(spec, factory)()


def begin(spec: WorkloadSpec, factory: Callable[[], Any] | None = None) -> Callable[[], Workload]:
    """Build the model and load its data. The function returned opens the user's batches, which may start processes."""
    spec = catalog.resolve(spec)
    if any(name.startswith("transformers.") for name in catalog.preload(spec)):
        import_torchvision()
    seed_everything(spec.seed)
    match catalog.model_kind(spec.model):
        case "builtin":
            from workbench.engine.workloads.builtin import build_builtin

            built = build_builtin(spec)
            return lambda: built
        case "hf":
            from workbench.engine.workloads.pretrained import build_pretrained

            built = build_pretrained(spec)
            return lambda: built
        case "file":
            return begin_from_file(spec.model)
    if factory is None:
        raise InputError(
            f"{spec.model} was a Python function, which is not stored. Pass it again, or use FILE.py:FUNCTION."
        )
    return begin_from_function(factory, spec.model.removeprefix("callable:"))
