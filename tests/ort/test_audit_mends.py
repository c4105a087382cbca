"""Each mend gives eager's gradients and reports itself; a close relative that ORT gets right reports nothing."""

import pytest
import torch
import torch.nn.functional as F

from tests.ort.against_eager import Formula, assert_same_training, mend_names, randn, wrap
from tests.ort.against_eager import quick_exports as quick_exports

BATCHES = [(randn(3, 4, 6),), (randn(2, 4, 6, seed=2),), (randn(1, 4, 6, seed=3),)]
ROW = randn(1, 6)
REPEATED = torch.tensor([0, 0])


def first(h):
    return torch.zeros_like(h, dtype=torch.long)


def statistics():
    return torch.zeros(4), torch.ones(4)


def scores(h, w):
    total = 0
    total += h / 2
    total += h * w / h.shape[-1] ** 0.5
    return total + h.tanh()


def centred(h):
    return h - h.mean((0, 1, 2), keepdim=True)


def assigned(h):
    result = h.clone()
    result[:, 2:] *= 2
    return result


def kernel(w, size):
    return w[:size] * torch.arange(8.0).view(2, 4, 1)


# Of h, with shape (batch, 4, 6), and a weight w of shape (6,).
NEEDS_MEND = [
    ("broadcast_where", lambda h, w: torch.where(h > 0, h, w) * w),
    ("broadcast_pow", lambda h, w: (w.abs() + 1) ** torch.ones(2, 6) * h.sum()),
    ("scaled_sum", scores),
    ("scalar_gradient", lambda h, w: (centred(h * w).square().sum((0, 1, 2)) / 9).sqrt() * w),
    ("scalar_gradient", lambda h, w: centred(h * w).square().mean((0, 1, 2)).pow(1.5) * w),
    ("scalar_gradient", lambda h, w: torch.masked.std(h * w, correction=0) * w),
    ("partly_used_split", lambda h, w: h.unbind(1)[2] * w),
    ("partly_used_split", lambda h, w: h.chunk(3, -1)[1] + w[0]),
    ("partly_used_split", lambda h, w: h.split(3, -1)[1] * (h.split(3, -1)[0] > 0) + w[0]),
    ("repeated_weight", lambda h, w: h / (w * w + 1)),
    ("repeated_weight", lambda h, w: torch.cat([w, h[0, 0], w])),
    ("unreached_weight", lambda h, w: h * (w > 0)),
    ("plain_layer_norm", lambda h, w: F.layer_norm(h, (6,), w)),
    ("plain_layer_norm", lambda h, w: F.layer_norm(h, (4, 6)) * w),
    ("shared_operand", lambda h, w: F.layer_norm(ROW, (6,), w, w.exp()) * F.layer_norm(ROW, (6,), w.sin(), -w) * h),
    ("same_padding", lambda h, w: F.conv1d(h, kernel(w, 3), padding="same", dilation=2)),
    ("same_padding", lambda h, w: F.conv1d(h, kernel(w, 2), padding="same")),
    ("reduction_without_keepdim", lambda h, w: (h * w).logsumexp((0, -1))),
    ("reduction_without_keepdim", lambda h, w: (h * w).norm()),
    ("vector_product", lambda h, w: h @ w),
    ("vector_product", lambda h, w: w[:4] @ h),
    ("negative_permutation", lambda h, w: (h * w).permute(-1, 0, 1)),
    ("masked_rows", lambda h, w: F.scaled_dot_product_attention(h, h * w, h, h[..., :4] > 0.3)),
    ("infinite_constant", lambda h, w: F.scaled_dot_product_attention(h, h * w, h, torch.ones(4, 4).tril().bool())),
    ("scatter_reduction", lambda h, w: h.scatter_add(2, first(h), h * w)),
    ("scatter_reduction", lambda h, w: h.scatter_reduce(2, first(h), h * w, "amax")),
    ("indexed_update", lambda h, w: h.index_add(1, REPEATED, h[:, :2] * w)),
    ("accumulating_put", lambda h, w: (h[0] * 2).index_put((REPEATED,), h[0, 2:] * w, accumulate=True)),
    ("average_pool", lambda h, w: F.avg_pool1d(assigned(h * w), 2)),
    ("trained_exponent", lambda h, w: 2**h + h * w),
    ("trained_bound", lambda h, w: h.clamp(w[0] - 2, w[1].abs()) * w),
    ("negative_slope", lambda h, w: F.leaky_relu(h * w, -0.2)),
    ("saturated_sigmoid", lambda h, w: F.binary_cross_entropy_with_logits(h * w * 60, (h < 0).float())),
    ("cross_entropy_form", lambda h, w: F.cross_entropy(h, (h * w).softmax(1))),
    ("cross_entropy_form", lambda h, w: F.cross_entropy(h[0, 0] * w, torch.tensor(2))),
    ("frozen_batch_norm", lambda h, w: F.batch_norm(h, *statistics(), w[:4], w[2:], training=False)),
    ("fractional_upsampling", lambda h, w: F.interpolate(h * w, scale_factor=1.6)),
    ("average_pool", lambda h, w: F.avg_pool1d(h * w, 3, 2, 1)),
    ("embedding_bag", lambda h, w: F.embedding_bag(first(h)[0], h[0] * w)),
    ("flip", lambda h, w: (h * w).flip(-1)),
    ("uneven_split", lambda h, w: (h * w).split(4, -1)),
    ("idle_squeeze", lambda h, w: (h * w).squeeze(1)),
    ("full_dropout", lambda h, w: F.dropout(h, 1.0) + h * w),
]
NEEDS_NONE = {
    "splits": lambda h, w: (*(h * w).split(2, -1), *h.unbind(1)),
    "weight twice, and elsewhere": lambda h, w: h * (w * w) + w,
    "quotients of tensors": lambda h, w: h / (w.abs() + 1) + h / 2 + h,
    "reductions with keepdim": lambda h, w: h.norm(dim=1, keepdim=True) + (h * w).logsumexp(-1, keepdim=True),
    "vector times matrix": lambda h, w: F.linear(w, h[0]),
    "attention": lambda h, w: F.scaled_dot_product_attention(h, h * w, h, h[..., :4] >= h[..., :1]),
    "others": lambda h, w: F.interpolate(F.leaky_relu(h.flip(1) ** 2).clamp(w - 1, w + 1), scale_factor=2),
    "no gradient": lambda h, w: h * w * F.avg_pool1d(torch.ones(1, 1, 12), 2).flip(-1),
}


