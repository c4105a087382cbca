"""sentence-transformers after `workbench.enable`, against the same trainer without it."""

import datasets
import pytest
import torch
from accelerate.state import AcceleratorState

import workbench
from tests.integrations.training import backend_of, losses
from tests.integrations.trl_trainers import text, tokenizer
from tests.workloads.helpers import tiny_transformer

pytestmark = pytest.mark.filterwarnings("error::workbench.errors.NotAcceleratedWarning")


def make(folder):
    import sentence_transformers as st  # Seconds, which collecting the other tests is spared.
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    AcceleratorState._reset_state(True)
    tiny_transformer("BertModel", hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    model = st.SentenceTransformer(str(folder), device="cpu")
    rows = [{"anchor": text(n, 2 + n % 5), "positive": text(n + 1, 1 + 7 * n % 12)} for n in range(16)]
    arguments = st.SentenceTransformerTrainingArguments(
        str(folder), max_steps=4, per_device_train_batch_size=4, learning_rate=1e-3, lr_scheduler_type="constant",
        max_grad_norm=0, logging_steps=1, use_cpu=True, report_to=[], save_strategy="no", disable_tqdm=True,
    )  # fmt: skip
    data, loss = datasets.Dataset.from_list(rows), MultipleNegativesRankingLoss(model)
    return st.SentenceTransformerTrainer(model, arguments, train_dataset=data, loss=loss)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    trainer = make(tmp_path_factory.mktemp("plain"))
    trainer.train()
    return trainer


@pytest.mark.parametrize(("target", "recipe"), [("trainer", "fast"), ("trainer", "stock"), ("model", "safe")])
def test_it_trains_encodes_and_saves_as_without_the_line(tmp_path, plain, target, recipe):
    ours = make(tmp_path)
    workbench.enable(ours if target == "trainer" else ours.model, recipe=recipe)
    ours.train()
    assert losses(ours) == pytest.approx(losses(plain), rel=1e-3)
    assert (backend_of(ours) or ours.model._compiled_call_impl.backend).describe().ort_share > 0.7
    ours.save_model(str(tmp_path / "saved"))
    for model in (ours.model, type(ours.model)(str(tmp_path / "saved"), device="cpu")):
        torch.testing.assert_close(model.encode(["a b", "c"]), plain.model.encode(["a b", "c"]), rtol=0, atol=1e-3)


def test_its_trainer_can_be_compared(tmp_path, plain, monkeypatch):
    monkeypatch.delenv("ORT_WORKBENCH_EVIDENCE")
    result = workbench.compare(make(tmp_path), ["eager", "eager:recipe=fast"], steps=4, progress=False)
    for variant in result.variants:
        assert variant.losses[:4] == pytest.approx(losses(plain), rel=1e-3), variant.message
