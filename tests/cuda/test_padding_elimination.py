"""ORT's padding elimination, which is for CUDA only, with real numbers: PyTorch stands in for its two kernels."""

import copy

import onnx
import pytest
import torch
from torch import Tensor, nn
from transformers import BertConfig, BertForMaskedLM

import workbench
from tests.ort.against_eager import assert_same_training, mend_names
from tests.ort.against_eager import quick_exports as quick_exports
from workbench.engine.backends import ort
from workbench.engine.backends.ort.kernels.aten import kernel
from workbench.experiment.switches import resolve


@kernel
def without_padding(tokens: Tensor, kept: Tensor):
    return tokens.flatten(0, 1).index_select(0, kept), torch.tensor(tokens.shape[:2])


@kernel
def with_padding(tokens: Tensor, kept: Tensor, sizes: list[int]):
    return tokens.new_zeros(sizes[0] * sizes[1], *tokens.shape[1:]).index_copy(0, kept, tokens).unflatten(0, sizes)


@pytest.fixture
def eliminated(monkeypatch):
    """For each graph that is built, whether padding elimination changed it."""
    from onnxruntime.training.ortmodule._graph_transition_manager import GraphTransitionManager as Manager

    from workbench.engine.backends.ort import hooks
    from workbench.engine.backends.ort.mends.graph_editor import Editor

    graphs, watch = [], Manager._add_check_embedding_sparsity_hook
    kernels = {"FlattenAndUnpad": without_padding, "PadAndUnflatten": with_padding}

    def lower(model, setup):
        edit = Editor(model)
        for node in edit.each(*kernels):
            kinds = edit.types.get(node.input[0]) or edit.types.get(node.output[0]) or onnx.TensorProto.FLOAT
            edit.call(kernels[node.op_type], node.input, list(zip(node.output, (kinds, onnx.TensorProto.INT64))))  # noqa: B905
        graphs.append(bool(edit.replaced))

    as_on_cuda = staticmethod(lambda on, device, *rest: watch(on, torch.device("cuda"), *rest))
    monkeypatch.setattr(Manager, "_add_check_embedding_sparsity_hook", as_on_cuda)
    monkeypatch.setattr(hooks, "AFTER_GRADIENTS", [*hooks.AFTER_GRADIENTS, lower])
    return graphs


def bert():
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = BertForMaskedLM(BertConfig(vocab_size=20, hidden_dropout_prob=0, attention_probs_dropout_prob=0, **sizes))
    ids = torch.randint(1, 20, (2, 8))
    ids[0, 4:] = 0
    return model.train(), {
        "input_ids": ids,
        "attention_mask": (ids != 0).long(),
        "labels": ids.masked_fill(ids == 0, -100),
    }


@pytest.mark.parametrize("recipe", ["stock", "safe"])
def test_logits_beside_a_loss_are_eagers_at_padded_positions_too(eliminated, recipe):
    model, batch = bert()
    wrapped = workbench.wrap(copy.deepcopy(model), recipe=recipe)
    torch.testing.assert_close(wrapped(**batch).logits, model(**batch).logits)
    assert eliminated == [False]
    assert "padding_elimination" in mend_names(wrapped)
    assert ort.report(wrapped).ort_share == pytest.approx(1)


@pytest.mark.parametrize("recipe", ["stock", "safe"])
def test_without_the_logits_the_padding_is_dropped_and_the_check_passes(eliminated, recipe):
    model, batch = bert()
    wrapped = workbench.wrap(copy.deepcopy(model), recipe=recipe, loss_as_submodule=True, check_every=1)
    for each in (wrapped, model):
        each(**batch).loss.backward()
    torch.testing.assert_close(*([weight.grad for weight in each.parameters()] for each in (wrapped, model)))
    assert set(eliminated) == {True}


@pytest.mark.parametrize("masked", [True, False])
def test_it_engages_only_if_the_loss_ignores_the_padding(eliminated, masked):
    class Pooling(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding, self.layer = nn.Embedding(9, 4, padding_idx=0), nn.Linear(4, 1)

        def forward(self, ids):
            scores = self.layer(self.embedding(ids)).squeeze(-1)
            return (scores.masked_fill(ids == 0, -1e4) if masked else scores).logsumexp(1).mean()

    assert_same_training(Pooling(), [(torch.tensor([[1, 2, 0, 0], [3, 4, 5, 0]]),)])
    assert eliminated == [masked]


@pytest.mark.parametrize("recipe", ["safe", "fast"])
def test_the_recipes_for_training_leave_it_off_on_a_gpu(recipe):
    assert resolve({"recipe": recipe}, device="cuda")["enable_embedding_sparse_optimizer"].value is False
