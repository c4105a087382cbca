"""Ways to change someone else's names, for as short a time and as few readers as possible."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any


class Overlay:
    """Stands in for a module with a few names replaced, for the one importer that is handed it."""

    def __init__(self, base: object, **replacements: object) -> None:
        self._base = base
        vars(self).update(replacements)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._base, name)


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Replace an attribute within a block."""
    inherited = isinstance(owner, type) and name not in vars(owner)
    # Not getattr on a class, which would bind a class method to it for good.
    original = vars(owner).get(name) if isinstance(owner, type) else getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        delattr(owner, name) if inherited else setattr(owner, name, original)


@contextmanager
def attributes(owner: object, values: Mapping[str, Any]) -> Iterator[None]:
    """Within a block, give an object these attributes of its own. `None` leaves one to its class."""

    def put(given: Mapping[str, Any]) -> None:
        vars(owner).update(given)
        for name in (name for name, value in given.items() if value is None):
            del vars(owner)[name]

    before = {name: vars(owner).get(name) for name in values}
    put(values)
    try:
        yield
    finally:
        put(before)


@contextmanager
def set_to(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
