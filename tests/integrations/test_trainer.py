from functools import partial

import pytest
import torch
from transformers import HfArgumentParser, Seq2SeqTrainer, Trainer

import workbench
from tests.integrations.training import backend_of, losses, make_trainer
from workbench.errors import InputError
from workbench.integrations import ORTSeq2SeqTrainer, ORTSeq2SeqTrainingArguments, ORTTrainer, ORTTrainingArguments

pytestmark = pytest.mark.filterwarnings("ignore:'pin_memory'")


@pytest.mark.parametrize("class_name", ["BertForMaskedLM", "GPT2LMHeadModel"])
def test_accumulated_training_and_evaluation_follow_the_plain_trainer(tmp_path, class_name):
    settings = {"gradient_accumulation_steps": 2, "eval_strategy": "steps", "eval_steps": 2}
    plain = make_trainer(Trainer, class_name, tmp_path, **settings)
    ort = make_trainer(ORTTrainer, class_name, tmp_path, ort=True, ort_switches="loss_as_submodule=on", **settings)
    training_calls = []
    ort.model.base_model.register_forward_pre_hook(lambda module, _: training_calls.append(module.training))
    plain.train()
    ort.train()

    for key in ("loss", "grad_norm", "eval_loss"):
        assert losses(ort, key) == pytest.approx(losses(plain, key), rel=1e-4)
    assert sum(training_calls) == 8  # as in the plain Trainer, which a trace would not do
    assert backend_of(ort).describe().ort_share == pytest.approx(1)
    assert backend_of(ort).describe().label_density < 0.9
    assert "forward" not in vars(ort.model)


@pytest.mark.filterwarnings("error::workbench.errors.TraceWarning")  # Saving changes the configuration.
def test_it_resumes_and_its_checkpoints_load_in_plain_transformers(tmp_path):
    settings = {"ort": True, "ort_switches": "ort:loss_as_submodule=true", "save_strategy": "steps", "save_steps": 2}
    whole = make_trainer(ORTTrainer, "BertForMaskedLM", tmp_path, **settings)
    whole.train()
    loaded, problems = type(whole.model).from_pretrained(tmp_path / "checkpoint-4", output_loading_info=True)
    assert not any(problems.values())
    torch.testing.assert_close(loaded.state_dict(), whole.model.state_dict(), rtol=0, atol=0)

    resumed = make_trainer(ORTTrainer, "BertForMaskedLM", tmp_path / "again", **settings)
    resumed.train(resume_from_checkpoint=str(tmp_path / "checkpoint-2"))
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict())


def test_seq2seq_trains_and_generates_like_the_plain_trainer(tmp_path):
    settings = {"arguments": ORTSeq2SeqTrainingArguments, "predict_with_generate": True, "generation_max_length": 5}
    plain = make_trainer(Seq2SeqTrainer, "T5ForConditionalGeneration", tmp_path, **settings)
    ort = make_trainer(ORTSeq2SeqTrainer, "T5ForConditionalGeneration", tmp_path, ort=True, **settings)
    plain.train()
    ort.train()
    assert backend_of(ort) is not None
    assert losses(ort) == pytest.approx(losses(plain), rel=1e-4)
    assert (ort.predict(ort.eval_dataset).predictions == plain.predict(plain.eval_dataset).predictions).all()


def test_without_the_flag_it_is_the_plain_trainer(tmp_path):
    plain, off = (make_trainer(kind, "BertForMaskedLM", tmp_path) for kind in (Trainer, ORTTrainer))
    plain.train()
    off.train()
    assert (losses(off), backend_of(off)) == (losses(plain), None)


@pytest.mark.parametrize(("prefix", "recipe"), [("", {}), ("ort:", {"recipe": "stock"})])
def test_flags_on_the_command_line(prefix, recipe):
    flags = ["--ort", "--ort_switches", f"{prefix}memory_optimization_level=1,loss_as_submodule=true"]
    (arguments,) = HfArgumentParser(ORTTrainingArguments).parse_args_into_dataclasses(flags)
    assert (arguments.ort, arguments.ort_switches) == (
        True,
        {"memory_optimization_level": 1, "loss_as_submodule": True} | recipe,
    )


