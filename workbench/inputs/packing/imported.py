"""Holds the code that a worker imports to the code that the user's objects run.

A class from a file travels by name. The file may have been edited since it was imported, or the class patched, and
the workers would then train another model than the user's.
"""

import inspect
import sys
import sysconfig
from collections.abc import Callable, Iterator
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

from workbench.errors import InputError
from workbench.inputs.packing.code import is_installed

_Place = tuple[str, str, str]
"""A module, the qualified name of a class in it or nothing, and the name of a function there."""


class Imported:
    def __init__(self) -> None:
        self._code: dict[_Place, object] = {}
        self._constants: dict[tuple[str, str], object] = {}
        self._seen: set[object] = set()

    def add(self, value: type | FunctionType) -> None:
        """Take note of a class or function that travels by name, and of the user's code that it calls."""
        if value in self._seen:
            return
        self._seen.add(value)
        if not isinstance(value, type):
            self._add_global(value.__module__, value.__name__)
            return
        for owner in value.__mro__:
            if _is_the_users(owner.__module__):
                for name in vars(owner):
                    self._add_function((owner.__module__, owner.__qualname__, name))
            elif is_installed(owner.__module__) and "forward" in vars(owner):
                self._add_function((owner.__module__, owner.__qualname__, "forward"))

    def on_arrival(self) -> Callable[[], None]:
        return partial(_arrive, dict(self._code), dict(self._constants))

    def add_names(self, function: FunctionType) -> None:
        """Follow the globals that a function reads, and the members of the modules among them."""
        names = list(_names(function.__code__))
        spaces = [function.__globals__]
        for space in spaces:
            for name in (name for name in names if name in space):
                item = space[name]
                if not isinstance(item, ModuleType):
                    self._add_global(space.get("__name__", ""), name)
                elif _is_the_users(item.__name__) and not any(vars(item) is known for known in spaces):
                    spaces.append(vars(item))

    def _add_global(self, module: str, name: str) -> None:
        if not _is_the_users(module):
            return
        item = vars(sys.modules[module]).get(name)
        if type(item) in (bool, int, float, str) and not name.startswith("_"):
            self._constants[module, name] = item
        elif isinstance(item, type):
            self.add(item)
        else:
            self._add_function((module, "", name))

    def _add_function(self, place: _Place) -> None:
        if place not in self._code and (layers := _functions_at(place)):
            self._code[place] = _instructions_of(layers)
            if _is_the_users(place[0]):
                self.add_names(layers[-1])


def _arrive(code: dict[_Place, object], constants: dict[tuple[str, str], object]) -> None:
    for place, known in code.items():
        if place[0] in sys.modules and _instructions_of(_functions_at(place)) != known:
            raise InputError(
                f"{'.'.join(filter(None, place))}, as you have it in memory, is not what "
                f"{sys.modules[place[0]].__file__} defines, and the workers import that file. If you edited it, reload "
                "it and create the objects again. If you patched it, pass a function that patches and creates them."
            )
    for (module, name), value in constants.items():  # As after `config.TEMPERATURE = 2` in a notebook.
        if module in sys.modules:
            setattr(sys.modules[module], name, value)


def _is_the_users(name: str | None) -> bool:
    file = getattr(sys.modules.get(name or ""), "__file__", None)
    if not name or not isinstance(file, str) or name.partition(".")[0] in ("__main__", "workbench"):
        return False
    return not is_installed(name) and not file.startswith(f"{sysconfig.get_path('stdlib')}/")


def _functions_at(place: _Place) -> list[FunctionType]:
    """The function, and the one inside its decorators."""
    module, path, name = place
    owner: Any = sys.modules[module]
    for part in filter(None, path.split(".")):
        owner = getattr(owner, part, None)
    found: Any = getattr(owner, "__dict__", {}).get(name)
    found = found.__func__ if isinstance(found, staticmethod | classmethod) else found
    layers = (found, inspect.unwrap(found)) if isinstance(found, FunctionType) else ()
    return [layer for layer in layers if isinstance(layer, FunctionType)]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        yield from _names(constant) if isinstance(constant, CodeType) else ()


def _instructions_of(functions: list[FunctionType]) -> object:
    return [tuple(_instructions(function.__code__)) for function in functions]


def _instructions(code: CodeType) -> Iterator[object]:
    """Without line numbers, so that an edit elsewhere in the file does not count."""
    yield from (code.co_code, code.co_names)
    for constant in code.co_consts:
        yield tuple(_instructions(constant)) if isinstance(constant, CodeType) else constant
