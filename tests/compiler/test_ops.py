"""The compiler's operators against autograd, in the forms that a graph's own check cannot reach."""

import itertools

import pytest
import torch
import torch.nn.functional as F

from tests.ort.against_eager import randn
from workbench.engine.compiler.ops import attention, cpu
from workbench.engine.compiler.ops import linear_cross_entropy as loss_module
from workbench.engine.compiler.ops.attention import CAUSAL, FULL, GENERAL, packed_attention
from workbench.engine.compiler.ops.linear_cross_entropy import linear_cross_entropy

FLAGS = torch.tensor(
    [[1, 1, 1, 1, 0, 0], [1, 1, 1, 1, 0, 0], [0, 0, 0, 0, 0, 0], [0, 1, 0, 1, 1, 1]], dtype=torch.uint8
)
LAST_TWO = FLAGS * (FLAGS.cumsum(1) > 2)
TRIANGLE = torch.ones(6, 6).tril().bool()


def leaves(*tensors):
    return [tensor.clone().requires_grad_() for tensor in tensors]


@pytest.mark.parametrize("causal", [False, True])
def test_attention_with_dropout_gives_the_gradients_of_the_mask_that_it_drew(causal):
    # With these values the result is the weights after dropout, from which the mask can be read.
    whole = leaves(randn(4, 6, 50, 6), randn(4, 6, 50, 6, seed=2), torch.eye(6)[None, :, None].expand(4, 6, 50, 6))
    kept, gradient = FLAGS.bool(), randn(int(FLAGS.sum()), 50, 6, seed=3)
    arguments = None, FLAGS, FLAGS, torch.zeros(CAUSAL if causal else FULL), causal, 0.5, 0.25
    result = packed_attention(*(tensor[kept] for tensor in whole), *arguments)

    stays = torch.zeros(4, 6, 50, 6).index_put_((kept,), result.detach()) != 0
    visible = kept[:, None, None, :] & (TRIANGLE[:, None] | (not causal))
    scores = (torch.einsum("bqhd,bkhd->bqhk", *whole[:2]) * 0.5).masked_fill(~visible, -1e9)
    expected = torch.einsum("bqhk,bkhd->bqhd", scores.softmax(-1) * stays / 0.75, whole[2])[kept]
    torch.testing.assert_close(result, expected)
    torch.testing.assert_close(*(torch.autograd.grad(side, whole, gradient) for side in (result, expected)))
    assert stays[(visible & kept[:, :, None, None]).expand_as(stays)].float().mean() == pytest.approx(0.75, abs=0.05)
    assert not torch.equal(packed_attention(*(tensor[kept] for tensor in whole), *arguments), result)


def reference_varlen(query, key, value, query_starts, key_starts, most_queries, most_keys, *, scale, window_size):
    """What FlashAttention is documented to do: its causal triangle ends in each sequence's last query and key."""
    assert query_starts.dtype == key_starts.dtype == torch.int32
    parts = []
    for own, seen in zip(*(itertools.pairwise(starts.tolist()) for starts in (query_starts, key_starts)), strict=True):
        q, k, v = query[slice(*own)], key[slice(*seen)], value[slice(*seen)]
        assert len(q) <= most_queries and len(k) <= most_keys
        visible = torch.ones(len(q), len(k)).tril(len(k) - len(q) if window_size == (-1, 0) else len(k)).bool()
        scores = (torch.einsum("qhd,khd->hqk", q, k) * scale).masked_fill(~visible, -torch.inf)
        parts.append(torch.einsum("hqk,khd->qhd", scores.softmax(-1), v))
    return torch.cat(parts)


@pytest.mark.parametrize("route", ["cpu", "varlen", "padded"])
@pytest.mark.parametrize("pattern", [FULL, CAUSAL, GENERAL])
@pytest.mark.parametrize("queries", [FLAGS, LAST_TWO])
def test_each_route_of_attention_is_pytorchs_on_the_padded_batch(route, pattern, queries, monkeypatch):
    monkeypatch.setattr(attention, "_loops", lambda query: route == "cpu")
    monkeypatch.setattr(attention, "_varlen", lambda device: reference_varlen if route == "varlen" else None)
    shown = {FULL: torch.ones(6, 6).bool(), CAUSAL: TRIANGLE, GENERAL: (randn(6, 6) > 0) | torch.eye(6).bool()}[pattern]
    mask, whole = FLAGS.bool()[:, None, None] & shown, leaves(*(randn(4, 6, 2, 8, seed=seed) for seed in range(3)))
    expected = F.scaled_dot_product_attention(*(x.transpose(1, 2) for x in whole), mask).transpose(1, 2)[queries.bool()]
    packed = [tensor[flags.bool()] for tensor, flags in zip(whole, (queries, FLAGS, FLAGS), strict=True)]
    result = packed_attention(*packed, mask, queries, FLAGS, torch.zeros(pattern), False, 8**-0.5, 0.0)
    torch.testing.assert_close(result, expected)
    torch.testing.assert_close(*(torch.autograd.grad(side, whole, randn(*side.shape)) for side in (result, expected)))


