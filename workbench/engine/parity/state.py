"""What a model carries from one call to the next, so that a pass can be undone or repeated."""

import copy
import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from workbench.engine.seeds import Generators
from workbench.engine.sources import is_the_users

_DEEPEST, _LONGEST, _LARGEST = 4, 10_000, 1 << 22
"""How deep state is looked for, in containers of what length, and in tensors of what size that are no buffers."""
_NO_STATE = nn.Module | nn.Parameter | ModuleType | str | None


@dataclass(frozen=True)
class Number:
    """One that the model holds: in an attribute, a global, a closure, a tensor of one entry, or a list's length."""

    name: str
    value: Any
    """At the time of the snapshot."""
    read: Callable[[], Any]
    write: Callable[[Any], object]
    is_length: bool = False


class Snapshot:
    """A module's attributes, buffers and objects, the globals and closures of the user's code, and the generators.

    Leaving a block restores them. Parameters are not copied, but for `weights` and those that `watch` sees written.
    """

    def __init__(self, root: nn.Module, weights: Iterable[Tensor] = ()) -> None:
        self._root, self._buffer_tables = root, {id(module._buffers) for module in root.modules()}
        self.numbers: list[Number] = []
        self._generators = Generators()
        self._undo: list[Callable[[], object]] = []
        self._tensors: dict[Tensor, Tensor] = {}
        self._memory = {weight: weight.data for weight in root.parameters()}
        self._seen: set[int] = set()
        self._containers: list[tuple[Any, Any]] = []
        for name, module in root.named_modules():
            self._enter(name, vars(module), 0)
        for kind in dict.fromkeys(base for module in root.modules() for base in type(module).__mro__):
            self._enter("", kind, 0)
        self.keep((*root.buffers(), *weights))

    def keep(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            if tensor not in self._tensors and tensor.layout == torch.strided:
                # A GPU that only just holds the training has no room for a second copy of its weights.
                place = "cpu" if tensor.is_cuda and tensor in self._memory else tensor.device
                self._tensors[tensor] = tensor.detach().to(place, copy=True)

    def watch(self) -> TorchDispatchMode:
        """Within this block, a parameter is copied just before it is changed, as that of a moving teacher is."""
        return _CopyOnWrite(self._memory, self.keep)

    def weights(self) -> list[Tensor]:
        """The parameters of which it has a copy."""
        return [tensor for tensor in self._tensors if tensor in self._memory]

    def restore(self) -> None:
        self._generators.restore()
        for undo in self._undo:
            undo()
        for weight, memory in self._memory.items():
            if weight.layout == torch.strided and weight.data_ptr() != memory.data_ptr():
                weight.data = memory
        for tensor, values in self._tensors.items():  # In place, since a graph may hold on to them.
            if tensor.shape != values.shape:
                tensor.data = values.to(tensor.device, copy=True)
            elif tensor.device != values.device or not torch.equal(tensor, values):
                tensor.data.copy_(values)

    def moved(self) -> list[Number]:
        """The numbers that have changed since."""
        return [number for number in self.numbers if _differ(number.read(), number.value)]

    def has_moved_indirectly(self) -> bool:
        """Whether anything but a count has changed in a container or an object, or a float in a global."""
        direct = {
            f"{name}.{key}".lstrip(".")
            for name, module in self._root.named_modules()
            for key in (*vars(module), *module._buffers)
        }
        return any(type(number.value) is float and number.name not in direct for number in self.moved()) or any(
            len(now) != len(then)
            or any(a is not b and type(a) is not int for a, b in zip(_members(now), _members(then), strict=True))
            for now, then in self._containers
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.restore()

    def _enter(self, name: str, value: Any, depth: int) -> None:
        if id(value) in self._seen or depth > _DEEPEST or isinstance(value, _NO_STATE):
            return
        self._seen.add(id(value))
        if isinstance(value, Tensor):
            if not value.requires_grad and value.numel() <= _LARGEST:
                self.keep([value])
                if value.numel() == 1 and value.layout == torch.strided and not value.is_meta:
                    self.numbers.append(Number(name, value.item(), value.item, value.data.fill_))
        elif isinstance(value, torch.Generator):
            self._undo.append(partial(value.set_state, value.get_state()))
        elif isinstance(value, dict | list | deque | set):
            if len(value) <= _LONGEST:
                self._enter_container(name, value, depth)
        elif isinstance(value, FunctionType):
            if is_the_users(value.__code__.co_filename):
                self._enter_function(value, depth)
        elif isinstance(value, type) and _is_the_users(value):
            for key, item in list(vars(value).items()):
                self._slot(key, item, partial(getattr, value, key), partial(setattr, value, key), depth, undo=True)
        elif isinstance(value, SimpleNamespace) or _is_the_users(type(value)):
            self._enter(name, getattr(value, "__dict__", None), depth)
            for key in (key for key in getattr(type(value), "__slots__", ()) if hasattr(value, key)):
                read, write = partial(getattr, value, key), partial(object.__setattr__, value, key)
                self._slot(f"{name}.{key}", read(), read, write, depth, undo=True)

    def _enter_container(self, name: str, holder: Any, depth: int) -> None:
        self._undo.append(partial(_refill, holder, contents := copy.copy(holder)))
        if depth and id(holder) not in self._buffer_tables:
            self._containers.append((holder, contents))
        if isinstance(holder, list):
            self.numbers.append(Number(name, len(holder), holder.__len__, partial(_resize, holder), True))
        for key, item in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
            if isinstance(holder, dict | list) and key != "training":
                own = name if key == "_buffers" else f"{name}.{key}".lstrip(".")
                self._slot(own, item, partial(_item, holder, key), partial(holder.__setitem__, key), depth)

    def _enter_function(self, function: FunctionType, depth: int) -> None:
        scope = function.__globals__
        for key in (key for key in function.__code__.co_names if key in scope):
            self._slot(key, scope[key], partial(scope.get, key), partial(scope.__setitem__, key), depth, undo=True)
        for key, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The cell is empty.
                read, write = partial(getattr, cell, "cell_contents"), partial(setattr, cell, "cell_contents")
                self._slot(key, read(), read, write, depth, undo=True)

    def _slot(self, name: str, value: Any, read: Any, write: Any, depth: int, undo: bool = False) -> None:
        if type(value) in (int, float, bool):
            self.numbers.append(Number(name, value, read, write))
        else:
            self._enter(name, value, depth + 1)
        if undo and (value is None or type(value) in (int, float, bool, Tensor)):
            self._undo.append(lambda: read() is value or write(value))


def _is_the_users(kind: type) -> bool:
    """Going by its methods, since a class that came as a pickle has no file. One with none is a plain record."""
    codes = [item.__code__ for item in vars(kind).values() if isinstance(item, FunctionType)]
    files = [code.co_filename for code in codes if not code.co_filename.startswith("<")]
    return any(map(is_the_users, files)) if files else not kind.__flags__ & 256 and kind.__module__ != "builtins"


def _differ(now: Any, then: Any) -> bool:
    return type(now) in (int, float, bool) and now != then and now == now


def _item(holder: Any, key: Any) -> Any:
    with suppress(LookupError):
        return holder[key] if isinstance(holder, list) else holder.get(key)
    return None


def _resize(items: list[Any], length: int) -> None:
    items[:] = items[:length] + (items[-1:] or [0.0]) * (length - len(items))


def _members(holder: Any) -> Iterator[Any]:
    yield from holder
    yield from holder.values() if isinstance(holder, dict) else ()


def _refill(holder: Any, contents: Any) -> None:
    if len(holder) != len(contents) or not all(map(operator.is_, _members(holder), _members(contents))):
        holder.clear()
        holder.extend(contents) if isinstance(holder, list | deque) else holder.update(contents)


class _CopyOnWrite(TorchDispatchMode):
    def __init__(self, weights: Iterable[Tensor], keep: Callable[[Iterable[Tensor]], None]) -> None:
        super().__init__()
        self._keep = keep
        self._by_storage: dict[int, list[Tensor]] = {}
        for weight in weights:
            self._by_storage.setdefault(_storage(weight), []).append(weight)

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for place, argument in enumerate(function._schema.arguments if function._schema.is_mutable else ()):
            if argument.alias_info and argument.alias_info.is_write:
                for tensor in tree_leaves(args[place] if place < len(args) else kwargs.get(argument.name)):
                    if isinstance(tensor, Tensor):
                        self._keep(self._by_storage.get(_storage(tensor), ()))
        return function(*args, **kwargs)


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage()._cdata if tensor.layout == torch.strided else id(tensor)
