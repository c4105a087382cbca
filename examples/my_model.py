"""A model of your own, in both forms that the workbench takes. It needs no import of the workbench.

ort-workbench compare examples/my_model.py:tagger
ort-workbench compare examples/my_model.py:regressor
"""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

WORDS, TAGS, WIDTH = 5000, 2000, 128


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(WORDS, WIDTH)
        self.body = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.LayerNorm(WIDTH))
        self.head = nn.Linear(WIDTH, TAGS)
        self.loss = nn.CrossEntropyLoss()  # As a submodule, so that ORT can skip the tokens that have no label.

    def forward(self, input_ids, labels):
        logits = self.head(self.body(self.embed(input_ids)))
        return self.loss(logits.view(-1, TAGS), labels.view(-1))


def tagger():
    """(module, batches): the module returns its loss."""

    def batches():
        while True:
            ids = torch.randint(WORDS, (16, 64))
            yield {"input_ids": ids, "labels": torch.where(torch.rand(ids.shape) < 0.2, ids % TAGS, -100)}

    return Tagger(), batches()


def regressor():
    """(module, batches, loss_fn): a batch is (input, target)."""
    inputs = torch.randn(2048, WIDTH)
    data = TensorDataset(inputs, inputs[:, :8].sum(dim=1, keepdim=True))
    module = nn.Sequential(nn.Linear(WIDTH, 512), nn.ReLU(), nn.Linear(512, 1))
    return module, DataLoader(data, batch_size=128, shuffle=True), nn.MSELoss()
