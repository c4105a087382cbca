"""Trains a small model under `recipe=safe` and in eager mode, side by side."""

import copy

import numpy as np
import torch
from torch import nn

from tests.ort.against_eager import randn, wrap

WIDTH = 4


class Net(nn.Module):
    """`forward(net, x)`, with the linear layers `a` and `b` and any other attributes."""

    def __init__(self, forward, **attributes):
        super().__init__()
        self.function, self.a, self.b = forward, nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        for name, value in attributes.items():
            self.register_buffer(name, value) if type(value) is torch.Tensor else setattr(self, name, value)

    def forward(self, x):
        return self.function(self, x)


def rows(*sizes):
    """Batches whose means are positive and negative in turn."""
    return [randn(size, WIDTH, seed=index) + 2 * (-1) ** index for index, size in enumerate(sizes)]


def outcome(module, x, seed=0):
    torch.manual_seed(seed)
    np.random.seed(seed)
    module.zero_grad()
    x = x.clone()
    output = module(x)
    output.square().mean().backward()
    gradients = {name: torch.zeros_like(p) if p.grad is None else p.grad for name, p in module.named_parameters()}
    return {"output": output.detach(), "input": x, "gradients": gradients, "state": module.state_dict()}


def assert_like_eager(net, batches=None, between=lambda module, step: None, **switches):
    """Return the wrapped copy. `between` does to each side what a training loop might before a step."""
    wrapped = wrap(copy.deepcopy(net), **{"recipe": "safe"} | switches)
    for step, x in enumerate(rows(3, 5, 4) if batches is None else batches):
        between(wrapped, step)
        between(net, step)
        torch.testing.assert_close(outcome(wrapped, x, step), outcome(net, x, step), rtol=1e-4, atol=1e-5)
    return wrapped
