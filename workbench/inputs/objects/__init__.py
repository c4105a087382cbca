"""Objects that the user has in memory, a module or a Trainer, in the place of a function that builds them."""

import traceback
from collections.abc import Callable, Sequence
from typing import Any

from workbench.errors import InputError
from workbench.experiment.packed import Packed
from workbench.experiment.spec import Experiment
from workbench.experiment.workload import SIZE_FIELDS, WorkloadSpec
from workbench.inputs import packing
from workbench.inputs.catalog.model_file import check_arguments, parameters_of
from workbench.inputs.objects.module_object import OwnModule
from workbench.inputs.objects.trainer_object import OwnTrainer
from workbench.inputs.packing.code_pickler import is_installed
from workbench.inputs.packing.loaded import is_a

__all__ = [
    "OwnModule",
    "OwnTrainer",
    "adopt",
    "adopt_all",
    "check",
    "defaults",
    "least_bytes",
    "name_of",
    "pack",
    "sizes_taken",
]


def adopt(model: Any, batches: Any = None, loss_fn: Any = None) -> str | Callable[..., object]:
    """A module or a Trainer as a function that stands for it. A name or a function is returned as it is."""
    if is_a(model, "torch.nn", "Module"):
        return OwnModule.of(model, batches, loss_fn)
    trainer = is_a(model, "transformers.trainer", "Trainer")
    if batches is not None or loss_fn is not None:
        source = "A Trainer" if trainer else name_of(model).removeprefix("callable:")
        raise InputError(f"batches and loss_fn go with an nn.Module. {source} brings its own, so leave them out.")
    if type(model).__name__ == "Trainer" and not trainer:
        raise InputError(
            "Only the Trainer of transformers can be passed. Pass the LightningModule or module, with batches=…."
        )
    return OwnTrainer.of(model) if trainer else model


def adopt_all(models: Sequence[Any], batches: Any = None, loss_fn: Any = None) -> list[str | Callable[..., object]]:
    """`batches` and `loss_fn` are for the modules among them."""
    modules = [is_a(model, "torch.nn", "Module") for model in models]
    if not any(modules) and (batches is not None or loss_fn is not None):
        raise InputError("batches and loss_fn go with an nn.Module. Pass one, or leave them out.")
    return [adopt(m, batches, loss_fn) if is_module else adopt(m) for m, is_module in zip(models, modules, strict=True)]


def name_of(model: object) -> str:
    """What a stored comparison calls a model."""
    if isinstance(model, OwnModule | OwnTrainer):
        return model.name
    return f"callable:{getattr(model, '__name__', type(model).__name__)}" if callable(model) else str(model).strip()


def defaults(model: object) -> dict[str, Any]:
    """The settings of `workbench.compare` that a model brings with it."""
    return model.settings() if isinstance(model, OwnTrainer) else {}


def sizes_taken(function: Callable[..., object]) -> frozenset[str]:
    """Which of `batch_size` and `seq_len` can be set."""
    if isinstance(function, OwnModule | OwnTrainer):
        return frozenset(["batch_size"] if function.takes_batch_size else [])
    return frozenset(parameters_of(function).keys() & SIZE_FIELDS)


def check(function: Callable[..., object], spec: WorkloadSpec) -> None:
    """Refuse settings that the function does not take, and a function that needs more."""
    if not isinstance(function, OwnModule | OwnTrainer):
        check_arguments(f"{spec.model.removeprefix('callable:')}()", parameters_of(function), spec)
        return
    if spec.seq_len:
        raise InputError(f"seq_len does not apply to {spec.model}: its batches have their lengths. Leave it out.")
    if spec.batch_size and not function.takes_batch_size:
        raise InputError(
            f"batch_size does not apply to {spec.model}: its batches are not a DataLoader with a batch_size. "
            "Leave it out."
        )


def least_bytes(function: object, optimizer: str) -> int | None:
    """The weights, their gradients and the optimizer's state. `None` for a function, which has built nothing yet."""
    if not isinstance(function, OwnModule | OwnTrainer):
        return None
    trained = 2 if optimizer == "sgd" else 4
    return sum(p.numel() * p.element_size() * (trained if p.requires_grad else 1) for p in function.module.parameters())


def pack(function: Callable[..., object], experiment: Experiment) -> Packed:
    """A copy for the workers, of the objects as they are now."""
    if isinstance(function, OwnTrainer):
        variable = _variable(function.trainer) or "trainer"
        return packing.pack_objects(function.to_send(), function.parts(), experiment, variable)
    if isinstance(function, OwnModule):
        return packing.pack_objects(function, function.parts(), experiment, _variable(function.module))
    return packing.pack_function(function, experiment)


def _variable(value: object) -> str | None:
    """What the user's code that is running calls it."""
    for frame, _ in traceback.walk_stack(None):
        if (module := frame.f_globals.get("__name__", "")).partition(".")[0] != "workbench" and not is_installed(
            module
        ):
            for name, item in {**frame.f_globals, **frame.f_locals}.items():
                if item is value and name != "self" and not name.startswith("_"):
                    return name
    return None
