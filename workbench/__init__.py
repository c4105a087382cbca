"""Find out what ORTModule does for a PyTorch model: is it the same training, is it faster or smaller, and why."""

import random
from importlib import import_module
from typing import TYPE_CHECKING, Any

from workbench.errors import InputError

if TYPE_CHECKING:
    from workbench.api import compare, enable, install, load, panel, refine, sweep, tune, wrap
    from workbench.ui.comparison import Comparison

__all__ = [
    "Comparison",
    "InputError",
    "compare",
    "enable",
    "install",
    "load",
    "panel",
    "refine",
    "sweep",
    "tune",
    "wrap",
]


def __getattr__(name: str) -> Any:
    # On demand, because every worker and every `--help` imports this package.
    if name in __all__:
        state = random.getstate()  # rich draws a number as it is imported, which would shift a seeded script.
        api = import_module("workbench.api")
        random.setstate(state)
        return getattr(api, name)
    raise AttributeError(f"module 'workbench' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
