"""TRL's trainers after `workbench.enable`, against the same trainers without it."""

import warnings

import pytest
import torch
from accelerate.state import AcceleratorState

import workbench
from tests.integrations.training import backend_of, losses
from tests.integrations.trl_trainers import make
from workbench.errors import NotAcceleratedWarning

pytestmark = pytest.mark.filterwarnings("error::workbench.errors.NotAcceleratedWarning")


@pytest.fixture(autouse=True)
def own_accelerator():
    yield
    AcceleratorState._reset_state(True)


def trained(folder, backend=None, switches=None, **settings):
    trainer = make(folder, **settings)
    if backend:
        assert workbench.enable(trainer, backend, **switches or {"recipe": "fast"}) is trainer
    trainer.train()
    return trainer


def assert_same(ours, plain, keys=("loss", "grad_norm"), rel=1e-4):
    for key in keys:
        assert losses(ours, key) == pytest.approx(losses(plain, key), rel=rel), key


def test_sft_with_all_its_defaults_runs_its_layers_on_ort_and_skips_padding(tmp_path):
    plain, ours = trained(tmp_path), trained(tmp_path, "ort")
    assert ours.args.bf16 and ours.model.is_gradient_checkpointing
    assert_same(ours, plain, rel=0.03)
    report = backend_of(ours).describe()
    assert report.ort_share > 0.7 and report.skipped_share > 0.1


def test_sft_keeps_its_metrics_evaluation_accumulation_and_checkpoints(tmp_path):
    settings = {"bf16": False, "gradient_accumulation_steps": 2, "eval_strategy": "steps", "eval_steps": 2}
    plain = trained(tmp_path / "plain", **settings)
    ours = trained(tmp_path, "eager", {"recipe": "fast", "check_every": 3}, **settings | {"save_strategy": "epoch"})
    assert_same(ours, plain, ("loss", "grad_norm", "entropy", "mean_token_accuracy", "num_tokens", "eval_loss"))
    assert backend_of(ours).describe().skipped_share > 0.1
    assert backend_of(ours).setups_made() == 1
    plain.model.load_adapter(tmp_path / "checkpoint-4", "default")
    torch.testing.assert_close(plain.model.state_dict(), ours.model.state_dict(), rtol=0, atol=0)


def own_loss(output, labels, num_items_in_batch):
    logits = output.logits[:, :-1].flatten(0, 1)
    return torch.nn.functional.cross_entropy(logits, labels[:, 1:].flatten(), reduction="sum") / num_items_in_batch


@pytest.mark.parametrize(
    "settings", [{"kind": "DPO"}, {"lora": False, "parts": {"compute_loss_func": own_loss}}], ids=["dpo", "own loss"]
)
def test_padding_is_skipped_whatever_computes_the_loss(tmp_path, settings):
    plain, ours = (trained(tmp_path, backend, bf16=False, **settings) for backend in (None, "eager"))
    assert_same(ours, plain, rel=1e-3)
    assert backend_of(ours).describe().skipped_share > 0.1
    assert backend_of(ours).setups_made() == 1


def test_a_comparison_measures_what_the_line_trains(tmp_path, monkeypatch):
    monkeypatch.delenv("ORT_WORKBENCH_EVIDENCE")
    settings = {"bf16": False, "lr_scheduler_type": "constant", "max_grad_norm": 0}
    trainer = workbench.enable(make(tmp_path, **settings), "eager", recipe="fast")
    result = workbench.compare(trainer, ["eager", "ort", "eager:recipe=fast"], steps=4, progress=False)
    trainer.train()
    for variant in result.variants:
        assert variant.losses[:4] == pytest.approx(losses(trainer), rel=1e-4), variant.message
    assert [variant.parity.verdict for variant in result.variants[1:]] == ["match", "match"]
    assert result.variants[1].ort_share == pytest.approx(1)


def test_what_stands_in_the_way_is_named(tmp_path):
    with pytest.raises(NotAcceleratedWarning, match="bf16=True"):
        trained(tmp_path, "ort", {"recipe": "stock"})
    trainer = make(tmp_path, lora=False)
    workbench.enable(trainer.model, "eager", recipe="fast")
    with pytest.raises(workbench.InputError, match="Give enable the trainer"):
        trainer.train()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        trained(tmp_path, "eager", {"skip_unused_tokens": True}, attention="eager", bf16=False, max_steps=6)
    setting, idle = (str(each.message) for each in caught if each.category is NotAcceleratedWarning)
    assert "attn_implementation='eager'" in setting and "Next to nothing" in idle
