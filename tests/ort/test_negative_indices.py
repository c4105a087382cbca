import pytest
import torch
from torch import nn

from tests.ort.against_eager import assert_same_training, randn
from tests.ort.against_eager import quick_exports as quick_exports


class Pooling(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x, last):
        h, rows = self.layer(x), torch.arange(x.shape[0])
        picked = h[rows, last].sum(1) + h[last, :, last].sum(1) + h[-1 - rows, last, last]
        return (picked * (rows + 1)).square().mean()


@pytest.mark.parametrize("recipe", ["stock", "safe"])
def test_negative_indices_in_a_later_batch_count_from_the_end_of_their_own_axis(recipe):
    batches = [(randn(3, 5, 4), torch.tensor(last)) for last in ([2, 0, 1], [-1, 1, -3])]
    assert_same_training(Pooling(), batches, recipe=recipe)