def test_mistakes_are_named_before_training(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'loss_as_submodule'"):
        ORTTrainingArguments(ort=True, ort_switches="loss_as_module=1")
    with pytest.warns(UserWarning, match="no effect without --ort"):
        ORTTrainingArguments(ort_switches="loss_as_submodule=1")
    trainer = make_trainer(ORTTrainer, "BertForMaskedLM", tmp_path, ort=True)
    trainer.args.torch_compile = True
    with pytest.raises(InputError, match="Choose one"):
        trainer.train()


@pytest.mark.filterwarnings("error::workbench.errors.TraceWarning")
@pytest.mark.parametrize("recipe", ["stock", "safe"])
def test_recipe_check_and_orts_optimizer_with_a_hook_on_the_model(tmp_path, recipe):
    flags = f"--ort --ort_recipe {recipe} --ort_check_every 2 --optim adamw_ort_fused".split()
    (parsed,) = HfArgumentParser(ORTTrainingArguments).parse_args_into_dataclasses(flags)
    settings = {name: getattr(parsed, name) for name in ("ort", "ort_switches", "ort_check_every", "optim")}
    plain = make_trainer(Trainer, "BertForMaskedLM", tmp_path, adam_epsilon=1e-12)
    ort = make_trainer(ORTTrainer, "BertForMaskedLM", tmp_path, adam_epsilon=1e-12, **settings)
    for trainer in (plain, ort):
        trainer.model.register_forward_hook(lambda model, _, output: {"loss": 2 * output.loss})
        trainer.train()
    assert losses(ort) == pytest.approx(losses(plain), rel=1e-3)
    assert type(ort.optimizer.optimizer).__name__ == "FusedAdam"
    assert (backend_of(ort).describe().ort_share, backend_of(ort).model._run._step) == (pytest.approx(1), 4)


class SelfCritical:
    """Generates within the step, and reads the logits beside the model's loss."""

    def compute_loss(self, model, inputs, **_):
        sample = model.generate(inputs["input_ids"][:, :2], max_new_tokens=3, do_sample=False, use_cache=True)
        output = model(**inputs)
        return output.loss + output.logits[:, :5].gather(2, sample[..., None]).mean()


def test_the_fast_recipe_with_a_loss_that_generates_and_reads_the_logits(tmp_path):
    plain = make_trainer(type("Plain", (SelfCritical, Trainer), {}), "GPT2LMHeadModel", tmp_path, max_steps=2)
    kind = type("Ours", (SelfCritical, ORTTrainer), {})
    ort = make_trainer(kind, "GPT2LMHeadModel", tmp_path, max_steps=2, ort=True, ort_recipe="fast")
    for trainer in (plain, ort):
        trainer.train()
    assert losses(ort) == pytest.approx(losses(plain), rel=1e-3)


def test_a_loss_that_passes_ort_by_is_pointed_out(tmp_path):
    class Parts(ORTTrainer):
        def compute_loss(self, model, inputs, **_):
            return model.bert(inputs["input_ids"])[0].square().mean()

    with pytest.warns(UserWarning, match="Nothing is accelerated: Parts.compute_loss"):
        make_trainer(Parts, "BertForMaskedLM", tmp_path, max_steps=1, ort=True).train()


def own_loss(output, labels, num_items_in_batch):
    return torch.nn.functional.cross_entropy(output.logits.flatten(0, 1), labels.flatten())


@pytest.mark.parametrize(
    ("kind", "settings"),
    [(partial(Trainer, compute_loss_func=own_loss), {}), (Trainer, {"label_smoothing_factor": 0.1})],
)
def test_padding_is_skipped_where_the_trainer_computes_the_loss(tmp_path, kind, settings):
    plain, ours = (make_trainer(kind, "BertForMaskedLM", tmp_path, **settings) for _ in range(2))
    workbench.enable(ours, "eager", recipe="fast")
    for trainer in (plain, ours):
        trainer.train()
    assert losses(ours) == pytest.approx(losses(plain), rel=1e-4)
    assert backend_of(ours).describe().skipped_share > 0.1
