"""A user's own models."""

import torch


class Scaled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 4)

    def forward(self, x):
        if torch.jit.is_tracing():
            raise RuntimeError("<img src=x onerror=alert(1)> will not be traced")
        return self.linear(x).square().mean()


def untraceable():
    return Scaled(), [torch.randn(2, 4) for _ in range(4)]


class Branching(torch.nn.Module):
    """A trace keeps the first batch's branch."""

    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 4)

    def forward(self, x):
        if x.abs().max() > 10:
            x = x / x.std()
        return self.linear(x).square().mean()


def branching():
    return Branching(), [torch.randn(4, 4) * scale for scale in (1, 20) * 4]
