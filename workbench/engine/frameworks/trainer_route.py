"""Leads the model calls of a transformers Trainer to a backend.

The Trainer keeps its plain model. Only that model's `forward` is redirected, and only for the length of a step, so
DDP, DeepSpeed, checkpoints, callbacks, evaluation and generation see what they would see without a backend.
A `compute_loss` that wants one pass in plain PyTorch calls `type(self.model).forward(self.model, …)`.
"""

import inspect
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import wraps
from typing import Any

import torch
from accelerate.utils import convert_to_fp32
from torch import nn

from workbench.engine.compiler.capture import feeding_a_loss
from workbench.engine.overlays import attributes


class Route:
    def __init__(self, trainer: Any) -> None:
        self.model = trainer.model
        self.part = _backbone(self.model) or self.model
        """What the backend gets."""
        self.calls = 0
        """How often the model has been called for a backend."""
        takes_use_cache = "use_cache" in inspect.signature(self.model.forward).parameters
        self._always = {"use_cache": False} if takes_use_cache else {}  # T5 makes a cache whatever its config says.
        self._overrides_loss = not getattr(trainer.compute_loss, "__module__", "").startswith("transformers.")
        # These go by the labels. An own `compute_loss` may read any position, which a later batch may have padded.
        self._has_loss_outside = bool(trainer.compute_loss_func or trainer.label_smoother)

    def switches(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """A `compute_loss` of the user's own usually reads the logits, which `recipe=fast` would leave out."""
        keeps_logits = self._overrides_loss and given.get("recipe") == "fast"
        return {**({"loss_as_submodule": False} if keeps_logits else {}), **given}

    def around(self, loaded: nn.Module) -> nn.Module:
        """The whole model, with `loaded` in the place of `part`."""
        if loaded is self.part:
            return self.model
        return loaded if self.part is self.model else _WithPart(self.model, self.part, loaded)

    def leading_to(
        self, call: Callable[..., Any], autocast: Callable[[], AbstractContextManager[Any]] | None
    ) -> AbstractContextManager[None]:
        """Within the block, `call` runs the model. As under Accelerate, `autocast` covers the model alone."""
        trains = torch.is_grad_enabled()

        def run(*args: Any, **kwargs: Any) -> Any:
            # Such as DPO's pass without the adapters, and generation.
            is_aside = (trains and not torch.is_grad_enabled()) or kwargs.get("past_key_values") is not None
            self.calls += not is_aside
            with (autocast or nullcontext)(), feeding_a_loss() if self._has_loss_outside else nullcontext():
                output = self.model(*args, **kwargs) if is_aside else call(*args, **kwargs | self._always)
            return convert_to_fp32(output) if autocast else output

        # Accelerate has put its mixed precision around `forward`, where a backend would capture it.
        return _redirected(self.model, run, _own_forward(self.model) if autocast else vars(self.model).get("forward"))


class _WithPart(nn.Module):
    def __init__(self, model: nn.Module, part: nn.Module, loaded: nn.Module) -> None:
        super().__init__()
        self.model, self._route = model, (part, loaded)

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        part, loaded = self._route
        with _redirected(part, loaded, vars(part).get("forward")), feeding_a_loss():
            return self.model(*args, **kwargs)


def _backbone(model: Any) -> nn.Module | None:
    """The layers below the output layer, if a library has put its own loss into the model's `forward`, as TRL does.

    Such a loss loops over chunks of the tokens, so a graph that held it would serve batches of only one size.
    """
    inner = model.get_base_model() if hasattr(type(model), "get_base_model") else model
    backbone = inner.base_model if hasattr(inner, "base_model_prefix") else inner
    return backbone if _own_forward(inner) and backbone is not inner else None


def _own_forward(module: nn.Module) -> Any:
    """What has replaced the `forward` of the module's class, apart from Accelerate's mixed precision."""
    forward = vars(module).get("_original_forward", vars(module).get("forward"))
    return None if getattr(forward, "__func__", None) is type(module).forward else forward


@contextmanager
def _redirected(module: nn.Module, run: Callable[..., Any], own_forward: Any) -> Iterator[None]:
    """`run` calls the module in its turn. The module's hooks have run around it, and must not run again."""

    @wraps(module.forward)  # `generate` reads the signature.
    def forward(*args: Any, **kwargs: Any) -> Any:
        hooks = {
            name: OrderedDict(item for item in vars(module)[name].items() if _is_ours(item[1]))
            for name in ("_forward_pre_hooks", "_forward_hooks")
        }
        with attributes(module, {"forward": own_forward, **hooks}):
            return run(*args, **kwargs)

    with attributes(module, {"forward": forward}):
        yield


def _is_ours(hook: object) -> bool:
    return getattr(hook, "__module__", "").startswith("workbench.")
