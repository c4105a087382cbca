"""The self-test's models. Each returns its loss."""

from typing import Any

import torch
from torch import Tensor, nn

CLASSES, WIDTH = 32, 16


class Text(nn.Module):
    """Goes through an ATen callback (the embedding), label sparsity and, on CUDA, padding elimination."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(CLASSES, WIDTH, padding_idx=0)
        self.body = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH), nn.GELU(), nn.Linear(WIDTH, CLASSES))
        self.loss = nn.CrossEntropyLoss()

    def forward(self, ids: Tensor, labels: Tensor) -> Tensor:
        return self.loss(self.body(self.embedding(ids)).view(-1, CLASSES), labels.view(-1))


class Layers(nn.Sequential):
    """Any layers, with the mean square of their result as the loss."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x).square().mean(dtype=torch.float32)


class Attention(nn.Module):
    """Four heads of queries on two of keys: once causal, and once under a mask."""

    def __init__(self) -> None:
        super().__init__()
        self.heads = nn.Linear(WIDTH, 8 * WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.heads(x).view(x.size(0), x.size(1), 8, WIDTH).transpose(1, 2).split([4, 2, 2], 1)
        attend = nn.functional.scaled_dot_product_attention
        causal = attend(query, key, value, is_causal=True, enable_gqa=True)
        return attend(causal, query, query, attn_mask=x[:, None, None, :, 0] > -1)


class _Reversal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return -gradient


class Reversal(nn.Module):
    """A custom Function whose backward cannot be derived from its forward."""

    def forward(self, x: Tensor) -> Tensor:
        return _Reversal.apply(x)
