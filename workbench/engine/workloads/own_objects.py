"""A copy of the user's module and batches as a workload."""

import inspect
from collections.abc import Callable, Iterator, Sized
from functools import partial
from typing import Any

from torch import nn
from torch.utils.data import DataLoader

from workbench.engine.workloads.batch import Batch
from workbench.engine.workloads.user_model import batches_for
from workbench.engine.workloads.workload import Workload
from workbench.errors import InputError
from workbench.experiment.workload import WorkloadSpec
from workbench.inputs.objects import OwnModule


def begin_from_module(own: OwnModule, spec: WorkloadSpec) -> Callable[[], Workload]:
    module, batches, loss_fn = own()
    resize(getattr(batches, "loader", batches), spec.batch_size)  # A script's batches hold their loader.
    stream = _fitting(batches_for(module, batches, loss_fn is not None), module, loss_fn is not None)
    origin = "from its script" if spec.model.startswith("script:") else "as it was in memory"
    return partial(
        Workload,
        module,
        stream,
        loss_fn=loss_fn,
        description=f"{type(module).__name__}, {origin}",
        notes=own.notes,
        warnings=own.warnings,
        optimizer=own.optimizer,
    )


def resize(loader: Any, batch_size: int | None) -> None:
    if not batch_size:
        return
    if not isinstance(loader, DataLoader) or loader.batch_size is None:
        raise InputError("batch_size does not apply: the batches are not a DataLoader with one. Leave it out.")
    if isinstance(loader.sampler, Sized):
        check_batch_size(batch_size, len(loader.sampler))
    vars(loader)["batch_size"] = vars(loader.batch_sampler)["batch_size"] = batch_size  # It refuses an assignment.


def check_batch_size(batch_size: int, samples: int) -> None:
    """Smaller batches would be measured under this size's name."""
    if batch_size > samples:
        raise InputError(f"A batch of {batch_size:,} needs more than the {samples:,} samples that the data has.")


def _fitting(batches: Iterator[Batch], module: nn.Module, has_loss_fn: bool) -> Iterator[Batch]:
    first, signature = next(batches), inspect.signature(module.forward, follow_wrapped=False)
    try:
        if not module._forward_pre_hooks:  # One may change the arguments.
            signature.bind(*first.args, **first.kwargs)
    except TypeError as error:
        cure = (
            "With a loss_fn, a batch is (input, target), and the module gets the input alone."
            if has_loss_fn
            else "If a batch is (input, target), pass a loss_fn, such as nn.CrossEntropyLoss()."
        )
        names = ", ".join(signature.parameters)
        raise InputError(f"The batches do not fit {type(module).__name__}.forward({names}): {error}. {cure}") from None
    yield first
    yield from batches
