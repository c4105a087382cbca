"""Names the member of an object that could not be pickled. pickle itself names only its type."""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

from workbench.inputs.packing.object_pickler import attributes_to_send

_MOST_VISITED = 1_000_000
_INSIDE_A_MODULE = ("_modules", "_parameters", "_buffers")


def path_to(wanted: object, roots: Mapping[str, object]) -> str | None:
    """The shortest way to an object, such as `model.encoder.lock`."""
    pending, seen = deque(roots.items()), set[int]()
    while pending and len(seen) < _MOST_VISITED:
        path, value = pending.popleft()
        if value is wanted:
            return path
        if id(value) not in seen and not isinstance(value, int | float | str | bytes | ModuleType):
            seen.add(id(value))
            pending.extend(_members(path, value))
    return None


def _members(path: str, value: Any) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        yield from ((f"{path}[{key!r:.40}]", item) for key, item in value.items())
    elif isinstance(value, list | tuple):
        yield from ((f"{path}[{index}]", item) for index, item in enumerate(value))
    elif isinstance(value, partial):
        yield from ((path, value.func), (f"{path}.args", value.args), (f"{path}.keywords", value.keywords))
    elif isinstance(value, MethodType):
        yield from ((path, value.__func__), (f"{path}.__self__", value.__self__))
    elif isinstance(value, FunctionType):
        used = {name: value.__globals__[name] for name in value.__code__.co_names if name in value.__globals__}
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # The cell is empty.
                used[name] = cell.cell_contents
        yield from ((f"{name} (used by {value.__qualname__})", item) for name, item in used.items())
    elif isinstance(value, type):
        yield from ((f"{value.__name__}.{name}", item) for name, item in vars(value).items())
        yield from ((path, base) for base in value.__bases__)
    else:
        for name, item in (attributes_to_send(value) or getattr(value, "__dict__", {})).items():
            inner = item if name in _INSIDE_A_MODULE and isinstance(item, dict) else {name: item}
            yield from ((f"{path}.{key}", member) for key, member in inner.items())
        yield path, type(value)
