"""Follows the notebook's variables, since a cell that is run again makes a new model under the old name."""

import dis
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import CodeType, FunctionType, MethodType
from typing import Any

from workbench.errors import InputError
from workbench.inputs import objects
from workbench.inputs.request import Factory

Model = str | Factory


def namespace() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def variables_of(model: Model) -> dict[str, str]:
    """The variable that holds each of its parts, where one does."""
    held = [(name, value) for name, value in reversed(namespace().copy().items()) if not name.startswith("_")]
    parts = {part: value for part, value in _parts(model).items() if value is not None and not isinstance(value, str)}
    return {part: name for name, value in held for part, own in parts.items() if value is own}


def as_defined_now(model: Model, variables: Mapping[str, str]) -> Model:
    """A variable that has gone on to hold something of another name or kind is no longer this model's."""
    parts, held = _parts(model), namespace()
    now = parts | {part: held[name] for part, name in variables.items() if name in held}
    if all(_is_same(now[part], parts[part]) for part in parts):
        return model
    if isinstance(now.get("batches"), Iterator) and now["batches"] is not parts["batches"]:
        return model  # Adopting it would use up batches that may be meant for something else.
    try:
        anew = objects.adopt(*now.values())
    except InputError:
        return model
    return anew if objects.name_of(anew) == objects.name_of(model) else model


def are_same(one: Model | None, other: Model) -> bool:
    return one is not None and not Snapshot(one).change(other)


class Snapshot:
    """The objects that a model consists of, and the variables that its code reads. It keeps no module alive."""

    def __init__(self, model: Model) -> None:
        parts = _parts(model)
        self._parts = {part: _reference(value) for part, value in parts.items()}
        module: Any = getattr(model, "module", None)
        code = [*parts.values(), *({type(each) for each in module.modules()} if hasattr(module, "modules") else ())]
        self._read = {name: _reference(namespace()[name]) for name in _variables_read(code)}

    def change(self, model: Model) -> str:
        """What is no longer as it was, given the model that now stands in its place."""
        parts, held = _parts(model), namespace()
        for part, then in self._parts.items():
            if part not in parts or not _is_same(then(), parts[part]):
                return f"`{variables_of(model).get(part, part)}` was defined anew"
        changed = (name for name, then in self._read.items() if name in held and not _is_same(then(), held[name]))
        return next((f"`{name}` was defined anew" for name in changed), "")


def _parts(model: Model) -> dict[str, Any]:
    """In the order in which `objects.adopt` takes them."""
    return model.parts() if isinstance(model, objects.OwnModule | objects.OwnTrainer) else {"model": model}


def _is_same(one: object, other: object) -> bool:
    by_value = type(one) is type(other) and type(one) in (int, float, str, MethodType)
    return one is other or (by_value and one == other)


def _reference(value: Any) -> Callable[[], object]:
    try:
        return weakref.WeakMethod(value) if isinstance(value, MethodType) else weakref.ref(value)
    except TypeError:
        return lambda: value


def _variables_read(roots: Iterable[object]) -> set[str]:
    """By these functions and classes, and by those of the notebook that they use."""
    held, waiting = namespace(), list(roots)
    names: set[str] = set()
    while waiting:
        value = waiting.pop()
        if isinstance(value, type):
            own = (vars(each).values() for each in value.__mro__ if each.__module__ == "__main__")
            waiting += [member for members in own for member in members if isinstance(member, FunctionType)]
        elif isinstance(value, FunctionType) and value.__globals__ is held:
            found = (set(_globals_of(value.__code__)) & held.keys()) - names
            names |= found
            waiting += [held[name] for name in found]
    return names


def _globals_of(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _globals_of(inner)
