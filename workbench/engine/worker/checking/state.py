"""What a model carries from step to step beside its parameters: buffers, and attributes such as counters."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

State = dict[tuple[str, str], Any]
"""Values by the module's name and the attribute's."""


def numbers(model: nn.Module) -> State:
    return {key: value for key, value in _attributes(model) if type(value) in (int, float, bool)}


def capture(model: nn.Module) -> State:
    tensors = {
        key: None if value is None else value.to("cpu", copy=True)
        for key, value in _attributes(model)
        if value is None or (isinstance(value, Tensor) and not value.requires_grad)
    }
    return numbers(model) | tensors


@torch.no_grad()
def restore(model: nn.Module, state: State, device: torch.device) -> None:
    """Tensors are overwritten where they can be, since a graph holds on to them."""
    modules = dict(model.named_modules())
    for (name, attribute), value in state.items():
        present = getattr(modules[name], attribute, None)
        if not isinstance(value, Tensor):
            if present is not value:
                setattr(modules[name], attribute, value)
        elif not isinstance(present, Tensor):
            dtype = torch.get_default_dtype() if value.dtype is torch.float32 else None
            setattr(modules[name], attribute, value.to(device, dtype, copy=True))
        elif present.shape != value.shape or present.layout != torch.strided:
            setattr(modules[name], attribute, value.to(present, copy=True))
        elif not torch.equal(present, value.to(present)):
            present.copy_(value)


def _attributes(model: nn.Module) -> Iterator[tuple[tuple[str, str], Any]]:
    for name, module in model.named_modules():
        yield from (
            ((name, key), value) for key, value in (vars(module) | module._buffers).items() if key != "training"
        )
