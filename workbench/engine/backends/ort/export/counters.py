"""Notes the Python state that a traced forward moves on, such as a step counter. In the graph it stands still.

Each value is looked at when forward first gets to it, and again afterwards.
"""

import itertools
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import CodeType, FrameType, FunctionType, MemberDescriptorType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.export.source import is_users, is_users_class, uses
from workbench.engine.backends.ort.export.trace_notes import add_note, note

_MAX_DEPTH, _MAX_ITEMS = 4, 256


class Counters:
    """For one trace."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._held: list[tuple[str, Any, dict[Any, object], tuple[str, int]]] = []
        self._entered: set[CodeType] = set()

    def watch(self, name: str, value: Any, place: tuple[str, int]) -> None:
        """From now on, a change inside this value is forward's doing."""
        self._held.append((name, value, dict(_marks(value)), place))

    @contextmanager
    def watching(self, entered: Callable[[FrameType, list[Any]], None]) -> Iterator[None]:
        """Within a block, watch the globals and closures of the user's functions, and tell `entered` of each."""

        def on_call(frame: FrameType, *_: Any) -> Any:
            code = frame.f_code
            if code in self._entered or not is_users(code.co_filename) or not torch._C._is_tracing():
                return None
            # The variables of a function that runs within this pass end with it.
            is_nested = any(code in outer.co_consts for outer in self._entered)
            self._entered.add(code)
            names = [name for name, _ in uses(code, "LOAD_GLOBAL", "STORE_GLOBAL") if name in frame.f_globals]
            names += () if is_nested else code.co_freevars
            values = _outer_values(frame, names)
            entered(frame, list(values.values()))
            before = {name: dict(_marks(value)) for name, value in values.items()}

            def on_return(frame: FrameType, event: str, _: Any) -> Any:
                for name, value in _outer_values(frame, names).items() if event == "return" else ():
                    if _moved(before.get(name, {}), value):
                        self._note(name, (code.co_filename, _line_of(code, name)))
                return on_return

            frame.f_trace_lines = False
            return on_return

        earlier = sys.gettrace()
        sys.settrace(on_call)
        try:
            yield
        finally:
            if sys.gettrace() is on_call:  # else the model has started a debugger
                sys.settrace(earlier)
        for name, value, before, place in self._held:
            if _moved(before, value):
                self._note(name, place)

    def _note(self, name: str, place: tuple[str, int]) -> None:
        add_note(self._setup, note("value", f"forward changes {name}, but the graph keeps its first value", *place))


def _slots_of(value: Any) -> dict[str, Any]:
    """Return the attributes that an object keeps in `__slots__`."""
    members = (member for base in type(value).__mro__ if "__slots__" in vars(base) for member in vars(base).values())
    found = {}
    for member in members:
        if isinstance(member, MemberDescriptorType):
            with suppress(AttributeError):  # not assigned yet
                found[member.__name__] = member.__get__(value)
    return found


def _outer_values(frame: FrameType, names: list[str]) -> dict[str, Any]:
    free, variables = frame.f_code.co_freevars, frame.f_locals
    return {name: (variables if name in free else frame.f_globals).get(name) for name in names}


def _line_of(code: CodeType, name: str) -> int:
    lines = (line for used, line in (*uses(code, "STORE_GLOBAL", "STORE_DEREF"), *uses(code)) if used == name)
    return next(lines, code.co_firstlineno)


def _moved(before: dict[Any, object], value: Any) -> bool:
    """What was not there before is a cache that has been filled."""
    return any(path in before and before[path] != mark for path, mark in _marks(value))


def _marks(value: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], object]]:
    """Yield whatever in a value can count, each with the way to it."""
    if isinstance(value, int | float | np.number | itertools.count):
        yield path, repr(value)
    elif isinstance(value, np.ndarray):
        yield path, value.flat[:_MAX_ITEMS].tobytes()
    elif isinstance(value, torch.Tensor):  # A larger one that is replaced is a cache, or is noted as a stored tensor.
        yield path, (value.dim() or id(value), value.is_inference() or value._version)
    elif len(path) < _MAX_DEPTH:
        if isinstance(value, list | deque):
            yield path, len(value)
        for key, item in itertools.islice(_parts(value), _MAX_ITEMS):
            yield from _marks(item, (*path, key))


def _parts(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict):
        yield from list(dict.items(value))
    elif isinstance(value, list | tuple | deque):
        yield from enumerate(value)
    elif isinstance(value, type | FunctionType):  # `Model.calls += 1`
        if is_users_class(value) if isinstance(value, type) else is_users(value.__code__.co_filename):
            yield from ((name, item) for name, item in vars(value).items() if not name.startswith("__"))
    elif isinstance(value, torch.nn.Module):  # which `module_state` watches
        return
    elif type(value) is SimpleNamespace or is_users_class(type(value)):
        yield from _slots_of(value).items()
        yield from list(object.__getattribute__(value, "__dict__").items()) if type(value).__dictoffset__ else ()
