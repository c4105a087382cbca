"""Leaves out the per-token logits that a transformers model returns beside its loss."""

import dataclasses
from typing import Any

import torch

from workbench.errors import InputError

_NO_LOGITS = (
    "In training, recipe=fast computes this model's loss without its logits. To read them, add the switch "
    "loss_as_submodule=false. The output layer then runs on every token."
)


def without_token_logits(output: Any) -> Any:
    """The gain comes from never computing the logits of unlabelled tokens, which a graph that returns them must."""
    if not (dataclasses.is_dataclass(output) and isinstance(output, dict) and "loss" in output):  # no ModelOutput
        return output
    # A cache for generation holds every token of every layer, and so goes too.
    kept = {name: item for name, item in output.items() if not hasattr(item, "get_seq_length")}
    if isinstance(logits := kept.get("logits"), torch.Tensor) and logits.dim() == 3:
        return type(output)(**{**kept, "logits": None})
    return output if len(kept) == len(output) else type(output)(**kept)


class NotComputed:
    """Stands where the logits would, for someone who chose a recipe and so may not expect them to be missing."""

    def __repr__(self) -> str:
        return "<logits that recipe=fast did not compute>"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(torch.Tensor, name):
            raise AttributeError(name)
        raise InputError(_NO_LOGITS)

    @classmethod
    def __torch_function__(cls, *args: Any, **kwargs: Any) -> Any:
        raise InputError(_NO_LOGITS)

    __getitem__ = __add__ = __sub__ = __mul__ = __rmul__ = __truediv__ = __torch_function__
