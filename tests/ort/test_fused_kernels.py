"""The attention and output-loss kernels against autograd, in the forms that a subgraph's own check cannot reach."""

import pytest
import torch
import torch.nn.functional as F

from tests.ort.against_eager import randn
from workbench.engine.backends.ort.kernels import attention, output_loss

FLAGS = torch.tensor([[1, 1, 1, 1, 0, 0], [1, 1, 1, 1, 0, 0], [0, 1, 0, 1, 1, 1]], dtype=torch.uint8)


@pytest.mark.parametrize("causal", [False, True])
def test_attention_with_dropout_gives_the_gradients_of_the_mask_that_it_drew(causal):
    # With these values the result is the weights after dropout, from which the mask can be read.
    values = torch.eye(6)[None, :, None].expand(3, 6, 50, 6)
    whole = [tensor.clone().requires_grad_() for tensor in (randn(3, 6, 50, 6), randn(3, 6, 50, 6, seed=2), values)]
    kept, gradient = FLAGS.bool(), randn(int(FLAGS.sum()), 50, 6, seed=3)
    arguments = (False, causal, 0.5, 0.25, *(tensor.detach()[kept] for tensor in whole), FLAGS, FLAGS)
    result, saved = attention.attention(*arguments)

    stays = torch.zeros(3, 6, 50, 6).index_put_((kept,), result) != 0
    visible = kept[:, None, None, :] & (torch.ones(6, 6).tril().bool()[:, None] | (not causal))
    scores = (torch.einsum("bqhd,bkhd->bqhk", *whole[:2]) * 0.5).masked_fill(~visible, -1e9)
    expected = torch.einsum("bqhk,bkhd->bqhd", scores.softmax(-1) * stays / 0.75, whole[2])[kept]
    expected.backward(gradient)
    torch.testing.assert_close(result, expected)
    found = attention.attention_backward(gradient, result, saved, *arguments)
    torch.testing.assert_close(found, tuple(tensor.grad[kept] for tensor in whole))
    assert stays[(visible & kept[:, :, None, None]).expand_as(stays)].float().mean() == pytest.approx(0.75, abs=0.05)
    assert not torch.equal(attention.attention(*arguments)[0], result)


@pytest.mark.parametrize("mean", [True, False])
@pytest.mark.parametrize("counted", [700, 0])
def test_the_loss_is_the_same_in_chunks(mean, counted, monkeypatch):
    monkeypatch.setattr(output_loss, "_LOGITS_AT_ONCE", 1)
    inputs = [tensor.requires_grad_() for tensor in (randn(701, 5) * 20, randn(9, 5, seed=2), randn(9, seed=3))]
    labels = torch.where(torch.arange(701) < counted, torch.arange(701) % 9, 3)
    expected = F.cross_entropy(F.linear(*inputs), labels, ignore_index=3, reduction="mean" if mean else "sum")
    found = output_loss.output_loss([0, 1, 2], 3, mean, labels, *(tensor.detach() for tensor in inputs))
    wanted = (expected, *torch.autograd.grad(expected, inputs))
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-4, equal_nan=True)


def test_a_label_beyond_the_classes_is_refused_as_in_pytorch():
    with pytest.raises(IndexError, match="Target 9 is out of bounds"):
        output_loss.output_loss([], -100, True, torch.tensor([1, 9]), randn(2, 5), randn(9, 5))
