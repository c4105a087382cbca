"""A model that has something to fuse and something to recompute, and needs no transformers."""

import torch
from torch import nn


def build():
    blocks = [layer for _ in range(2) for layer in (nn.Linear(32, 32), nn.GELU(), nn.LayerNorm(32))]
    batches = [(torch.randn(8, 4, 32), torch.randint(2, (8,))) for _ in range(4)]
    return nn.Sequential(*blocks, nn.Flatten(), nn.Linear(128, 2)), batches, nn.CrossEntropyLoss()
