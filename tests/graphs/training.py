"""Trains a small model under the real ORTModule."""

from types import SimpleNamespace

import torch
from torch import nn

from workbench.engine.backends import ort
from workbench.results import graphs

LAYERS, ROWS, WIDTH, STEPS = 3, 8, 16, 3


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))
        self.drop = nn.Dropout(0.1)

    def forward(self, x):
        return self.drop(x + self.drop(self.mlp(x)))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(50, WIDTH)
        self.layers = nn.ModuleList(Block() for _ in range(LAYERS))

    def forward(self, ids):
        x = self.embed(ids)
        for layer in self.layers:
            x = layer(x)
        return x.square().mean()


def train(folder, module=None, loss=lambda call: call(torch.arange(ROWS)), **switches):
    module = Net() if module is None else module
    wrapped = ort.wrap(module, switches, graph_dir=folder, profile_prefix=folder / "profile")
    for _ in range(STEPS):
        loss(wrapped).backward()
    files = ort.graph_files(wrapped)
    return SimpleNamespace(
        module=module,
        files=files,
        graphs={stage: graphs.load(file) for stage, file in files.items()},
        profile=ort.end_profiling(wrapped),
        plans=graphs.recompute_plans(ort.report(wrapped).recompute_log),
    )
