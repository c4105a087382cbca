"""What this process's last comparisons were passed. Refining one needs it again, and no store can hold it."""

import weakref
from collections.abc import Callable
from types import MethodType

from workbench.inputs.objects import OwnModule, OwnTrainer
from workbench.inputs.request import Factory

_MOST = 32
_by_id: dict[str, Callable[[], Factory | None]] = {}


def remember(id: str, factory: Factory) -> None:
    """A module or a Trainer is remembered only while the user holds it, so that `del model` frees its memory."""
    _by_id[id] = _reference(id, factory)
    if len(_by_id) > _MOST:
        del _by_id[next(iter(_by_id))]


def recall(id: str) -> Factory | None:
    reference = _by_id.get(id)
    return reference() if reference else None


def _reference(id: str, factory: Factory) -> Callable[[], Factory | None]:
    if isinstance(factory, OwnTrainer):
        trainer, notes = weakref.ref(factory.trainer), factory.notes
        return lambda: None if trainer() is None else OwnTrainer(trainer(), notes)
    if isinstance(factory, OwnModule):
        module = weakref.ref(factory.module, lambda _: _by_id.pop(id, None))
        batches, notes = factory.batches, factory.notes
        is_its_method = isinstance(factory.loss_fn, MethodType) and factory.loss_fn.__self__ is factory.module
        loss_fn = weakref.WeakMethod(factory.loss_fn) if is_its_method else _constant(factory.loss_fn)
        return lambda: OwnModule(module(), batches, loss_fn(), notes)
    return _constant(factory)


def _constant(value: Factory | None) -> Callable[[], Factory | None]:
    return lambda: value
