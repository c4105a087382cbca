import os

import pytest
import torch

from tests.workloads.helpers import assert_same_step, build, step, tiny_transformer, without_dropout
from workbench.engine.backends import ort
from workbench.errors import InputError

IMAGES = {"image_size": 16, "patch_size": 8}


@pytest.mark.parametrize(
    ("class_name", "settings", "task"),
    [
        ("BertForMaskedLM", {}, "masked-lm"),
        ("GPT2LMHeadModel", {}, "causal-lm"),
        ("T5ForConditionalGeneration", {}, "seq2seq"),
        ("BertForSequenceClassification", {"num_labels": 3}, "text-classification"),
        ("BertForSequenceClassification", {"num_labels": 1}, "text-classification"),
        ("BertForSequenceClassification", {"problem_type": "multi_label_classification"}, "text-classification"),
        ("GPT2ForSequenceClassification", {}, "text-classification"),
        ("BertForTokenClassification", {"num_labels": 5}, "token-classification"),
        ("BertForQuestionAnswering", {}, "question-answering"),
        ("ViTForImageClassification", IMAGES, "image-classification"),
    ],
)
def test_a_saved_model_trains_with_its_own_weights_and_task(tmp_path, class_name, settings, task):
    saved = tiny_transformer(class_name, **settings)
    saved.save_pretrained(tmp_path / "model")
    workload = build(f"hf:{tmp_path}/model")
    assert (type(workload.module), workload.info().task, workload.info().notes) == (type(saved), task, ())
    torch.testing.assert_close(workload.module.state_dict(), saved.state_dict(), rtol=0, atol=0)
    loss, gradients = step(workload, workload.module.train(), next(workload.batches()))
    assert 0 < loss < 20
    assert gradients.keys() == dict(saved.named_parameters()).keys()


@pytest.mark.parametrize(("class_name", "settings"), [("BertModel", {}), ("ViTModel", IMAGES)])
def test_a_bare_encoder_gets_the_same_new_head_each_time(tmp_path, class_name, settings):
    tiny_transformer(class_name, **settings).half().save_pretrained(tmp_path / "model")
    first, second = build(f"hf:{tmp_path}/model"), build(f"hf:{tmp_path}/model")
    assert "Newly initialised" in first.info().notes[0]
    assert torch.equal(first.module.classifier.weight, second.module.classifier.weight)
    assert {parameter.dtype for parameter in first.module.parameters()} == {torch.float32}


def test_a_folder_without_weights_or_tokenizer_is_refused(tmp_path):
    tiny_transformer("BertForMaskedLM").config.save_pretrained(tmp_path / "model")
    with pytest.raises(InputError, match="cannot load"):
        build(f"hf:{tmp_path}/model")
    (tmp_path / "a.txt").write_text("some text")
    with pytest.raises(InputError, match="needs the model's tokenizer"):
        build(f"hf:{tmp_path}/model", data=str(tmp_path / "a.txt"))


def test_classes_keep_the_ids_that_the_head_knows_them_by(tmp_path):
    model = tiny_transformer("BertForSequenceClassification", id2label={0: "POSITIVE", 1: "NEGATIVE"})
    model.config.architectures = [type(model).__name__]
    model.save_pretrained(tmp_path / "model")
    (tmp_path / "model" / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\ngood\nbad\na\n")
    (tmp_path / "a.csv").write_text("text,label\ngood,positive\nbad,negative\n")
    batch = next(build(f"hf:{tmp_path}/model", data=str(tmp_path / "a.csv"), seq_len=4, batch_size=2).batches())
    rows = zip(batch.kwargs["labels"].tolist(), batch.kwargs["input_ids"].tolist(), strict=True)
    assert dict(rows) == {0: [2, 5, 3], 1: [2, 6, 3]}


@pytest.mark.hub
def test_pretrained_distilbert_knows_english_and_gives_eagers_gradients(tmp_path):
    (tmp_path / "a.txt").write_text("The children went to school in the morning and came home in the evening.\n")
    try:
        workload = build(
            "hf:distilbert/distilbert-base-uncased", data=str(tmp_path / "a.txt"), batch_size=4, seq_len=20
        )
    except InputError as error:
        if "cannot be reached" in str(error) and not os.environ.get("CI"):
            pytest.skip("the Hugging Face Hub cannot be reached")
        raise
    wrapped = ort.wrap(without_dropout(workload.module), {"loss_as_submodule": True})
    batch = next(workload.batches())
    expected = step(workload, workload.module, batch)
    assert_same_step(step(workload, wrapped, batch), expected)
    assert expected[0] < 3  # Random weights give 10.3.