def model(formula):
    return Formula(lambda v, w, x: formula(x * v, w), (4, 6), (6,))


@pytest.mark.parametrize(("mend", "formula"), NEEDS_MEND, ids=[name for name, _ in NEEDS_MEND])
def test_mend(mend, formula):
    assert mend_names(assert_same_training(model(formula), BATCHES)) == {mend}


@pytest.mark.parametrize("name", NEEDS_NONE)
def test_no_mend_is_reported_without_need(name):
    assert not mend_names(assert_same_training(model(NEEDS_NONE[name]), BATCHES))


def test_an_input_dimension_of_size_one_that_broadcasts():
    module = Formula(lambda v, w, row, x: (row * w).tanh() * (x * v), (4,), (4,))
    batches = [(randn(1, 4), randn(3, 4)), (randn(5, 4), randn(5, 4)), (randn(1, 4), randn(2, 4))]
    assert mend_names(assert_same_training(module, batches)) == {"hidden_broadcast"}
    assert not mend_names(assert_same_training(module, [(randn(1, 4), randn(1, 4)), batches[1]]))


def test_an_unreached_weight_keeps_no_gradient():
    wrapped = assert_same_training(model(lambda h, w: h * (w > 0)), BATCHES[:1])
    assert [weight.grad is None for weight in wrapped.parameters()] == [False, True]


def test_a_later_batch_may_hide_a_row():
    module = Formula(lambda w, x, mask: F.scaled_dot_product_attention(x, x * w, x, mask), (6,))
    assert_same_training(module, [(*BATCHES[0], torch.ones(4, 4).tril(diagonal).bool()) for diagonal in (0, -1)])


def test_layer_norm_without_bias_in_evaluation():
    module = model(lambda h, w: F.layer_norm(h, (6,), w)).eval()
    torch.testing.assert_close(wrap(module)(*BATCHES[0]), module(*BATCHES[0]))
