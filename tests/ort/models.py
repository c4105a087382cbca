"""Small models, and a comparison with eager, for the ort backend's tests."""

import copy
from collections import Counter

import onnx
import torch
from torch import nn

from workbench.engine.backends import ort

VOCABULARY, WIDTH = 24, 8


class Transformer(nn.Module):
    """One layer of a masked language model, with its loss as a submodule."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH, padding_idx=0)
        self.attention = nn.Linear(WIDTH, 3 * WIDTH)
        self.first_norm = nn.LayerNorm(WIDTH)
        self.feed_forward = nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH))
        self.second_norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, VOCABULARY)
        self.loss = nn.CrossEntropyLoss()
        for norm in (self.first_norm, self.second_norm):
            nn.init.uniform_(norm.weight, 0.5, 1.5)
            nn.init.normal_(norm.bias)

    def forward(self, ids, labels):
        hidden = self.embedding(ids)
        query, key, value = self.attention(hidden).split(WIDTH, dim=-1)
        hidden = self.first_norm(hidden + (query @ key.transpose(1, 2)).softmax(-1) @ value)
        hidden = self.second_norm(hidden + self.feed_forward(hidden))
        return self.loss(self.head(hidden).view(-1, VOCABULARY), labels.view(-1))


def tokens(rows=2, length=8):
    """A batch in which a quarter of the labels count, if the length divides by four."""
    ids = torch.randint(1, VOCABULARY, (rows, length))
    ids[0, -2:] = 0
    labels = torch.full_like(ids, -100)
    labels[:, ::4] = ids[:, ::4]
    return ids, labels


class Formula(nn.Module):
    """A linear layer and a row of weights, combined by a function."""

    def __init__(self, function):
        super().__init__()
        self.linear = nn.Linear(WIDTH, WIDTH)
        self.row = nn.Parameter(torch.rand(1, WIDTH) + 0.5)
        self.function = function

    def forward(self, x):
        return self.function(self.linear(x), self.row).square().mean()


def rows(count=4):
    return (torch.randn(count, WIDTH),)


def loss_of(module, batch):
    return module(**batch).loss if isinstance(batch, dict) else module(*batch)


def assert_trains_like_eager(module, batches, wrap=None, graph_dir=None, **switches):
    """Train two copies side by side, comparing losses and gradients on every batch. Returns the wrapped one."""
    eager = copy.deepcopy(module).train()
    wrapped = wrap(module) if wrap else ort.wrap(module, switches, graph_dir=graph_dir)
    wrapped.train()
    history = []
    for batch in batches:
        losses = [loss_of(model, batch) for model in (wrapped, eager)]
        history.append([loss.detach() for loss in losses])
        torch.testing.assert_close(*losses, rtol=1e-4, atol=1e-5)
        for loss in losses:
            loss.backward()
        for (name, ours), theirs in zip(module.named_parameters(), eager.parameters(), strict=True):
            if theirs.grad is not None:
                torch.testing.assert_close(ours.grad, theirs.grad, rtol=1e-3, atol=2e-5, msg=f"{name}: {{}}".format)
                with torch.no_grad():
                    theirs -= 0.1 * theirs.grad
                    ours.copy_(theirs)
            ours.grad = theirs.grad = None
    for losses in history:  # Later steps must leave a result as it was.
        torch.testing.assert_close(*losses, rtol=1e-4, atol=1e-5)
    return wrapped


def operators(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node)


def executed(wrapped):
    return operators(ort.graph_files(wrapped)["execution"])
