"""Batches that are nothing like the first give eager's answer, or eager's error."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.ort.against_eager import Formula, assert_same_training, executed, mend_names, randn, step
from tests.ort.against_eager import quick_exports as quick_exports

RECIPES = ["stock", "safe", "fast"]
CLASSES = 40
LABELS = torch.tensor([3, -100, 39, 0])


@pytest.mark.parametrize("switches", [{}, {"torch_kernels": "cross_entropy"}, {"recipe": "fast"}])
def test_a_batch_without_labels_has_zero_gradients(switches):
    """As in the Trainer, the sum is divided by the count of labels."""

    def loss(w, x, labels):
        return F.cross_entropy(F.linear(x, w), labels, reduction="sum") / (labels != -100).sum()

    module = Formula(loss, (CLASSES, 8))
    wrapped = assert_same_training(module, [(randn(4, 8), LABELS)], **switches)
    (gradient,) = step(wrapped, (randn(4, 8), torch.full((4,), -100)))["gradients"]
    assert torch.equal(gradient, torch.zeros(CLASSES, 8))


LOSSES = {
    "cross_entropy": F.cross_entropy,
    "nll_loss": lambda logits, labels: F.nll_loss(logits.log_softmax(1), labels),
    "gather": lambda logits, labels: logits.gather(1, labels.masked_fill(labels == -100, 0)[:, None]).sum(),
}


@pytest.mark.parametrize(
    ("name", "recipe"), [*(("cross_entropy", recipe) for recipe in RECIPES), ("nll_loss", "safe"), ("gather", "stock")]
)
def test_a_label_that_is_no_class_is_an_error(name, recipe):
    module = Formula(lambda w, x, labels: LOSSES[name](F.linear(x, w), labels), (CLASSES, 8))
    wrapped = assert_same_training(module, [(randn(4, 8), LABELS)], recipe=recipe)
    with torch.no_grad():
        wrapped(randn(4, 8), LABELS)
    for stray in (-1, CLASSES):
        for mode in (torch.no_grad, torch.enable_grad):
            with mode(), pytest.raises(IndexError, match=f"Target {stray} is out of bounds"):
                wrapped(randn(4, 8), torch.tensor([3, -100, stray, 0]))
    torch.testing.assert_close(step(wrapped, (randn(4, 8), LABELS)), step(module, (randn(4, 8), LABELS)))


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_text_that_is_masked_out_has_finite_gradients(recipe):
    padding = torch.tensor([[False, False, True], [False, False, False]])
    layer = nn.TransformerEncoderLayer(8, 2, 8, 0.0, batch_first=True)
    masks = padding, padding | torch.tensor([[False], [True]])
    assert_same_training(
        layer, [{"src": randn(2, 3, 8), "src_key_padding_mask": mask} for mask in masks], recipe=recipe
    )


@pytest.mark.parametrize("opset", [17, 18])
def test_a_trained_bias_under_an_infinite_mask(opset):
    def attend(w, bias, x, padding):
        return F.scaled_dot_product_attention(x * w, x, x, bias.masked_fill(padding, -torch.inf))

    batch = randn(2, 1, 3, 4), torch.tensor([[False, False, True], [True, True, True]])[:, None, None]
    assert "masked_rows" in mend_names(
        assert_same_training(Formula(attend, (4,), (3, 3)), [batch], onnx_opset_version=opset)
    )


def test_attention_under_a_finite_mask_stays_as_it_is(tmp_path):
    def attend(w, x, padding):
        return F.scaled_dot_product_attention(x * w, x, x, padding * torch.finfo(x.dtype).min)

    batch = randn(2, 1, 3, 4), torch.tensor([[0, 0, 1], [0, 0, 0]])[:, None, None]
    assert "Where" not in executed(assert_same_training(Formula(attend, (4,)), [batch], tmp_path))


@pytest.mark.parametrize("dim", [-1, 1])
def test_the_pieces_of_a_chunk_have_each_batchs_sizes(dim):
    def regrouped(w, x):
        first, second = (x @ w).chunk(2, dim)
        return first.reshape(first.shape[0], -1).softmax(1), second.sum() / second.shape[1]

    wrapped = assert_same_training(Formula(regrouped, (8, 8)), [(randn(3, 4, 8),), (randn(6, 2, 8),)])
    assert ("frozen_chunk" in mend_names(wrapped)) == (dim == -1)
