"""Turns on a model's own gradient checkpointing, for `eager:gradient_checkpointing=true`."""

from typing import Any

from torch import nn

from workbench.errors import InputError


def enable_checkpointing(module: nn.Module) -> None:
    if not _enable(module):
        raise InputError(
            "The model has no gradient checkpointing to turn on: no part of it is a model of transformers or timm that "
            "supports it. Leave out the variant eager:gradient_checkpointing=true."
        )


def _enable(module: Any) -> bool:
    """Asks the outermost parts that know how, since each passes the request on to its own layers."""
    if hasattr(type(module), "activation_checkpointing_enable"):  # Not an adapter, which only forwards the name.
        if module.supports_gradient_checkpointing:
            module.activation_checkpointing_enable()
            return True
    elif hasattr(type(module), "set_grad_checkpointing"):
        try:
            module.set_grad_checkpointing(True)
        except AssertionError:  # How timm's models say that they do not support it.
            return False
        return True
    return sum(map(_enable, module.children())) > 0
