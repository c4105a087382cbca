"""Replaces one of torch's functions after the model's code has been imported."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

from torch import nn


def rebind(replacements: Mapping[Callable[..., Any], Callable[..., Any]], model: nn.Module) -> None:
    """Update the names that `from torch import …` bound earlier, and the layers that hold such a function."""
    by_id = {id(original): replacement for original, replacement in replacements.items()}
    modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] != "torch"]
    namespaces = [getattr(owner, "__dict__", {}) for owner in (*modules, *model.modules())]
    # Code that came as a pickle has globals of its own.
    namespaces += [getattr(forward, "__globals__", {}) for forward in {type(part).forward for part in model.modules()}]
    for namespace in namespaces:
        if isinstance(namespace, dict):
            namespace.update({name: by_id[id(value)] for name, value in namespace.items() if id(value) in by_id})
