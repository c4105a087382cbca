"""What can be known about a model without importing torch: its name, its shape, and whether the flags fit it."""

from workbench.inputs.catalog.builtin import BUILTINS, Builtin, Shape, describe, may_checkpoint
from workbench.inputs.catalog.names import model_kind
from workbench.inputs.catalog.requirements import default_lr, estimate_bytes, preload
from workbench.inputs.catalog.resolution import resolve

__all__ = [
    "BUILTINS",
    "Builtin",
    "Shape",
    "default_lr",
    "describe",
    "estimate_bytes",
    "may_checkpoint",
    "model_kind",
    "preload",
    "resolve",
]
