"""From a module to graphs that any backend can run. Nothing here imports ONNX Runtime."""

from collections.abc import Callable
from contextlib import AbstractContextManager

AROUND_CAPTURE: list[Callable[[], AbstractContextManager[None]]] = []
"""A runtime that patches torch on import adds here what hides its patches from TorchDynamo."""
