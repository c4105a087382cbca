"""The runtimes that can train a module. Each is imported on first use, so only `ort` ever loads ONNX Runtime."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from workbench.engine.backends.base import Backend

_CLASSES = {"eager": "eager:Eager", "compile": "compile:Compile", "ort": "ort.backend:Ort"}


def backend_named(name: str) -> "type[Backend]":
    module, _, attribute = _CLASSES[name].partition(":")
    return getattr(import_module(f"{__name__}.{module}"), attribute)


def install(name: str) -> None:
    backend_named(name).install()
