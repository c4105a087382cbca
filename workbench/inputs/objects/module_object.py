"""A module that the user has in memory, with its batches and its loss."""

import copy
import inspect
import random
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

from workbench.errors import InputError
from workbench.inputs import packing
from workbench.inputs.objects.optimizer import OwnOptimizer
from workbench.inputs.packing.loaded import is_a, torch
from workbench.inputs.packing.object_pickler import unwrapped
from workbench.words import count

_LIGHTNING = ("lightning.pytorch", "pytorch_lightning")
MOST_DRAWN = 64
LEAST_DRAWN = 4
DRAWN_BYTES = 256 << 20


@dataclass(frozen=True, eq=False, repr=False)
class OwnModule:
    module: Any
    batches: Any
    loss_fn: Any = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    optimizer: OwnOptimizer | None = None

    @classmethod
    def of(cls, module: Any, batches: Any, loss_fn: Any) -> "OwnModule":
        plain = unwrapped(module)
        if has_training_step(plain, loss_fn):
            _check_lightning(plain, batches)
        else:
            _check(batches, loss_fn)
            check_weights(plain)
        notes = [] if plain is module else [f"The module inside your {type(module).__name__} was compared."]
        if isinstance(batches, Iterator) and not packing.can_pack(batches):
            batches = _draw(batches)
            notes.append(
                f"Your batches can be read only once. {count(len(batches), 'batch', 'batches')} of them were taken, "
                "and are used again and again. A DataLoader, a list or a generator function is left as it is."
            )
        return cls(plain, batches, loss_fn, tuple(notes))

    def __call__(self) -> tuple[Any, Any, Any]:
        batches = self.batches() if inspect.isgeneratorfunction(self.batches) else self.batches
        return self.module, batches, self.loss_fn

    @property
    def name(self) -> str:
        loss = getattr(self.loss_fn, "__name__", type(self.loss_fn).__name__).replace("<lambda>", "a loss_fn")
        return f"module:{type(self.module).__name__}" + ("" if self.loss_fn is None else f" with {loss}")

    @property
    def takes_batch_size(self) -> bool:
        if has_training_step(self.module, self.loss_fn) and not isinstance(self.batches, Iterable):
            return True  # A worker makes the loader.
        loader = getattr(self.batches, "loader", self.batches)  # A script's batches hold one.
        return is_a(loader, "torch.utils.data", "DataLoader") and getattr(self.batches, "batch_size", None) is not None

    def parts(self) -> dict[str, object]:
        return {"model": self.module, "batches": self.batches, "loss_fn": self.loss_fn}


def lightning_package(module: Any) -> str | None:
    return next((name for name in _LIGHTNING if is_a(module, name, "LightningModule")), None)


def overrides(owner: Any, hook: str) -> bool:
    return not getattr(getattr(owner, hook), "__module__", "").startswith(_LIGHTNING)


def has_training_step(module: Any, loss_fn: Any) -> bool:
    """With a `loss_fn`, a LightningModule is a module like any other."""
    return loss_fn is None and lightning_package(module) is not None and overrides(module, "training_step")


def _check_lightning(module: Any, batches: Any) -> None:
    if not module.automatic_optimization:
        raise InputError(
            f"{type(module).__name__} steps its own optimizers (automatic_optimization is off), so its training_step "
            "gives no one loss to train on. Pass one of its parts, with batches and a loss_fn."
        )
    has_own = batches is None and overrides(module, "train_dataloader")
    is_combined = isinstance(batches, Mapping) and not list(_tensors_in(batches))
    if not (has_own or is_combined or is_a(batches, str(lightning_package(module)), "LightningDataModule")):
        _check(batches, None)
    if not any(overrides(module, hook) for hook in ("setup", "configure_model")):  # These may add the layers.
        check_weights(module)


def check_weights(module: Any) -> None:
    for name, weight in (*module.named_parameters(), *module.named_buffers()):
        if torch().nn.parameter.is_lazy(weight):
            raise InputError("The model has lazy layers with no weights yet. Call it on one batch first.")
        if weight.is_meta:
            raise InputError(
                f"{name} is on the meta device, and holds no values. Load the whole model onto one device."
            )
    if not any(weight.requires_grad for weight in module.parameters()):
        raise InputError("The model has nothing to train: none of its parameters has requires_grad=True.")


def _check(batches: Any, loss_fn: Any) -> None:
    if batches is None:
        raise InputError("A module needs batches to train on, as in workbench.compare(model, batches=loader).")
    kind = type(batches).__name__
    if isinstance(batches, Mapping | str) or is_a(batches, "torch", "Tensor"):
        raise InputError(f"batches must hold several batches, but is one {kind}. Put a single batch in a list.")
    if is_a(batches, "torch.utils.data", "Dataset") and not isinstance(batches, Iterable):
        raise InputError(f"batches is a {kind}, which gives single samples. Pass DataLoader(dataset, batch_size=…).")
    if not (isinstance(batches, Iterable) or hasattr(batches, "__getitem__") or inspect.isgeneratorfunction(batches)):
        raise InputError(f"batches must be a DataLoader, a list, an iterator or a generator function, not a {kind}.")
    if loss_fn is not None and (not callable(loss_fn) or isinstance(loss_fn, type)):
        raise InputError(
            "loss_fn is called as loss_fn(output, target), so pass a function, or a loss with its brackets, such as "
            f"nn.CrossEntropyLoss(). It is {loss_fn!r:.80}."
        )


def _draw(batches: Iterator[Any]) -> list[Any]:
    drawn: list[Any] = []
    total = 0
    with _keeping_random_state():
        for batch in islice(batches, MOST_DRAWN):
            tensors = {id(leaf): leaf.detach().clone() for leaf in _tensors_in(batch)}
            drawn.append(copy.deepcopy(batch, dict(tensors)))  # A generator may fill the same tensor again.
            total += sum(tensor.numel() * tensor.element_size() for tensor in tensors.values())
            if total >= DRAWN_BYTES and len(drawn) >= LEAST_DRAWN:
                break
    if not drawn:
        raise InputError(
            "batches is an iterator that has been used up, perhaps by an earlier comparison. Pass a new one, or else "
            "a DataLoader, a list or a generator function, which can be read again."
        )
    return drawn


def _tensors_in(value: Any) -> Iterator[Any]:
    if is_a(value, "torch", "Tensor"):
        yield value
    elif isinstance(value, Mapping | tuple | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors_in(item)


@contextmanager
def _keeping_random_state() -> Iterator[None]:
    import numpy as np

    python, numpy, cuda = random.getstate(), np.random.get_state(), torch().cuda
    try:
        with torch().random.fork_rng(range(cuda.device_count() if cuda.is_initialized() else 0)):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
