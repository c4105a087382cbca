"""Undoes what a forward pass that is no training step does to the user's module, and notes what a graph will not do."""

import copy
import inspect
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import torch
from onnxruntime.training.ortmodule._utils import get_random_states, set_random_states
from torch.nn.modules.batchnorm import _BatchNorm

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.export.counters import slots_of
from workbench.engine.backends.ort.export.source import MACHINERY, is_users_class
from workbench.engine.backends.ort.export.trace_notes import add_note, note, note_at_definition

_BOOKKEEPING = frozenset(vars(torch.nn.Module()))
Change = tuple[str, torch.nn.Module, str]
"""A submodule's name, that submodule, and the name of its attribute."""


class Snapshot:
    """A module's attributes and buffers, any `weights`, and the random generators. Leaving the block restores them."""

    def __init__(self, root: torch.nn.Module, weights: Iterable[torch.Tensor] = ()) -> None:
        self._random_states = get_random_states()
        self._modules = [(name, module, dict(vars(module))) for name, module in root.named_modules()]
        self._containers = [
            ((name, module, attribute), container, copy.copy(container))
            for name, module, attributes in self._modules
            for attribute, value in attributes.items()
            if (container := _container(value)) is not None
        ]
        held = [value for *_, attributes in self._modules for value in attributes.values()]
        self._slots = [(value, slots_of(value)) for value in held if hasattr(type(value), "__slots__")]
        self._generators = [(value, value.get_state()) for value in held if isinstance(value, torch.Generator)]
        self._buffers = [(buffer, buffer.detach().clone()) for buffer in (*root.buffers(), *weights)]

    def __enter__(self) -> "Snapshot":
        return self

    def __exit__(self, *exception: object) -> None:
        set_random_states(self._random_states)
        for generator, state in self._generators:
            generator.set_state(state)
        for owner, slots in self._slots:
            for name, value in slots.items():
                object.__setattr__(owner, name, value)
        for _, module, attributes in self._modules:
            vars(module).clear()
            vars(module).update(attributes)
        for _, container, contents in self._containers:
            container.clear()
            container.extend(contents) if isinstance(container, list | deque) else container.update(contents)
        for buffer, values in self._buffers:
            if buffer.shape != values.shape:
                buffer.data = values
            elif buffer.layout == torch.strided and not torch.equal(buffer, values):
                buffer.data.copy_(values)

    def changed_attributes(self) -> Iterator[Change]:
        """Yield the numbers that have changed, and the lists that have grown. A cache that was filled is neither."""
        for name, module, attributes in self._modules:
            yield from ((name, module, attribute) for attribute in _changed_numbers(attributes, vars(module)))
        for change, now, before in self._containers:
            if change[2] not in _BOOKKEEPING and (
                any(True for _ in _changed_numbers(before, now)) if isinstance(now, dict) else len(now) != len(before)
            ):
                yield change


@contextmanager
def leaving_module_untouched(setup: Setup) -> Iterator[None]:
    """Upstream fault: the trace runs the real module, so buffers and attributes move on by a step that never was.

    From then on they stand still, of which nothing warns. And a failed export leaves hooks behind.
    """
    tensors = [
        ((name, module, attribute), tensor, _stamp(tensor))
        for name, module in setup.module.named_modules()
        for attribute, tensor in (*module._parameters.items(), *module._buffers.items())
        if tensor is not None and tensor.layout == torch.strided and not tensor.is_inference()
    ]
    with Snapshot(setup.module) as snapshot:
        yield
        for name, module, attribute in snapshot.changed_attributes():
            # A library's own counts, such as the length of a cache, are harmless unless forward goes by them.
            if is_users_class(type(module)) or (
                (name, attribute) in setup.attributes_read and "cache" not in attribute
            ):
                _note(setup, (name, module, attribute), "the Python attribute {}, but the graph keeps its first value")
        for change, tensor, stamp in tensors:
            if _stamp(tensor) != stamp and id(tensor) not in setup.changed_by_calls and not _normalises(change[1]):
                _note(setup, change, "{} in place, which the graph never does")


def _stamp(tensor: torch.Tensor) -> tuple[int, int]:
    return tensor._version, tensor.data_ptr()


def _normalises(module: torch.nn.Module) -> bool:
    """BatchNorm's statistics are written back."""
    code = getattr(inspect.unwrap(type(module).forward), "__code__", None)
    return isinstance(module, _BatchNorm) or "batch_norm" in (code.co_names if code else ())


def _note(setup: Setup, change: Change, text: str) -> None:
    name, module, attribute = change
    text = "forward changes " + text.format(f"{name}.{attribute}".lstrip("."))
    if (place := setup.attributes_read.get((name, attribute))) and not place[0].startswith(MACHINERY):
        add_note(setup, note("value", text, *place))
        return
    # What changes one of torch's own layers, as in a moving average of weights, is the code around it.
    culprit, used = (module, attribute) if is_users_class(type(module)) else (setup.module, name.partition(".")[0])
    add_note(setup, note_at_definition("value", text, type(culprit).forward, used))


def _container(value: Any) -> Any:
    kind = type(value)
    if kind.__module__ in ("builtins", "collections"):
        return value if isinstance(value, dict | list | set | deque) else None
    if isinstance(value, torch.nn.Module | torch.Tensor | type | FunctionType | ModuleType):
        return None
    return getattr(value, "__dict__", None) if kind is SimpleNamespace or is_users_class(kind) else None


def _changed_numbers(before: dict[Any, Any], now: dict[Any, Any]) -> Iterator[Any]:
    for key, value in before.items():
        new = now.get(key)
        if type(value) in (int, float, bool) and new is not value and (type(new) is not type(value) or new != value):
            yield key
