"""PyTorch's own autograd and kernels, one operator at a time."""

from torch import nn

from workbench.engine.backends.base import Backend


class Eager(Backend):
    def load(self) -> nn.Module:
        return self.module
