"""Ways to change someone else's names, for as short a time and as few readers as possible."""

from collections.abc import Iterator
from contextlib import contextmanager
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
