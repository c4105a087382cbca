"""The passes give eager's loss and gradients on every batch and under every backend, and skip what they should."""

import gc

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.compiler import token_models as made
from tests.compiler.token_models import (
    BATCHES,
    WORDS,
    Model,
    batch,
    causal_and_padded,
    each_token,
    load,
    next_token,
    padded,
    trained_alike,
)
from tests.ort.against_eager import executed, randn, step
from tests.ort.against_eager import quick_exports as quick_exports
from workbench import InputError
from workbench.engine.compiler.flops import FlopCount
from workbench.engine.compiler.passes import token_sets
from workbench.engine.worker.memory import HostMemory

SKIP, FUSED, CHUNKED = "skip_unused_tokens", "fused_attention", "chunked_loss"
CLASS_WEIGHTS = randn(WORDS).abs()


@pytest.fixture
def quick_builds():
    """Inductor's graphs and guards stay the same without vector code, whose headers take most of a build's time."""
    from torch._inductor import config

    with config.patch({"cpp.vec_isa_ok": False, "compile_threads": 1}):
        yield


def with_options(**options):
    return lambda *args: each_token(*args, **options)


def token_weights(model, x, mask, labels):
    """Every label is a class, so only the weights say which tokens count."""
    losses = each_token(model, x, mask, labels.clamp(min=0), reduction="none").view(labels.shape)
    return (losses * ((labels >= 0) * (1 + labels % 3).float())).sum()


def soft_capped(model, x, mask, labels):
    logits = torch.tanh(model.head(x) / 0.7) * 3.0
    return F.cross_entropy(logits.float().view(-1, WORDS), labels.view(-1))


def written_out(model, x, mask, labels):
    logits = model.head(x)[:, :-1]
    picked = logits.gather(-1, labels[:, 1:, None].clamp(min=0)).squeeze(-1) - logits.logsumexp(-1)
    return -picked.masked_fill(labels[:, 1:] < 0, 0).sum()


ALL = {SKIP, FUSED, CHUNKED}
SKIPPING = {
    "masked words": (padded, each_token, {}, ALL),
    "shifted logits": (causal_and_padded, next_token, {}, ALL),
    "tokens alone": (causal_and_padded, next_token, {FUSED: False, CHUNKED: False}, {SKIP}),
    "loss alone": (padded, each_token, {FUSED: False, SKIP: False}, {CHUNKED}),
    "edited labels": (padded, made.labels_edited_in_place, {}, ALL),
    "no mask": (lambda *_: {"is_causal": True}, made.classes_second, {}, {SKIP, FUSED}),
    "window": (made.windowed, lambda model, x, *_: model.head(x[:, 0]), {}, {SKIP, FUSED}),
    "trained bias": (made.trained_bias, each_token, {}, ALL),
    "mean pooling": (padded, made.mean_of_tokens, {}, {SKIP, FUSED}),
    "last token": (causal_and_padded, made.last_token, {}, {SKIP, FUSED}),
    "smoothing and class weights": (padded, with_options(label_smoothing=0.1, weight=CLASS_WEIGHTS), {}, ALL),
    "a loss for each token": (padded, with_options(reduction="none"), {}, ALL),
    "token weights": (padded, token_weights, {}, ALL),
    "log-probabilities": (causal_and_padded, written_out, {}, {SKIP, FUSED}),
    "soft cap": (padded, soft_capped, {}, ALL),
}


UNDER_ORT = ("shifted logits", "tokens alone", "trained bias", "last token", "token weights", "log-probabilities")


@pytest.mark.parametrize(
    ("backend", "name"), [*(("eager", name) for name in SKIPPING), *(("ort", name) for name in UNDER_ORT)]
)
def test_skipping_tokens_changes_no_gradient(backend, name, tmp_path):
    options, ending, switches, rewrites = SKIPPING[name]
    if (backend, name) == ("ort", "last token"):
        switches = {"enable_custom_autograd_function": False}
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    loaded, report = trained_alike(backend, Model(options, ending), BATCHES, tmp_path, **switches)
    assert report.skipped_share > 0.1 and set(report.rewrites) & ALL == rewrites
    # Neither the sizes nor the number of kept tokens made Dynamo start again.
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] - graphs == 1
    if backend == "ort":
        kernels = {"workbench::attention": FUSED, "workbench::output_loss": CHUNKED}
        assert {kernels[name] for name in executed(loaded.model) if name in kernels} == rewrites - {SKIP}
        assert (report.graph_count, report.fallback_reason) == (1, None)


def head_only():
    model = Model(padded, each_token)
    model.blocks = nn.ModuleList()
    return model


@pytest.mark.parametrize("backend", ["eager", "ort"])
def test_the_skipped_share_is_that_of_the_tokens_without_a_label(backend):
    _, report = trained_alike(backend, head_only(), [batch("xL..", "LxL.")])
    assert report.skipped_share == pytest.approx(5 / 8)


