"""Find out what ORTModule does for a PyTorch model: is it the same training, is it faster or smaller, and why."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from workbench.errors import InputError

if TYPE_CHECKING:
    from workbench.api import compare, install, load, panel, refine, sweep, tune, wrap
    from workbench.ui.comparison import Comparison

__all__ = ["Comparison", "InputError", "compare", "install", "load", "panel", "refine", "sweep", "tune", "wrap"]


def __getattr__(name: str) -> Any:
    # On demand, because every worker and every `--help` imports this package.
    if name in __all__:
        return getattr(import_module("workbench.api"), name)
    raise AttributeError(f"module 'workbench' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
