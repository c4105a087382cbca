"""Gives a transformers model an `nn.CrossEntropyLoss` submodule, the only place where ORT looks for sparse labels.

Transformers computes its loss inside `forward`, with a fresh `CrossEntropyLoss()` or through `self.loss_function`.
Both end in `F.cross_entropy`. So while ORT traces the model for training, and only then, that call is handed to a
submodule. The model's own code still shifts the labels and scales the loss; every other call is not touched at all.
"""

import inspect
import sys
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from workbench.engine.backends.ort.context import current_setup
from workbench.engine.compiler.logits import without_token_logits

_NAME = "ort_loss"


def apply_loss_submodule(module: nn.Module) -> None:
    """Change `module` in place. It is left alone if it has such a submodule already, or no transformers model."""
    # Looked up and not imported: a module that holds a transformers model has imported it, and others need not pay.
    modeling = sys.modules.get("transformers.modeling_utils")
    if modeling is None or any(isinstance(part, nn.CrossEntropyLoss) for part in module.modules()):
        return
    host = next((part for part in module.modules() if isinstance(part, modeling.PreTrainedModel)), None)
    if host is None or (host is module and "labels" not in inspect.signature(host.forward).parameters):
        return
    host.add_module(_NAME, nn.CrossEntropyLoss().train(host.training))
    # On the outermost module, because adapters such as PEFT call the inner model's `forward` past its hooks.
    module.register_forward_pre_hook(_start_routing)
    module.register_forward_hook(_stop_routing, always_call=True)
    module.register_forward_hook(_drop_token_logits)


def _exporting_for_training() -> bool:
    setup = current_setup()
    return setup is not None and setup.training and setup.module.training and setup.switches["loss_as_submodule"]


def _drop_token_logits(module: nn.Module, args: Any, output: Any) -> Any:
    return without_token_logits(output) if _exporting_for_training() else None


def _start_routing(module: nn.Module, args: Any) -> None:
    if _exporting_for_training() and torch.jit.is_tracing():
        _stop_routing()
        loss = next(part for name, part in module.named_modules() if name.rpartition(".")[2] == _NAME)
        functional.cross_entropy = _Router(functional.cross_entropy, loss)


def _stop_routing(*_: Any) -> None:
    router = functional.cross_entropy
    if isinstance(router, _Router) and router.thread == threading.get_ident():
        functional.cross_entropy = router.original


class _Router:
    """Stands in for `F.cross_entropy` during one traced forward pass."""

    def __init__(self, original: Callable[..., torch.Tensor], loss: Any) -> None:
        self.original, self.thread = original, threading.get_ident()
        self._loss, self._inside = loss, False

    def __call__(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        if not torch.jit.is_tracing():
            _stop_routing()  # Ctrl-C ended the trace, and forward hooks do not run after that.
        elif not self._inside and threading.get_ident() == self.thread:
            call = inspect.signature(self.original).bind(*args, **kwargs)
            call.apply_defaults()
            if _ort_can_gather(call.arguments):
                return self._through_submodule(call.arguments)
        return self.original(*args, **kwargs)

    def _through_submodule(self, call: dict[str, Any]) -> torch.Tensor:
        self._loss.ignore_index, self._loss.reduction = call["ignore_index"], call["reduction"]
        self._inside = True
        try:
            return self._loss(call["input"], call["target"])
        finally:
            self._inside = False


def _ort_can_gather(call: dict[str, Any]) -> bool:
    """Whether this is the plain loss over rows of logits, from which ORT can drop the ignored rows."""
    return (
        call["input"].dim() == 2
        and call["target"].dim() == 1
        and isinstance(call["ignore_index"], int)
        and call["reduction"] in ("mean", "sum")
        and not call["label_smoothing"]
        and all(call[name] is None for name in ("weight", "size_average", "reduce"))
    )
