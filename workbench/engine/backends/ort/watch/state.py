"""Notices when a module is no longer as it was traced."""

import inspect
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sized
from enum import Enum
from functools import partial
from itertools import chain
from numbers import Number
from operator import attrgetter, call, getitem, is_
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.export.source import is_users, uses

Place = tuple[str, int]
_PLAIN = (Number, str, bytes, Enum, type(None), torch.dtype, torch.device)
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_MAX_DEPTH, _MAX_ITEMS = 6, 256
_MAX_ARRAY_BYTES = 1 << 16
"""The state is compared on every step, so a change beyond these limits, or in a library's globals, goes unseen."""
_TRAINS = attrgetter("requires_grad")


def _edition(tensor: torch.Tensor | np.ndarray) -> object:
    """A change through `.data` leaves the version as it was. Only a small tensor's values are cheap to compare."""
    if isinstance(tensor, np.ndarray):
        return tensor.tobytes() if tensor.nbytes <= _MAX_ARRAY_BYTES else tensor.shape
    if tensor.layout != torch.strided:
        return tensor._version
    is_small = tensor.numel() <= _MAX_ITEMS and tensor.is_cpu
    return tensor._version, repr(tensor.tolist()) if is_small else tensor.data_ptr()


class State:
    """The modes, weights, submodules and hooks, and the Python values that the trace read.

    From an attribute that was read it follows containers, the attributes whose names the code uses, and the globals
    and closures of the user's own functions.
    """

    def __init__(self, setup: Setup) -> None:
        self.summary: dict[str, object] = {}
        """Equal in two states if one graph serves both."""
        self.places: dict[str, Place] = {}
        """For the Python values among those, the line that reads them."""
        self._entries: dict[tuple[int, object], dict[Any, Any]] = {}
        self._readers: list[Callable[[], object]] = []
        self._containers: list[Sized] = []
        self._constants: list[torch.Tensor | np.ndarray] = []
        self._weights = list(setup.module.parameters())
        self._inputs = {id(tensor) for tensor in (*self._weights, *setup.module.buffers())}
        self._names, self._followed = set(setup.names_used), set[int]()
        modules = dict(setup.module.named_modules())
        for name, module in modules.items():
            self._watch_structure(name, module)
        for weight in self._weights[:1]:  # `to()` keeps a weight's identity
            self._readers += [partial(getattr, weight, "dtype"), partial(getattr, weight, "is_cpu")]
        for (name, attribute), place in setup.attributes_read.items():
            module = modules.get(name)
            if module is not None and not any(attribute in part for part in _registries(module)):
                self._watch_attribute(f"{name}.{attribute}".lstrip("."), module, attribute, place, 0)
        self._dicts, self._keys = list(self._entries.values()), [key for _, key in self._entries]
        self._seen = self._numbers(), list(self._objects())

    def holds(self) -> bool:
        """Whether every watched value is the very same. This runs on each step, so its loops are all in C."""
        numbers, objects = self._seen
        return self._numbers() == numbers and all(map(is_, self._objects(), objects))

    def _numbers(self) -> list[object]:
        return [*map(len, self._containers), *map(_TRAINS, self._weights), *map(_edition, self._constants)]

    def _objects(self) -> Iterator[object]:
        return chain(map(dict.get, self._dicts, self._keys), map(call, self._readers))

    def _entry(self, mapping: Any, key: object) -> Any:
        """Watch one entry of a namespace, which need not be there, and return it."""
        if isinstance(mapping, dict):
            self._entries[id(mapping), key] = mapping
            return dict.get(mapping, key)
        return self._read(partial(mapping.get, key))

    def _read(self, reader: Callable[[], Any]) -> Any:
        self._readers.append(reader)
        return reader()

    def _watch_structure(self, name: str, module: torch.nn.Module) -> None:
        self._entry(vars(module), "training")
        self._containers.append(module._modules)
        summary: list[object] = [id(module), getattr(module, "training", None)]
        for registry in _registries(module):
            for key, part in registry.items() if isinstance(registry, dict) else ():  # not of a scripted module
                self._entry(registry, key)
                if isinstance(part, torch.nn.Parameter):
                    summary.append((key, id(part), part.requires_grad, part.shape, part.dtype, part.device))
                elif isinstance(part, torch.Tensor):
                    summary.append((key, part.shape, part.dtype, part.device))
                else:
                    summary.append((key, id(part)))
        self.summary[f"{name}()"] = summary
        for kind in _HOOKS:
            hooks = getattr(module, kind)
            self._containers.append(hooks)
            self.summary[f"{name}.{kind}"] = len(hooks)
            for index, key in enumerate(hooks):
                self._watch(f"{name}.{kind}[{index}]", self._entry(hooks, key), None, 0)

    def _watch_attribute(self, label: str, owner: Any, name: str, place: Place | None, depth: int) -> None:
        own = _own(owner)
        if name not in own:
            self._entry(own, name)
            bases = owner.__mro__ if isinstance(owner, type) else type(owner).__mro__
            own = next((vars(base) for base in bases if name in vars(base)), own)
        is_served = name not in own and hasattr(type(owner), "__getattr__")
        if is_served or (isinstance(own.get(name), MemberDescriptorType) and not isinstance(owner, type)):
            self._watch(label, self._read(partial(_attribute, owner, name)), place, depth)
            return
        # A class's methods stay, so only what they use is worth a look on each step.
        stays = isinstance(own.get(name), FunctionType) and not isinstance(own, dict)
        self._watch(label, own[name] if stays else self._entry(own, name), place, depth)

    def _watch(self, label: str, value: Any, place: Place | None, depth: int) -> None:
        if place:
            self.places[label] = place
        if isinstance(value, _PLAIN):
            self.summary[label] = type(value), value
        elif isinstance(value, np.ndarray) or (
            isinstance(value, torch.Tensor) and id(value) not in self._inputs and not value.is_inference()
        ):
            self._constants.append(value)
            self.summary[label] = id(value), _edition(value)
        elif isinstance(value, torch.Tensor | torch.nn.Module) or depth == _MAX_DEPTH:
            self.summary[label] = id(value)
        else:
            self.summary[label] = self._follow(label, value, place, depth + 1)

    def _follow(self, label: str, value: Any, place: Place | None, depth: int) -> object:
        """Watch what `value` holds, and return what else there is to compare."""
        if isinstance(value, dict | list | tuple | set | deque):
            self._containers.append(value)
            if isinstance(value, set):
                self._read(partial(frozenset(value).__eq__, value))
                return frozenset(value)
            keys = list(value) if isinstance(value, dict) else range(len(value))
            for key in keys[:_MAX_ITEMS]:  # `holds` compares the lengths first, so an index is never out of range.
                item = self._entry(value, key) if isinstance(value, dict) else self._read(partial(getitem, value, key))
                self._watch(f"{label}[{key!r}]", item, place, depth)
            return type(value), keys
        if isinstance(value, partial):
            self._follow(label, (value.func, value.args, value.keywords), place, depth)
            return partial
        function = getattr(value, "fget", None) if isinstance(value, property) else value
        function = function.__func__ if isinstance(function, MethodType | staticmethod | classmethod) else function
        if isinstance(function, FunctionType):
            self._follow_function(inspect.unwrap(function), depth)
            return function.__code__
        if isinstance(value, ModuleType) and not is_users(getattr(value, "__file__", None) or torch.__file__):
            return id(value)
        if not (type(value).__dictoffset__ or hasattr(type(value), "__slots__")):
            return id(value)
        prefix = f"{type(value).__qualname__}."
        observed = sorted(
            name.removeprefix(prefix) for name in self._names if name.startswith(prefix) and name != prefix
        )
        for name in dict.fromkeys((*dir(type(value)), *_own(value), *observed)):  # Methods first: they add names.
            was_read = (prefix + name if prefix in self._names else name) in self._names
            if (was_read and not name.startswith("__")) or name == "__call__":
                self._watch_attribute(f"{label}.{name}", value, name, place, depth)
        return id(value) if isinstance(value, type) else type(value)

    def _follow_function(self, function: Any, depth: int) -> None:
        if not isinstance(function, FunctionType) or id(function) in self._followed:
            return
        self._followed.add(id(function))
        code = function.__code__
        if not is_users(code.co_filename):
            return
        self._names.update(code.co_names)
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        # Any other cell is a variable of the function itself, which a comprehension in it reads.
        outer = [(use, partial(_contents, cells[use[0]])) for use in uses(code, "LOAD_DEREF") if use[0] in cells]
        outer += [(use, partial(function.__globals__.get, use[0])) for use in uses(code, "LOAD_GLOBAL")]
        for name, (line, read) in {name: (line, read) for (name, line), read in outer}.items():
            label = name if name not in self.summary else f"{name} ({len(self._followed)})"
            self._watch(label, self._read(read), (code.co_filename, line), depth)


def _own(owner: Any) -> Mapping[str, Any]:
    return vars(owner) if type(owner).__dictoffset__ else {}


def _attribute(owner: Any, name: str) -> Any:
    """Read what a slot or `__getattr__` gives. A method would be a new object each time."""
    try:
        value = getattr(owner, name)
    except (AttributeError, KeyError):
        return None
    return value.__func__ if isinstance(value, MethodType) else value


def _registries(module: torch.nn.Module) -> tuple[Any, ...]:
    return module._parameters, module._buffers, module._modules


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None
