"""Turns dropout off for the parity check, in all its forms, and leaves the rest of training mode alone.

ORT draws other random numbers than PyTorch, so gradients can only be compared with eager's without it. This patches
torch for the whole process, which is why the check has workers of its own.
"""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from workbench.engine.worker.checking.patching import rebind

_NATIVE = ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
_HAND_WRITTEN = re.compile("dropout|droppath|dropconnect|dropblock|stochasticdepth", re.IGNORECASE)


class DropoutOff:
    """A model with no dropout is left as it was, so that its trace is the one that is timed."""

    def __init__(self, model: nn.Module) -> None:
        self.found = False
        """Whether anything would have been dropped."""
        replacements: dict[Callable[..., Any], Callable[..., Any]] = {}
        for name in (*_NATIVE, *(f"{name}_" for name in _NATIVE)):
            original = getattr(torch, name)
            replacements[original] = self._dropout(original, in_place=name.endswith("_"))
            for owner in (torch, torch._VF):  # torch.nn.functional calls the second.
                setattr(owner, name, replacements[original])
        attention = functional.scaled_dot_product_attention
        replacements[attention] = functional.scaled_dot_product_attention = self._attention(attention)
        rebind(replacements, model)
        for module in model.modules():
            if isinstance(module, nn.RNNBase) and module.dropout and module.training:
                module.dropout = 0.0
                self.found = True
            elif _is_hand_written_dropout(module) and module.training and getattr(module, "drop_prob", True):
                module.eval()
                self.found = True

    def _drops(self, share: float, training: bool = True) -> bool:
        drops = bool(share and training)
        if drops and not torch.compiler.is_compiling():
            self.found = True
        return drops

    def _dropout(self, original: Callable[..., Tensor], in_place: bool) -> Callable[..., Tensor]:
        def dropout(input: Tensor, p: float, train: bool) -> Tensor:
            if not self._drops(p, train):
                return original(input, p, train)
            # Real dropout returns a new tensor, which the model may go on to change in place.
            return input if in_place else input.clone()

        return dropout

    def _attention(self, original: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def attention(
            query: Tensor,
            key: Tensor,
            value: Tensor,
            attn_mask: Any = None,
            dropout_p: float = 0.0,
            *rest: Any,
            **named: Any,
        ) -> Tensor:
            self._drops(dropout_p)
            return original(query, key, value, attn_mask, 0.0, *rest, **named)

        return attention


def _is_hand_written_dropout(module: nn.Module) -> bool:
    """A layer named for dropout that is not torch's own, and has nothing else that evaluation mode would change."""
    kind = type(module)
    has_state = any(True for part in (module.children(), module.parameters(), module.buffers()) for _ in part)
    return bool(_HAND_WRITTEN.search(kind.__name__)) and not kind.__module__.startswith("torch.nn.") and not has_state