def forward_flops(module, inputs):
    FlopCount.ignore_compile_internals = classmethod(lambda cls: True)
    try:
        with FlopCount() as count:
            module(*inputs)
    finally:
        del FlopCount.ignore_compile_internals
    return count.total


def test_a_first_batch_that_is_dense_does_not_stop_the_skipping():
    loaded, report = trained_alike("eager", head_only(), BATCHES[1:2])
    assert (report.skipped_share, forward_flops(loaded.model, BATCHES[0])) == (0, 5 * 2 * made.WIDTH * WORDS)


@pytest.mark.parametrize("backend", ["eager", "ort"])
def test_one_sequence_and_a_batch_without_labels(backend):
    batches = [batch("xxLx."), batch("xxxx.."), batch("xxx.", "xx.."), batch("xL", "..")]
    model = Model(causal_and_padded, next_token)
    del model.blocks[1]
    trained_alike(backend, model, batches)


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
    trained_alike("eager", model, [BATCHES[1], BATCHES[0]])


@pytest.mark.parametrize("backend", ["eager", "ort"])
def test_a_pass_that_is_wrong_is_undone_and_reported(backend, monkeypatch):
    monkeypatch.setattr(token_sets.Labelled, "flags", lambda self, batch: batch.filled(self.labels) % 2 == 1)
    loaded = load(backend, model := head_only())
    for inputs in BATCHES[:2]:
        torch.testing.assert_close(step(loaded.model, inputs), step(model, inputs), rtol=1e-4, atol=1e-4)
    report = loaded.describe()
    assert (report.skipped_share, report.rewrites) == (0, ())
    assert "differs from PyTorch's" in report.rewrite_faults[0]


@pytest.mark.parametrize("backend", ["eager", "compile", "ort"])
def test_a_transformers_model_on_ordinary_and_degenerate_batches(backend, quick_builds):
    model = made.llama(tie_word_embeddings=True, num_hidden_layers=2 if backend == "eager" else 1)
    model.loss_type = None  # as in GPT-2, which then logs a remark between its logits and its loss
    loaded, graphs = load(backend, model), torch._dynamo.utils.counters["stats"]["unique_graphs"]
    # The last has no labels, so its mean is NaN, and the gradient that reaches the sum is infinite.
    for ids, mask, labels in (*BATCHES, batch("xL.", "..."), batch("xxx.", "xx..")):
        inputs = made.named(ids, mask, labels) | {"num_items_in_batch": (labels != -100).sum()}
        found = [made.loss_and_gradients(side, inputs) for side in (loaded.model, model)]
        torch.testing.assert_close(*found, rtol=1e-4, atol=1e-5, equal_nan=True)
    assert not any(gradient.any() for gradient in found[0][1])
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] - graphs == 1 + (backend == "compile")
    report = loaded.describe()
    assert (report.skipped_share > 0.5, report.graph_count, report.rewrite_faults) == (True, 1, ())
    for use in (lambda logits: logits.argmax(-1), lambda logits: logits[0], lambda logits: F.softmax(logits, -1)):
        with pytest.raises(InputError, match="loss_as_submodule=false"):
            use(loaded.model(**inputs).logits)
    inputs["labels"][0, 2] = -1
    with pytest.raises(IndexError, match="Target -1 is out of bounds"):
        loaded.model(**inputs)


@pytest.mark.parametrize("backend", ["eager", "ort"])
@pytest.mark.parametrize("autocast", [True, False])
def test_bfloat16(backend, autocast):
    model = made.llama(num_hidden_layers=1).to(torch.float32 if autocast else torch.bfloat16)
    loaded = load(backend, model)
    for inputs in BATCHES:
        with torch.autocast("cpu", enabled=autocast):
            losses = [side(**made.named(*inputs)).loss for side in (loaded.model, model)]
        found = [
            torch.autograd.grad(loss, list(side.parameters()))
            for loss, side in zip(losses, (loaded.model, model), strict=True)
        ]
        torch.testing.assert_close(*losses, rtol=1e-2, atol=0)
        assert all((ours - theirs).norm() <= 0.05 * theirs.norm() for ours, theirs in zip(*found, strict=True))
    report = loaded.describe()
    assert (set(report.rewrites) >= ALL, report.rewrite_faults, report.skipped_share > 0.5) == (True, (), True)


class Checkpointed(made.Block):
    def forward(self, x, **options):
        return checkpoint(
            lambda x: F.dropout(made.Block.forward(self, x, **options), self.rate), x, use_reentrant=False
        )


def checkpointed(rate):
    model = Model(causal_and_padded, next_token)
    for block in model.blocks:
        block.__class__, block.rate = Checkpointed, rate
    return model


