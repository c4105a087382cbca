import pytest
import torch
from torch import nn

from tests.workloads.helpers import assert_same_step, producers_of_logits, tiny_transformer
from workbench.engine.backends import ort
from workbench.engine.backends.ort.export.loss_submodule import apply_loss_submodule

ON = {"loss_as_submodule": True}
CROSS_ENTROPY = nn.functional.cross_entropy


class Wrapper(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, labels):
        output = self.model(input_ids=input_ids, labels=labels)
        return {"loss": output.loss + 0.1 * output.logits.square().mean(), "logits": output.logits}


def sparse_batch(length=12):
    ids = torch.randint(3, 100, (4, length))
    return {"input_ids": ids, "labels": torch.where(torch.arange(length) % 3 == 1, ids, -100)}


def step(module, call, batch):
    module.zero_grad()
    loss = call(**batch)["loss"]
    loss.backward()
    return loss.item(), {name: parameter.grad.clone() for name, parameter in module.named_parameters()}


def projects_only_labelled_tokens(wrapped):
    trail = producers_of_logits(wrapped)
    return trail[0] in ("Gemm", "MatMul", "FusedMatMul") and "ShrunkenGather" in trail


@pytest.mark.parametrize(
    ("class_name", "counts_items"),
    [("BertForMaskedLM", False), ("T5ForConditionalGeneration", False), ("GPT2LMHeadModel", True)],
)
def test_label_sparsity_engages_and_the_training_is_the_same(tmp_path, class_name, counts_items):
    model, plain = tiny_transformer(class_name), tiny_transformer(class_name)
    wrapped = ort.wrap(model, ON, graph_dir=tmp_path)
    for length in (12, 7):
        batch = sparse_batch(length) | ({"num_items_in_batch": torch.tensor(5 * length)} if counts_items else {})
        assert_same_step(step(model, wrapped, batch), step(plain, plain, batch))
    assert projects_only_labelled_tokens(wrapped)
    assert nn.functional.cross_entropy is CROSS_ENTROPY


def test_without_the_switch_it_does_not_engage(tmp_path):
    model = tiny_transformer("BertForMaskedLM")
    apply_loss_submodule(model)
    wrapped = ort.wrap(model, {}, graph_dir=tmp_path)
    assert wrapped(**sparse_batch()).logits.shape == (4, 12, 100)
    assert "ShrunkenGather" not in producers_of_logits(wrapped)


def test_logits_are_left_out_only_while_ort_trains():
    model, batch = tiny_transformer("BertForMaskedLM"), sparse_batch()
    wrapped = ort.wrap(model, ON)
    assert wrapped(**batch).logits is None
    expected = model(**batch).logits
    with torch.no_grad():
        torch.testing.assert_close(wrapped.eval()(**batch).logits, expected)


def test_a_wrapper_that_uses_the_logits_gets_all_of_them(tmp_path):
    module, batch = Wrapper(tiny_transformer("BertForMaskedLM")), sparse_batch()
    wrapped = ort.wrap(module, ON, graph_dir=tmp_path)
    assert_same_step(step(module, wrapped, batch), step(module, module, batch))
    torch.testing.assert_close(wrapped(**batch)["logits"], module(**batch)["logits"])
    assert "ShrunkenGather" in producers_of_logits(wrapped)


def test_checkpoints_are_unchanged(tmp_path):
    model = tiny_transformer("BertForMaskedLM")
    keys = list(model.state_dict())
    apply_loss_submodule(model)
    apply_loss_submodule(model)
    assert list(model.state_dict()) == keys
    assert sum(isinstance(part, nn.CrossEntropyLoss) for part in model.modules()) == 1
    model.save_pretrained(tmp_path)
    torch.testing.assert_close(type(model).from_pretrained(tmp_path).state_dict(), model.state_dict())


@pytest.mark.parametrize("make", [lambda: nn.Sequential(nn.Linear(2, 2)), lambda: tiny_transformer("BertModel")])
def test_a_model_without_such_a_loss_is_left_alone(make):
    module = make()
    before = repr(module)
    apply_loss_submodule(module)
    assert repr(module) == before
    assert not module._forward_hooks


def test_a_trace_that_fails_leaves_no_patch_behind():
    class Fails(Wrapper):
        def forward(self, input_ids, labels):
            if torch.jit.is_tracing():
                raise ValueError("in the trace")
            return super().forward(input_ids, labels)

    with pytest.raises(Exception, match="in the trace"):
        ort.wrap(Fails(tiny_transformer("BertForMaskedLM")), ON)(**sparse_batch())
    assert nn.functional.cross_entropy is CROSS_ENTROPY
