"""`torch.compile`, with its default compiler."""

import torch
from torch import nn

from workbench.engine.backends.base import Backend


class Compile(Backend):
    def load(self) -> nn.Module:
        return torch.compile(self.module)  # type: ignore[return-value]
