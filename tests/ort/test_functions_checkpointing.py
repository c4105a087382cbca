import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.ort.against_eager import Formula, assert_same_training, executed, mend_names, randn, step, wrap
from tests.ort.against_eager import quick_exports as quick_exports

BATCHES = [(randn(5, 4),), (randn(3, 4, seed=2),)]
MODES = [(False, False), (True, False), (True, True)]


class Blocks(nn.Module):
    def __init__(self, reentrant):
        super().__init__()
        self.first, self.block = nn.Linear(4, 4), nn.Sequential(nn.Linear(4, 4), nn.Tanh())
        self.reentrant = reentrant

    def forward(self, x):
        hidden = self.block(self.first(x))
        for _ in range(2):
            hidden = checkpoint(self.block, hidden, use_reentrant=self.reentrant)
        return hidden


@pytest.mark.parametrize(("reentrant", "allowed"), MODES)
def test_checkpointed_blocks_train(reentrant, allowed, tmp_path):
    wrapped = assert_same_training(Blocks(reentrant), BATCHES, tmp_path, allow_autograd_checkpoint=allowed)
    assert mend_names(wrapped) == ({"reentrant_checkpoint"} if reentrant and not allowed else set())
    assert executed(wrapped).count("workbench::python_call") == (2 if allowed else 0)


@pytest.mark.parametrize(("reentrant", "allowed"), MODES)
def test_transformers_gradient_checkpointing(reentrant, allowed):
    from transformers import LlamaConfig, LlamaForCausalLM

    class Loss(nn.Module):
        def __init__(self):
            super().__init__()
            sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
            self.model = LlamaForCausalLM(LlamaConfig(vocab_size=20, use_cache=False, initializer_range=0.5, **sizes))
            self.model.gradient_checkpointing_enable({"use_reentrant": reentrant})

        def forward(self, ids):
            return self.model(input_ids=ids, attention_mask=ids != 0, labels=ids).loss

    torch.manual_seed(0)
    batches = [(torch.tensor([[1, 2, 3, 0], [4, 5, 6, 7]]),), (torch.tensor([[3, 9, 8, 2, 0, 0]] * 3),)]
    assert_same_training(Loss(), batches, allow_autograd_checkpoint=allowed)


def test_a_block_that_captures_a_tensor_is_refused():
    def formula(w, x):
        mask = x > 0
        return checkpoint(lambda hidden: hidden * mask, x * w, use_reentrant=True)

    assert_same_training(Formula(formula, (4,)), BATCHES)
    with pytest.raises(Exception, match=r"`mask` from the code around it\. Pass it as an argument"):
        step(wrap(Formula(formula, (4,)), allow_autograd_checkpoint=True), BATCHES[0])
