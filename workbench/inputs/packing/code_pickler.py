"""Pickles code with its source, so that a finding can quote a line of a notebook cell."""

import linecache
import site
import sys
import sysconfig
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import CodeType, FunctionType, ModuleType
from typing import IO, Any

import cloudpickle

from workbench.inputs.packing import storages

_INSTALLED = tuple(f"{folder}/" for folder in (*site.getsitepackages(), site.getusersitepackages()))


class CodePickler(cloudpickle.Pickler):
    """Classes and functions that a worker cannot import, such as a notebook's, travel whole."""

    def __init__(self, file: IO[bytes], buffer_callback: Callable[[Any], None]) -> None:
        super().__init__(file, 5, buffer_callback)
        self.last: object = None
        """After a failure, the object that failed."""
        self.tensors = storages.Tensors()
        self._main_classes: list[type] = []
        self._used: set[str] = set()

    def on_arrival(self) -> Callable[[], None]:
        """What a worker calls once it has all that was dumped."""
        return partial(_arrive, self._main_classes[:], _constants(self._used))

    def reducer_override(self, value: Any) -> Any:
        self.last = value
        self._used.add(_home(value))
        if isinstance(value, CodeType):  # cloudpickle itself replaces every file name with "<dynamic-code>".
            file = value.co_filename
            return _with_source, (*self.dispatch_table[CodeType](value), _cell_name(file), linecache.getlines(file))
        if (reduced := self.tensors.reduce(value)) is not NotImplemented:
            return reduced
        reduced = super().reducer_override(value)
        if reduced is NotImplemented:
            return reduced
        if isinstance(value, FunctionType) and is_installed(value.__globals__.get("__name__")):
            # A library's inner function, such as a hook, must see the library's globals rather than copies of them.
            make, (code, _, *rest), state, *setter = reduced
            state[1]["__globals__"] = {}
            return make, (code, _Globals(value.__globals__["__name__"]), *rest), state, *setter
        if isinstance(value, type) and value.__module__ == "__main__":
            self._main_classes.append(value)
        return reduced


def is_installed(module: str | None) -> bool:
    file = getattr(sys.modules.get(module or ""), "__file__", None)
    return module != "__main__" and isinstance(file, str) and file.startswith(_INSTALLED)


class _Globals:
    def __init__(self, module: str) -> None:
        self._module = module

    def __reduce__(self) -> tuple[Any, ...]:
        return _globals_of, (self._module,)


def _globals_of(module: str) -> dict[str, Any]:
    return vars(import_module(module))


def users_modules() -> dict[str, ModuleType]:
    """Those that were imported from the user's own files."""
    others = (*_INSTALLED, f"{sysconfig.get_path('stdlib')}/")
    return {
        name: module
        for name, module in sorted(sys.modules.copy().items())
        if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str)
        if file.startswith("/") and not file.startswith(others)
        if name.partition(".")[0] not in ("__main__", "__mp_main__", "workbench")
    }


def _constants(used: set[str]) -> dict[tuple[str, str], object]:
    """The public ones of the user's modules among those `used`, and of the user's modules that these import."""
    own = users_modules()
    reached = sorted(used & own.keys())
    for name in reached:
        reached += sorted({_home(item) for item in vars(own[name]).values()} & own.keys() - set(reached))
    return {
        (name, key): value
        for name in reached
        for key, value in vars(own[name]).items()
        if type(value) in (bool, int, float, str) and not key.startswith("_")
    }


def _home(value: Any) -> str:
    """The name of the module that it is, or that defines it."""
    kind = type(value)
    if issubclass(kind, ModuleType):
        return str(value.__name__)
    return str(value.__module__ if issubclass(kind, type | FunctionType) else kind.__module__)


def _arrive(main_classes: list[type], constants: dict[tuple[str, str], object]) -> None:
    for kind in main_classes:  # A DataLoader's processes return batches through plain pickle, which needs names.
        vars(sys.modules["__main__"]).setdefault(kind.__name__, kind)
    for (module, name), value in constants.items():  # As after `config.TEMPERATURE = 2` in a notebook.
        if module in sys.modules:
            setattr(sys.modules[module], name, value)


def _cell_name(file: str) -> str:
    """IPython compiles each cell under the name of a temporary file, and shows it as "Cell In[3]"."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    name = shell.compile.format_code_name(file) if shell else None
    return " ".join(name) if name else file


def _with_source(make: Callable[..., CodeType], arguments: tuple[Any, ...], file: str, lines: list[str]) -> CodeType:
    if lines:
        linecache.cache[file] = (0, None, lines, file)  # Without a time of change, it is never looked for on disk.
    return make(*arguments).replace(co_filename=file)
