"""Ordinary model code that stock ORTModule crashes on or gets wrong."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.ort.against_eager import Formula, assert_same_training, mend_names, randn
from tests.ort.against_eager import quick_exports as quick_exports
from tests.ort.models import Transformer, assert_trains_like_eager, tokens

BATCHES = [(randn(3, 4, 6),), (randn(2, 4, 6, seed=2),)]
PICKS = torch.tensor([0, 2])


def put(indices, values):
    def formula(h, w):
        result = h.clone()
        result[indices(h)] = values(h, w)
        return result * w

    return formula


def some_zero_rows(h):
    return h * (h[..., :1] > 0)


def loss_of_no_rows_later(h, w):
    rows = h[h[..., 0] > 250 - 100 * h.shape[0]]
    return F.cross_entropy(rows * w, (rows[:, 0] > 0).long(), reduction="sum") + h.sum()


def joined_to_zeros(h, w):
    zeros = torch.zeros(1, h.shape[1], 6)
    return torch.cat([h, zeros]) * torch.cat([h * w, zeros])


# Of h, with shape (batch, 4, 6), and a weight w of shape (6,).
CASES = [
    ("grouped_convolution", lambda h, w: F.conv1d(h, w.repeat(4, 2, 1), padding=3, groups=2) * h.exp().sum()),
    ("grouped_convolution", lambda h, w: F.conv3d(h.view(-1, 4, 1, 2, 3), w[:4].view(4, 1, 1, 1, 1), groups=4)),
    ("max_pool", lambda h, w: F.max_pool1d(h * w, 2)),
    ("max_pool", lambda h, w: F.max_pool2d((h * w)[:, None], 2, return_indices=True)),
    ("unbatched_pool", lambda h, w: F.adaptive_avg_pool3d((h * w)[:, None], 1)),
    ("moved_selection", lambda h, w: F.linear(h, w[:, None] * w, w)[..., -1]),
    ("moved_selection", lambda h, w: F.gelu(h + w)[..., :2]),
    ("computed_size", lambda h, w: F.interpolate((h * w)[:, None, ::2], size=h.shape[:2])),
    ("distance", lambda h, w: F.pairwise_distance(h * w, h.sin(), p=1)),
    ("distance", lambda h, w: torch.cdist(h * w, h * w)),
    ("norm_at_zero", lambda h, w: some_zero_rows(h * w).std(-1)),
    ("norm_at_zero", lambda h, w: some_zero_rows(h * w).norm(p=3, dim=-1)),
    ("frozen_length", lambda h, w: h * w * torch.arange(len(h)).view(-1, 1, 1) / len(h[h > 0])),
    ("cross_entropy_form", lambda h, w: F.cross_entropy(h * w, (h[:, 0] > 0).long(), label_smoothing=0.1)),
    ("truncating_division", lambda h, w: torch.div(h, w, rounding_mode="trunc")),
    ("trained_target", lambda h, w: F.kl_div(h, (h * w).exp(), reduction="sum")),
    ("softplus", lambda h, w: F.softplus(h * w)),
    ("broadcast_put", put(lambda h: (slice(None), 1), lambda h, w: w)),
    ("broadcast_put", lambda h, w: (h[0] * 2).index_put((PICKS,), w)),
    ("masked_put", put(lambda h: h[..., 0] > 0, lambda h, w: 0.0)),
    ("ellipsis_put", put(lambda h: (..., PICKS), lambda h, w: h[..., :2] * 2)),
    ("put_on_slice", lambda h, w: h[0].index_put((PICKS,), h[0, :2] * w) * h),
    ("uneven_split", lambda h, w: (h * w).chunk(4, -1)),
    ("repeated_cast", lambda h, w: (h * w).float().square()),
    ("shared_operand", joined_to_zeros),
    ("circular_padding", lambda h, w: F.pad(h * w, (2, 0), mode="circular")),
    ("broadcast_mask", lambda h, w: w.masked_select(h > 0) * h.sum()),
    ("fractional_correction", lambda h, w: (h * w).var(-1, correction=1.5)),
    ("native_normalisation", lambda h, w: torch.native_layer_norm(h, (6,), w, -w, 1e-5)[0]),
    ("single_feature_norm", lambda h, w: F.layer_norm(h[..., None], (1,), w[:1], w[1:2])),
    ("scalar_dimension", lambda h, w: (h * w).sum().softmax(0) * h),
    ("result_shape", lambda h, w: (h * w).exp().sum().log10()),
    ("empty_tensor", lambda h, w: F.layer_norm(h[:, :0], (6,), w, -w).sum() + h),
    ("empty_selection", loss_of_no_rows_later),
]


@pytest.mark.parametrize(("mend", "formula"), CASES, ids=[name for name, _ in CASES])
def test_mend(mend, formula):
    module = Formula(lambda v, w, x: formula(x * v, w), (4, 6), (6,))
    assert mend_names(assert_same_training(module, BATCHES, tolerance=1e-3)) == {mend}


class Recurrent(nn.Module):
    def __init__(self, layer, packed):
        super().__init__()
        self.layer, self.packed = layer, packed

    def forward(self, x):
        if not self.packed:
            return self.layer(x)[0]
        lengths = (x[..., 0] > -0.5).sum(0).clamp(min=1)
        result = self.layer(nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))[0]
        return nn.utils.rnn.pad_packed_sequence(result)[0]


@pytest.mark.parametrize(
    ("kind", "settings", "packed"),
    [
        (nn.LSTM, {"bidirectional": True}, False),
        (nn.LSTM, {"proj_size": 2}, False),
        (nn.RNN, {}, False),
        (nn.GRU, {}, True),
    ],
)
def test_recurrent_layers(kind, settings, packed):
    wrapped = assert_same_training(Recurrent(kind(6, 3, **settings), packed), [*BATCHES, (randn(5, 2, 6),)])
    assert "recurrent_form" in mend_names(wrapped)


def test_a_dimension_that_is_one_only_in_a_later_batch():
    module = Formula(lambda v, w, row, x: (row * w).tanh() * (x * v), (4,), (4,))
    batches = [(randn(rows, 4), randn(others, 4)) for rows, others in ((3, 3), (1, 1), (1, 5), (2, 2))]
    assert mend_names(assert_same_training(module, batches)) == {"hidden_broadcast"}
    assert not mend_names(assert_same_training(module, batches[:2]))


@pytest.mark.parametrize(
    "pool", [lambda h: F.adaptive_avg_pool2d(h, 1), lambda h: F.max_pool2d(h, 4), lambda h: h[:, :, 1:2]]
)
def test_squeeze_and_excitation(pool):
    module = Formula(lambda v, w, x: (pool(x * v) * w).sigmoid() * (x * v), (2, 1, 1), (2, 1, 1))
    batches = [(randn(3, 2, 4, 4),), (randn(2, 2, 5, 4),)]
    assert mend_names(assert_same_training(module, batches)) == {"hidden_broadcast"}


def test_a_batch_without_labels_under_label_sparsity():
    module, (ids, labels) = Transformer(), tokens()
    module.loss.reduction = "sum"
    assert_trains_like_eager(module, [(ids, labels), (ids, torch.full_like(labels, -100))])


def test_a_batch_without_rows():
    module = Formula(lambda w, x: F.cross_entropy(x * w, (x[:, 0] > 0).long(), reduction="sum"), (6,))
    assert_same_training(module, [(randn(rows, 6),) for rows in (3, 0, 2)])


def test_the_loss_of_a_weight_itself():
    wrapped = assert_same_training(Formula(F.cross_entropy, (2, 6)), [(PICKS,)])
    assert mend_names(wrapped) == {"loss_of_input"}


def test_an_expand_to_sizes_that_are_inputs_is_inferred():
    module = Formula(lambda w, x, rows: (x * w).sum(0, keepdim=True).expand(rows, -1).sin(), (4,))
    batches = [(randn(3, 4), torch.tensor(rows)) for rows in (2, 5)]
    assert "computed_size" in mend_names(assert_same_training(module, batches))
