"""Turns dropout off, in all its forms, and leaves the rest of training mode alone.

Every backend has masks of its own, so gradients can be compared with eager's only without it. Other random numbers need
nothing: PyTorch draws them for every backend.
"""

import re
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self
from unittest.mock import patch

import torch
import torch._inductor.config
from torch import Tensor, nn
from torch.nn import functional

_NATIVE = ("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
_HAND_WRITTEN = re.compile("dropout|droppath|dropconnect|dropblock|stochasticdepth", re.IGNORECASE)


class DropoutOff(ExitStack):
    """Patches torch within a block. A graph that is captured there must never run outside one, nor be stored."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self._model = model
        self.found = False
        """Whether anything would have been dropped."""

    def __enter__(self) -> Self:
        replacements: dict[int, Callable[..., Any]] = {}
        for name in (*_NATIVE, *(f"{name}_" for name in _NATIVE)):
            original = getattr(torch, name)
            replacements[id(original)] = self._dropout(original, in_place=name.endswith("_"))
            self.enter_context(patch.object(torch._VF, name, replacements[id(original)]))  # `functional` calls this.
        attention = functional.scaled_dot_product_attention
        replacements[id(attention)] = self._attention(attention)
        for namespace in _namespaces(self._model):
            for name, value in [item for item in namespace.items() if id(item[1]) in replacements]:
                namespace[name] = replacements[id(value)]
                self.callback(namespace.__setitem__, name, value)
        for module in self._model.modules():
            if isinstance(module, nn.RNNBase) and module.dropout and module.training:
                self._set(module, "dropout", 0.0)
            elif _is_hand_written_dropout(module) and module.training and getattr(module, "drop_prob", True):
                self._set(module, "training", False)
        self.enter_context(torch._inductor.config.patch(fallback_random=True))  # Compiled noise is then eager's.
        return self

    def _set(self, module: nn.Module, attribute: str, value: object) -> None:
        self.callback(setattr, module, attribute, getattr(module, attribute))
        setattr(module, attribute, value)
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


def _namespaces(model: nn.Module) -> list[dict[str, Any]]:
    """Wherever `from torch import …` may have bound one of torch's functions, and the layers that may hold one."""
    others = [
        module for name, module in list(sys.modules.items()) if name.partition(".")[0] not in ("torch", "workbench")
    ]
    found = [getattr(owner, "__dict__", {}) for owner in (torch, functional, *others, *model.modules())]
    # Code that came as a pickle has globals of its own.
    found += [getattr(forward, "__globals__", {}) for forward in {type(part).forward for part in model.modules()}]
    return [namespace for namespace in found if isinstance(namespace, dict)]


def _is_hand_written_dropout(module: nn.Module) -> bool:
    """A layer named for dropout that is not torch's own, and has nothing else that evaluation mode would change."""
    kind = type(module)
    has_state = any(True for part in (module.children(), module.parameters(), module.buffers()) for _ in part)
    return bool(_HAND_WRITTEN.search(kind.__name__)) and not kind.__module__.startswith("torch.nn.") and not has_state
