"""A copy of a Trainer as a workload, against the Trainer itself, in one process."""

import threading
from itertools import islice

import pytest
import torch
from accelerate.state import AcceleratorState
from torch import nn
from transformers import Trainer, TrainerCallback, TrainingArguments

from tests.objects.test_copies import first_loss, prepared
from tests.workloads.helpers import tiny_transformer
from workbench import InputError
from workbench.engine import workloads
from workbench.inputs import reproduce
from workbench.inputs.packing import unpack


def copied(trainer, **settings):
    ready = prepared(trainer, **settings)
    AcceleratorState._reset_state()  # A worker has none.
    return workloads.build(ready.experiment.workload, unpack(ready.factory))


@pytest.fixture
def make(tmp_path):
    def trainer(kind=Trainer, model="GPT2LMHeadModel", parts=None, **arguments):
        rows = [torch.randint(100, (6,), generator=torch.Generator().manual_seed(row)) for row in range(12)]
        data = [{"input_ids": row, "labels": row, "unused": "text"} for row in rows]
        usual = {"use_cpu": True, "report_to": [], "per_device_train_batch_size": 4, "save_strategy": "no"}
        arguments = TrainingArguments(tmp_path, disable_tqdm=True, **usual | arguments)
        return kind(tiny_transformer(model), arguments, train_dataset=data, **parts or {})

    AcceleratorState._reset_state(True)  # It belongs to the process, and remembers the precision.
    yield trainer
    AcceleratorState._reset_state(True)


class Weighted(Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        labels = inputs.pop("labels").to(self.args.device)
        logits = model(**inputs).logits.view(-1, model.config.vocab_size)
        self.log({"progress": self.state.global_step / self.state.max_steps})
        return nn.functional.cross_entropy(logits, labels.flatten()) * 3


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"kind": Weighted},
        {"label_smoothing_factor": 0.3, "data_seed": 5, "activation_checkpointing": True},
        {
            "parts": {
                "compute_loss_func": lambda output, _, num_items_in_batch: output.logits.sum() / num_items_in_batch
            }
        },
        {"kind": Weighted, "bf16": True},
    ],
)
def test_the_batches_and_losses_are_the_trainers_before_and_after_it_trains(make, options):
    trainer = make(learning_rate=0.0, max_steps=5, logging_steps=1, **options)
    before = prepared(trainer)
    trainer.train()
    expected = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    assert prepared(trainer).experiment == before.experiment
    workload = copied(trainer)
    with torch.autocast("cpu", enabled=trainer.args.bf16):
        losses = [workload.loss(workload.module, batch).item() for batch in islice(workload.batches(), 5)]
    assert losses == pytest.approx(expected, rel=1e-6)
    assert ("loss_as_submodule" in workload.switches({"recipe": "fast"})) == ("kind" in options)
    assert workload.module.is_gradient_checkpointing == ("activation_checkpointing" in options)


def test_its_arguments_are_the_defaults_and_can_be_overruled(make):
    trainer = make(bf16=True, optim="sgd", learning_rate=1e-3, gradient_accumulation_steps=2, seed=7)
    experiment = prepared(trainer, precision="fp32").experiment
    assert reproduce.one_line_to_run(experiment) == (
        "workbench.compare(trainer, variants=['eager', 'ort'], batch_size=4, seed=7, device='cpu', precision='fp32', "
        "optimizer='sgd', lr=0.001, grad_accum=2)"
    )
    assert prepared(trainer).experiment.precision == "bf16"
    assert next(copied(trainer, batch_size=6).batches()).samples == 6
    assert trainer.args.per_device_train_batch_size == 4


def test_what_a_step_does_not_use_stays_behind_and_is_named_if_it_matters(make):
    class Own(Trainer):
        def training_step(self, *arguments):
            return super().training_step(*arguments)

    callback = TrainerCallback()
    callback.lock = threading.Lock()
    trainer = make(Own, parts={"callbacks": [callback]}, optim="adafactor")
    notes = " ".join(copied(trainer).info().notes)
    assert "optimizer, adafactor" in notes and "Own.training_step was not run" in notes
    trainer.lock = callback.lock
    with pytest.raises(InputError, match=r"^trainer\.lock cannot be sent"):
        prepared(trainer)


def test_a_loss_that_ort_would_have_no_part_in_is_refused(make):
    class Parts(Trainer):
        def compute_loss(self, model, inputs, **_):
            return model.transformer(inputs["input_ids"])[0].sum()

    with pytest.raises(InputError, match=r"Parts\.compute_loss never calls the model itself"):
        first_loss(copied(make(Parts)))
    (trainer := make()).train_dataset = None
    with pytest.raises(InputError, match="no train_dataset"):
        prepared(trainer)
