"""Packs a model's function for the workers, with its source, so that a finding can quote a line of a notebook cell."""

import io
import linecache
import sys
from collections.abc import Callable
from types import CodeType
from typing import Any

import cloudpickle

from workbench.errors import InputError


def pack(factory: Callable[[], object]) -> bytes:
    packed = io.BytesIO()
    try:
        _SourcePickler(packed).dump(factory)
    except Exception as error:
        raise InputError(
            f"The model's function cannot be sent to a worker ({error}). Create what it needs inside the function."
        ) from error
    return packed.getvalue()


class _SourcePickler(cloudpickle.Pickler):
    """cloudpickle itself replaces every file name with "<dynamic-code>"."""

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, CodeType):
            return super().reducer_override(value)
        file = value.co_filename
        return _with_source, (*self.dispatch_table[CodeType](value), _cell_name(file), linecache.getlines(file))


def _cell_name(file: str) -> str:
    """IPython compiles each cell under the name of a temporary file, and shows it as "Cell In[3]"."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    name = shell.compile.format_code_name(file) if shell else None
    return " ".join(name) if name else file


def _with_source(make: Callable[..., CodeType], arguments: tuple[Any, ...], file: str, lines: list[str]) -> CodeType:
    if lines:
        linecache.cache[file] = (0, None, lines, file)  # Without a time of change, it is never looked for on disk.
    return make(*arguments).replace(co_filename=file)
