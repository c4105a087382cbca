"""Whole comparisons of objects in memory."""

import copy
import random
import subprocess
import sys
from dataclasses import asdict

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import workbench

QUICK = {"device": "cpu", "progress": False}


def test_a_module_is_compared_refined_and_left_as_it_was():
    class Net(nn.Sequential):
        def forward(self, x):
            if self.branches and x.sum() > 0:
                x = x * 3
            return super().forward(x)

    model, calls = Net(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 2)), []
    model.branches = False
    model(torch.randn(2, 4)).sum().backward()
    model.eval().register_forward_hook(lambda *_: calls.append(1))
    generator = torch.Generator().manual_seed(0)
    data = TensorDataset(torch.randn(64, 4, generator=generator), torch.randint(2, (64,), generator=generator))
    own = {"batches": DataLoader(data, 8, shuffle=True, generator=generator), "loss_fn": nn.CrossEntropyLoss()}

    def state():
        tensors = [*model.state_dict().values(), *(p.grad for p in model.parameters()), generator.get_state()]
        modes = [(part.training, len(part._forward_hooks), set(vars(part))) for part in model.modules()]
        return [tensor.tolist() for tensor in (*tensors, torch.get_rng_state())], modes, random.getstate(), calls[:]

    before = state()
    result = workbench.compare(model, budget=0.05, **own, **QUICK)
    assert (result.ok, result["ort"].parity.verdict) == (True, "match")
    assert workbench.refine(result.id, budget=0.05, progress=False).id == result.id
    assert state() == before

    model.branches = True
    with pytest.raises(workbench.InputError, match="fingerprint has changed"):
        workbench.refine(result.id, progress=False)
    changed = workbench.compare(model, ["ort"], steps=2, **own, **QUICK)
    assert changed["ort"].parity.verdict == "mismatch" and "parity" not in changed["ort"].reused
    assert "if self.branches and x.sum() > 0" in " ".join(finding.text for finding in changed.findings)


SCRIPT = """
import dataclasses, torch, workbench
print("started")

@dataclasses.dataclass
class Pair:
    x: torch.Tensor

class Net(torch.nn.Linear):
    def forward(self, pair):
        logits = super().forward(pair.x)
        return logits, logits.square().mean()

loader = torch.utils.data.DataLoader(torch.randn(8, 4), 2, num_workers=1, multiprocessing_context="spawn",
                                     collate_fn=lambda rows: (Pair(torch.stack(rows)),))
sweep = workbench.sweep(Net(4, 4), "batch_size", [4, 16], ["eager"], batches=loader, steps=2, device="cpu")
print(sweep.largest_that_fits)
"""


def test_a_script_without_a_main_guard_sweeps_its_own_classes(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, "train.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["started", "{'eager': 4}"], done.stderr


@pytest.mark.hub
def test_a_trainer_with_a_pretrained_model_adapters_and_its_own_loss(tmp_path):
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

    class Weighted(Trainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            labels = inputs.pop("labels")
            return nn.functional.cross_entropy(model(**inputs).logits, labels, torch.tensor([1.0, 3.0]))

    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForSequenceClassification.from_pretrained(name, num_hidden_layers=2)
    model = get_peft_model(model, LoraConfig(task_type="SEQ_CLS", r=4, init_lora_weights=False))
    texts = ["a fine film", "dull", "the best that I saw this year", "far too long for me"] * 4
    data = [{**tokenizer(text), "label": place % 2} for place, text in enumerate(texts)]
    arguments = TrainingArguments(tmp_path, use_cpu=True, report_to=[], per_device_train_batch_size=2)
    trainer = Weighted(model, arguments, train_dataset=data, processing_class=tokenizer)

    def state():
        return dict(vars(trainer)), asdict(trainer.state), copy.deepcopy(arguments).to_dict(), model.training

    before, weights = state(), copy.deepcopy(model.state_dict())
    result = workbench.compare(trainer, steps=3, progress=False)
    assert (result.ok, result["ort"].parity.verdict) == (True, "match")
    assert state() == before
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)


def test_a_patched_library_is_refused(monkeypatch):
    monkeypatch.setattr(nn.Tanh, "forward", lambda self, x: x)
    model, batches = nn.Sequential(nn.Linear(4, 1), nn.Tanh()), [(torch.full((3, 4), 9.0), torch.zeros(3, 1))]
    with pytest.raises(workbench.InputError, match="would train another model than yours"):
        workbench.compare(model, ["eager"], batches=batches, loss_fn=nn.MSELoss(), steps=1, **QUICK)
