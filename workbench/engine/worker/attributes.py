"""A model's buffers and plain attributes, such as counters, in a form that another process can take over."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

Attributes = dict[tuple[str, str], Any]
"""Values by the module's name and the attribute's."""


def numbers(model: nn.Module) -> Attributes:
    return {key: value for key, value in _all(model) if type(value) in (int, float, bool)}


def with_tensors(model: nn.Module) -> Attributes:
    """The tensors are not copied."""
    tensors = {key: value for key, value in _all(model) if type(value) is Tensor and not value.requires_grad}
    return numbers(model) | {key: value for key, value in tensors.items() if value.layout == torch.strided}


def differ(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, Tensor) and isinstance(theirs, Tensor):
        return not torch.equal(ours.cpu(), theirs.cpu())
    return type(ours) is not type(theirs) or ours != theirs


@torch.no_grad()
def restore(model: nn.Module, values: Attributes, device: torch.device) -> None:
    """Tensors are overwritten where they can be, since a graph holds on to them."""
    modules = dict(model.named_modules())
    for (name, attribute), value in values.items():
        if name not in modules or not differ(present := getattr(modules[name], attribute, None), value):
            continue
        if isinstance(value, Tensor) and isinstance(present, Tensor) and present.shape == value.shape:
            present.copy_(value)
        else:
            place = present.device if isinstance(present, Tensor) else device  # A model may keep one on the host.
            setattr(modules[name], attribute, value.to(place, copy=True) if isinstance(value, Tensor) else value)


def _all(model: nn.Module) -> Iterator[tuple[tuple[str, str], Any]]:
    for name, module in model.named_modules():
        yield from (
            ((name, key), value) for key, value in (vars(module) | module._buffers).items() if key != "training"
        )