@pytest.mark.parametrize("backend", ["eager", "ort"])
def test_a_model_with_checkpointing_skips_tokens_and_keeps_its_memory_saving(backend):
    inputs, held = made.named(*batch(*["x" * 4 + "L" * 24 + "." * 36] * 4)), {}
    model = made.llama(intermediate_size=8192, num_hidden_layers=1)
    for saves in (False, True):
        if saves:
            model.activation_checkpointing_enable()
        loaded = load(backend, model, **{"enable_cpu_mem_arena": False} if backend == "ort" and not saves else {})
        found = [made.loss_and_gradients(side, inputs) for side in (loaded.model, model)]
        torch.testing.assert_close(*found, rtol=1e-4, atol=1e-5)
        report = loaded.describe()
        assert report.skipped_share > 0.5 and not report.fallback_reason
        gc.collect()
        before = HostMemory().live_bytes()
        loss = loaded.model(**inputs).loss
        held[saves] = HostMemory().live_bytes() - before
        del loss
    assert held[True] < held[False] / 10


@pytest.mark.parametrize("backend", ["eager", "compile", "ort"])
def test_a_checkpoint_drops_the_same_elements_again(backend, quick_builds):
    model = checkpointed(0.5)
    model.options = lambda *args: causal_and_padded(*args) | {"dropout_p": 0.3}
    del model.blocks[1]
    loaded = load(backend, model)
    weight = loaded.module.blocks[0].qkv.weight

    def loss(shift):
        weight.data += shift * direction
        torch.manual_seed(0)
        found = loaded.model(*BATCHES[1])
        weight.data -= shift * direction
        return found

    direction = randn(*weight.shape)
    [gradient] = torch.autograd.grad(loss(0), weight)
    assert FUSED in loaded.describe().rewrites
    slope = (loss(2e-3) - loss(-2e-3)).item() / 4e-3
    assert (gradient * direction).sum().item() == pytest.approx(slope, rel=0.02)


LATE_PENALTY = []


@torch.compiler.disable
def loss_in_python(model, x, mask, labels):
    return next_token(model, x, mask, labels) + x.square().mean() * len(LATE_PENALTY)


@pytest.mark.parametrize("backend", ["eager", "ort"])
def test_padding_is_skipped_before_a_graph_break_once_the_gradients_show_that_it_is_unread(backend):
    model = Model(causal_and_padded, lambda *args: loss_in_python(*args))
    del model.blocks[1]
    dense, sparse = BATCHES[1], batch("xxLL......", "xL........")
    loaded, shares = load(backend, model), []
    for inputs in (sparse, dense, dense, sparse, sparse, dense, batch("...LLL", "xxLLLL"), batch("xL.._.", "xxLLLL")):
        torch.testing.assert_close(step(loaded.model, inputs), step(model, inputs), rtol=1e-4, atol=1e-4)
        shares.append(loaded.describe().skipped_share)
    assert shares[:4] == [0] * 4 and min(shares[4:]) > 0.5
    # Nothing that the module is given tells that this loss is of another kind.
    LATE_PENALTY.append(True)
    try:
        with pytest.raises(RuntimeError, match="skip_unused_tokens=false"):
            step(loaded.model, sparse)
    finally:
        LATE_PENALTY.clear()


@torch.compiler.disable
def outside(function, *args):
    return function(*args)


@pytest.mark.parametrize("name", ["a mean over padding", "returned states"])
def test_padding_that_is_read_after_a_graph_break_is_kept(name):
    model = Model(padded, lambda *args: outside(READING_ALL[name], *args))
    del model.blocks[1]
    assert trained_alike("eager", model, [BATCHES[1], *[BATCHES[0]] * 3])[1].skipped_share == 0


def centred_after_a_break(model, x, mask, labels):
    torch._dynamo.graph_break()
    return each_token(model, x - x.detach().mean(1, keepdim=True), mask, labels)


def test_padding_that_a_later_graph_reads_without_a_gradient_is_kept():
    model = Model(padded, centred_after_a_break)
    del model.blocks[1]
    trained_alike("eager", model, [BATCHES[0]] * 3)


def ending_without_gradients(model, x, mask, labels):
    loss = each_token(model, x, mask, labels)
    torch.set_grad_enabled(False)
    fixed = model.head.weight * 2
    torch._dynamo.graph_break()
    torch.set_grad_enabled(True)
    return loss + (fixed * model.head.weight).sum()


def test_a_graph_may_end_in_another_gradient_mode():
    model = head_only()
    model.ending = ending_without_gradients
    trained_alike("eager", model, [BATCHES[0]] * 3)


def test_a_second_derivative_is_refused_with_the_switch_to_turn_off():
    loaded = load("eager", head_only())
    [gradient] = torch.autograd.grad(loaded.model(*BATCHES[0]), loaded.module.head.weight, create_graph=True)
    with pytest.raises(InputError, match="chunked_loss=false"):
        gradient.square().sum().backward()


def test_a_profile_names_the_modules(tmp_path):
    loaded, _ = trained_alike("eager", Model(padded, each_token), BATCHES[:1])
    times = loaded.profile(lambda: loaded.model(*BATCHES[0]), torch.Tensor.backward, 1, tmp_path / "trace.json")
    found = {(time.operator, time.module, time.phase) for time in times}
    for phase in ("forward", "backward"):
        assert {("aten::linear", "blocks.1.qkv", phase), ("workbench::attention", "blocks.0", phase)} <= found
