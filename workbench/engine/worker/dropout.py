"""Turns dropout off for the parity check, in all its forms, and leaves the rest of training mode alone.

ORT draws other random numbers than PyTorch, so gradients can only be compared without it. This patches torch for the
whole process, which is why the check has workers of its own.
"""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_FUNCTIONAL = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout")
_NATIVE = ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
_HAND_WRITTEN = re.compile("dropout|droppath|dropconnect|dropblock|stochasticdepth", re.IGNORECASE)


class DropoutOff:
    """Create it before the model's code is imported, then call `quiet` on the built model."""

    def __init__(self) -> None:
        self.found = False
        """Whether anything would have been dropped."""
        for name in _FUNCTIONAL:
            setattr(functional, name, self._identity)
        for owner in (torch, torch._VF):
            for name in _NATIVE:
                setattr(owner, name, self._identity)
                setattr(owner, f"{name}_", self._identity_in_place)
        functional.scaled_dot_product_attention = self._attention(functional.scaled_dot_product_attention)

    def quiet(self, model: nn.Module) -> None:
        for module in model.modules():
            if isinstance(module, nn.RNNBase) and module.dropout:
                module.dropout = 0.0
                self.found = True
            elif _is_hand_written_dropout(module):
                # Not `eval()`: the exporter puts every submodule back in training mode.
                module.register_forward_pre_hook(lambda layer, _: setattr(layer, "training", False))
                self.found = self.found or getattr(module, "drop_prob", 1) not in (0, None)

    def _identity(
        self, input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False, **named: Any
    ) -> Tensor:
        drops = bool(p and training and named.get("train", True))
        if drops and not torch.compiler.is_compiling():
            self.found = True
        # Real dropout returns a new tensor, which the model may go on to change in place.
        return input.clone() if drops and not inplace else input

    def _identity_in_place(self, input: Tensor, p: float, train: bool) -> Tensor:
        return self._identity(input, p, train, inplace=True)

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
            self._identity(query, dropout_p, inplace=True)
            return original(query, key, value, attn_mask, 0.0, *rest, **named)

        return attention


def _is_hand_written_dropout(module: nn.Module) -> bool:
    """A layer named for dropout that is not torch's own, and has nothing else that evaluation mode would change."""
    kind = type(module)
    has_state = any(True for part in (module.children(), module.parameters(), module.buffers()) for _ in part)
    return bool(_HAND_WRITTEN.search(kind.__name__)) and not kind.__module__.startswith("torch.nn.") and not has_state
