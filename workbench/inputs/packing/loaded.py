"""Looks at objects of libraries that the front end must not import. Whoever has such an object has imported them."""

import sys
from typing import Any


def is_a(value: object, module: str, name: str) -> bool:
    """`isinstance`, for a class given by its module and its name."""
    kind = getattr(sys.modules.get(module), name, None)
    return kind is not None and issubclass(type(value), kind)


def torch() -> Any:
    return sys.modules["torch"]