FORMS = {
    "plain": {},
    "smoothed and weighted": {"smoothing": 0.2, "class_weights": randn(9).clamp(min=0)},
    "capped": {"scale": 0.1, "cap": 5.0},
    "scaled": {"scale": 0.5, "onednn": True},
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("summed", [True, False])
@pytest.mark.parametrize(("counted", "frozen"), [(700, False), (700, True), (0, False)])
def test_the_loss_is_the_same_in_chunks(form, summed, counted, frozen, monkeypatch):
    monkeypatch.setitem(loss_module._LOGITS_AT_ONCE, "cpu", 1)
    inputs, options = leaves(randn(701, 5) * 5, randn(9, 5, seed=2), randn(9, seed=3)), FORMS[form]
    trained = [inputs[0], *(each for each in inputs[1:] if each.requires_grad_(not frozen).requires_grad)]
    labels = torch.where(torch.arange(701) < counted, torch.arange(701) % 9, 3)
    logits = F.linear(*inputs) * options.get("scale", 1)
    logits = options["cap"] * logits.tanh() if "cap" in options else logits
    settings = {
        "ignore_index": 3,
        "reduction": "sum" if summed else "none",
        "label_smoothing": options.get("smoothing", 0),
    }
    expected = F.cross_entropy(logits, labels, options.get("class_weights"), **settings)
    found = linear_cross_entropy(*inputs, labels, ignored=3, summed=summed, **options)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    if counted:
        gradients = (torch.autograd.grad(side, trained, randn(*side.shape)) for side in (found, expected))
        torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-3)
    else:
        assert not any(each.any() for each in torch.autograd.grad(found, trained, torch.full_like(found, torch.inf)))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_loss_in_half_precision_is_close_to_that_in_float32(dtype, monkeypatch):
    monkeypatch.setitem(loss_module._LOGITS_AT_ONCE, "cpu", 1)
    narrow, labels = leaves(randn(900, 16).to(dtype), randn(600, 16, seed=2).to(dtype) / 4), torch.arange(900) % 600
    wide = leaves(*(tensor.detach().float() for tensor in narrow))
    found, expected = (
        linear_cross_entropy(*narrow, None, labels),
        F.cross_entropy(F.linear(*wide), labels, reduction="sum"),
    )
    assert found.dtype == torch.float32 and found.item() == pytest.approx(expected.item(), rel=1e-3)
    for ours, theirs in zip(torch.autograd.grad(found, narrow), torch.autograd.grad(expected, wide), strict=True):
        assert ours.dtype == dtype and (ours - theirs).norm() < 2 * torch.finfo(dtype).eps * theirs.norm()


def test_the_operators_agree_with_their_fake_forms():
    tokens = leaves(*(randn(int(FLAGS.sum()), 2, 8, seed=seed) for seed in range(3)))
    head = leaves(randn(7, 5), randn(9, 5), randn(9))
    calls = {
        attention.FORWARD: (*tokens, None, FLAGS, FLAGS, torch.zeros(CAUSAL), True, 0.5, 0.0, 0, [0, 1, 2]),
        loss_module.FORWARD: (*head, torch.arange(7), None, -100, 0.0, 1.0, 0.0, True, False, [0, 1, 2]),
        torch.ops.workbench.onednn_linear.default: (*head, False),
    }
    for operator, args in calls.items():
        torch.library.opcheck(
            operator, args, test_utils=("test_schema", "test_faketensor", "test_autograd_registration")
        )


def test_dropout_keeps_its_share_of_the_elements_and_follows_the_seed():
    [x] = leaves(torch.ones(1001, 999))
    with torch.random.fork_rng():
        first = cpu.dropout(x, 0.1, 0)
    assert torch.equal(first, cpu.dropout(x, 0.1, 0)) and not torch.equal(first, cpu.dropout(x, 0.1, 0))
    assert first.unique().tolist() == pytest.approx([0, 1 / 0.9]) and first.mean().item() == pytest.approx(1, abs=2e-3)
    torch.testing.assert_close(torch.autograd.grad(first.sum(), x)[0], first)


@pytest.mark.parametrize("view", [lambda w: w, lambda w: w.T.contiguous().T, lambda w: w.repeat(1, 2)[:, ::2]])
@pytest.mark.parametrize("length", [3, 11])
def test_onednn_multiplies_as_pytorch_does(view, length):
    inputs = leaves(randn(4, length, 40), randn(24, 40, seed=2), randn(24, seed=3))
    results = [linear(inputs[0].transpose(0, 1), view(inputs[1]), inputs[2]) for linear in (cpu.linear, F.linear)]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(result.sum(), inputs) for result in results))
