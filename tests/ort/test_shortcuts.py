"""The shortcuts of `recipe=fast` give eager's loss and gradients on every batch, and skip what they should."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.ort.against_eager import Formula, assert_same_training, executed, randn, step, wrap
from tests.ort.against_eager import quick_exports as quick_exports
from workbench import InputError
from workbench.engine.backends import ort

WIDTH, WORDS, LEAST = 8, 520, torch.finfo(torch.float32).min


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x, **options):
        batch, length, _ = x.shape
        q, k, v = self.qkv(self.norm(x)).view(batch, length, 3, 2, WIDTH // 2).permute(2, 0, 3, 1, 4).unbind(0)
        mixed = F.scaled_dot_product_attention(q, k, v, **options)
        return x + F.gelu(self.out(mixed.transpose(1, 2).reshape(batch, length, WIDTH)))


class Model(nn.Module):
    """`options(model, mask)` are those of its attention, and `ending(model, hidden, mask, labels)` gives its result."""

    def __init__(self, options, ending):
        super().__init__()
        torch.manual_seed(0)
        self.options, self.ending = options, ending
        self.words, self.places = nn.Embedding(WORDS, WIDTH), nn.Embedding(16, WIDTH)
        self.blocks, self.head = nn.ModuleList([Block(), Block()]), nn.Linear(WIDTH, WORDS)
        self.bias = nn.Parameter(randn(2, 16, 16))

    def forward(self, ids, mask, labels):
        x, options = self.words(ids) + self.places(torch.arange(ids.shape[1])), self.options(self, mask)
        for block in self.blocks:
            x = block(x, **options)
        return self.ending(self, x, mask, labels)


def padded(model, mask):
    return {"attn_mask": mask[:, None, None, :].bool()}


def causal_and_padded(model, mask):
    order = torch.arange(mask.shape[1])
    return {"attn_mask": mask[:, None, None, :].bool() & (order[:, None] >= order)}


def windowed(model, mask):
    order = torch.arange(mask.shape[1])
    return {"attn_mask": (order[:, None] - order).abs() <= 1}


def trained_bias(model, mask):
    """A float mask lowers a row that it would hide as a whole, which then sees every key."""
    length = mask.shape[1]
    return {
        "attn_mask": torch.where(causal_and_padded(model, mask)["attn_mask"], model.bias[:, :length, :length], LEAST)
    }


def each_token(model, x, mask, labels, **options):
    return F.cross_entropy(model.head(x).view(-1, WORDS), labels.view(-1), **options)


def next_token(model, x, mask, labels):
    logits = model.head(x).float()[..., :-1, :].contiguous()
    return F.cross_entropy(logits.view(-1, WORDS), labels[..., 1:].reshape(-1), reduction="sum")


def labels_edited_in_place(model, x, mask, labels):
    before = labels.clone()
    x = x + (before > 7)[..., None]
    before.masked_fill_(mask == 0, -100)
    return each_token(model, x, mask, before)


def classes_second(model, x, mask, labels):
    return F.cross_entropy(torch.tanh(model.head(x)).transpose(1, 2), labels, label_smoothing=0.1)


def mean_of_tokens(model, x, mask, labels):
    return model.head((x * mask[..., None].float()).sum(1) / mask.sum(1, keepdim=True))


def last_token(model, x, mask, labels):
    return model.head(x)[torch.arange(x.shape[0]), (mask * torch.arange(mask.shape[1])).argmax(1)]


def batch(*rows):
    """In a row, `.` is padding, `x` a token, `L` a token with a label, and `_` padding with a label."""
    ids = torch.randint(WORDS, (len(rows), len(rows[0])), generator=torch.Generator().manual_seed(len(rows[0])))
    mask, counts = (torch.tensor([[sign in signs for sign in row] for row in rows]) for signs in ("xL", "L_"))
    return ids, mask.long(), torch.where(counts, (ids + 1) % WORDS, -100)


BATCHES = [
    batch("xxLL...", "xLxxxL.", "xL....."),
    batch("LLLLL", "LLLLL"),
    batch("..._xL", "xx.xLx", "xxxxxx", "x....."),
    batch("xxxxx", "xLx.."),
]
FUSED, CHUNKED = "workbench::attention", "workbench::output_loss"
SKIPPING = {
    "masked words": (padded, each_token, {}, {FUSED, CHUNKED}),
    "shifted logits": (causal_and_padded, next_token, {}, {FUSED, CHUNKED}),
    "attention in ORT": (causal_and_padded, next_token, {"fused_attention": False, "chunked_loss": False}, set()),
    "loss alone": (padded, each_token, {"fused_attention": False, "skip_unused_tokens": False}, {CHUNKED}),
    "edited labels": (padded, labels_edited_in_place, {}, {FUSED, CHUNKED}),
    "no mask": (lambda *_: {"is_causal": True}, classes_second, {}, {FUSED}),
    "window": (windowed, lambda model, x, *_: model.head(x[:, 0]), {}, {FUSED}),
    "trained bias": (trained_bias, each_token, {}, {FUSED, CHUNKED}),
    "mean pooling": (padded, mean_of_tokens, {}, {FUSED}),
    "last token": (causal_and_padded, last_token, {"enable_custom_autograd_function": False}, {FUSED}),
}


def assert_shortcuts_hold(model, batches, folder=None, **switches):
    """A subgraph that failed its own check would train correctly too, without them."""
    wrapped = assert_same_training(model, batches, folder, recipe="fast", **switches)
    report = ort.report(wrapped)
    assert (report.shortcut_faults, report.fallback_reason) == ((), None)
    return wrapped, report


@pytest.mark.parametrize("name", SKIPPING)
def test_skipping_tokens_changes_no_gradient(name, tmp_path):
    options, ending, switches, kernels = SKIPPING[name]
    wrapped, report = assert_shortcuts_hold(Model(options, ending), BATCHES, tmp_path, **switches)
    assert report.skipped_share > 0.1
    assert {FUSED, CHUNKED} & set(executed(wrapped)) == kernels


def test_the_skipped_share_is_that_of_the_tokens_without_a_label():
    model = Model(padded, each_token)
    model.blocks = nn.ModuleList()
    _, report = assert_shortcuts_hold(model, [batch("xL..", "LxL.")])
    assert report.skipped_share == pytest.approx(5 / 8)


def test_a_first_batch_that_is_dense_does_not_stop_the_skipping(monkeypatch):
    from workbench.engine.backends.ort.kernels import aten

    wrapped, report = assert_shortcuts_hold(Model(padded, each_token), BATCHES[1:2])
    rows, kernel = [], aten._KERNELS[CHUNKED.encode()]
    spy = kernel._replace(function=lambda *args: rows.append(len(args[4])) or kernel.function(*args))
    monkeypatch.setitem(aten._KERNELS, CHUNKED.encode(), spy)
    step(wrapped, BATCHES[0])
    assert (report.skipped_share, set(rows)) == (0, {5})


def test_one_sequence_and_a_batch_without_labels():
    model = Model(causal_and_padded, next_token)
    assert_shortcuts_hold(model, [batch("xxLx."), batch("xxxx.."), batch("xxx.", "xx..")])


@pytest.mark.parametrize("capture", ["trace", "guarded"])
def test_frozen_weights_get_no_gradient_until_they_thaw(capture, tmp_path):
    def function(frozen, trained, x):
        return ((x @ frozen).tanh() @ trained).tanh() @ frozen, (x @ frozen).sin()

    module, products = Formula(lambda *args: sum(function(*args)), (4, 4), (4, 4)), {}
    module.weights[0].requires_grad_(False)
    for skip in (False, True):
        wrapped = assert_same_training(module, [(randn(3, 4),)], tmp_path, capture=capture, skip_frozen_weights=skip)
        products[skip] = sum(name.endswith(("Gemm", "MatMul")) for name in executed(wrapped))
    assert products[True] == products[False] - 3
    for side in (module, wrapped.module):
        side.weights[0].requires_grad_(True)
    torch.testing.assert_close(step(wrapped, (randn(3, 4),)), step(module, (randn(3, 4),)))

    module.weights[0].requires_grad_(False)
    module.function = function
    outputs = wrap(module, capture=capture, skip_frozen_weights=True)(randn(3, 4))
    module.zero_grad()
    sum(outputs).sum().backward()
    expected = torch.autograd.grad(sum(module(randn(3, 4))).sum(), module.weights[1])[0]
    torch.testing.assert_close(module.weights[1].grad, expected)


READING_ALL = {
    "a softmax over positions": lambda model, x, mask, labels: each_token(model, x.softmax(1), mask, labels),
    "a mean over padding": lambda model, x, mask, labels: each_token(model, x, mask, labels) + x.mean(1).square().sum(),
    "returned states": lambda model, x, mask, labels: (each_token(model, x, mask, labels), x),
    "a change in place": lambda model, x, mask, labels: each_token(model, x.mul_(x.detach().roll(1, 1)), mask, labels),
}


@pytest.mark.parametrize("name", READING_ALL)
def test_padding_that_enters_the_result_is_kept(name):
    model = Model(padded, READING_ALL[name])
    del model.blocks[1]
    assert_shortcuts_hold(model, [BATCHES[1], BATCHES[0]])


def test_a_shortcut_that_is_wrong_is_dropped_and_reported(monkeypatch):
    from workbench.engine.backends.ort.shortcuts import rows

    monkeypatch.setattr(rows.Labelled, "flags", lambda self, batch: batch.values[self.labels] % 2 == 1)
    model = Model(padded, each_token)
    model.blocks = nn.ModuleList()
    report = ort.report(assert_same_training(model, BATCHES[:2], recipe="fast"))
    assert (report.skipped_share, report.ort_share) == (0, 1)
    assert "differs from PyTorch's" in report.shortcut_faults[0]


def test_a_transformers_model_with_masked_prompts_says_where_its_logits_went():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 1}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=WORDS, num_hidden_layers=2, tie_word_embeddings=True, **sizes))
    model.loss_type = None  # as in GPT-2, which then logs a remark between its logits and its loss
    wrapped = wrap(copy.deepcopy(model), recipe="fast")
    for ids, mask, labels in BATCHES:
        inputs = {"input_ids": ids, "attention_mask": mask, "labels": labels, "use_cache": False}
        found = [step(Loss(side), inputs) for side in (wrapped, model)]
        torch.testing.assert_close(*found, rtol=1e-4, atol=1e-5)
    assert (ort.report(wrapped).skipped_share > 0.5, ort.report(wrapped).graph_count) == (True, 1)
    for use in (lambda logits: logits.argmax(-1), lambda logits: logits[0], lambda logits: F.softmax(logits, -1)):
        with pytest.raises(InputError, match="loss_as_submodule=false"):
            use(wrapped(**inputs).logits)


class Loss(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, **inputs):
        return self.model(**inputs).loss
