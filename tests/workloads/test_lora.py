import peft
import pytest
import torch
import transformers

import workbench
from tests.workloads.helpers import build, step, tiny_transformer, without_dropout
from workbench.engine.layer_checkpoints import enable_checkpointing
from workbench.engine.worker.weight_files import save_adapter
from workbench.errors import InputError
from workbench.inputs.catalog import BUILTINS

TRANSFORMERS = [name for name, model in BUILTINS.items() if model.is_transformer]
CHECKPOINTING = "eager:gradient_checkpointing=true"


def trained(workload):
    """After one step, since an adapter starts by changing nothing. Returns the batch and the loss that follows."""
    module, batch = without_dropout(workload.module), next(workload.batches())
    step(workload, module, batch)
    torch.optim.Adam([p for p in module.parameters() if p.requires_grad], lr=0.01).step()
    return batch, step(workload, module, batch)


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_a_built_in_transformer_trains_its_adapters_and_checkpoints(name):
    workload = build(name, size="tiny", lora=2, batch_size=2)
    batch, (loss, gradients) = trained(workload)
    assert all("lora_" in name or "modules_to_save" in name for name in gradients)
    assert any("modules_to_save" in name for name in gradients) == BUILTINS[name].task.endswith("classification")
    assert all(gradient.any() for name, gradient in gradients.items() if "lora_B" in name)

    def saved_bytes():
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.nbytes) or t, lambda t: t):
            assert step(workload, workload.module, batch)[0] == pytest.approx(loss)
        return sum(sizes)

    before = saved_bytes()
    enable_checkpointing(workload.module)
    assert saved_bytes() < 0.8 * before


@pytest.mark.parametrize(
    ("class_name", "settings", "auto_class"),
    [
        ("GPT2LMHeadModel", {}, "AutoModelForCausalLM"),
        ("BertModel", {}, "AutoModelForSequenceClassification"),
        ("BertForQuestionAnswering", {}, "AutoModelForQuestionAnswering"),
        ("ViTModel", {"image_size": 16, "patch_size": 8}, "AutoModelForImageClassification"),
    ],
)
def test_plain_peft_loads_the_adapter_with_any_new_head(tmp_path, class_name, settings, auto_class):
    tiny_transformer(class_name, **settings).save_pretrained(tmp_path / "model")
    workload = build(f"hf:{tmp_path}/model", lora=2, batch_size=2)
    batch, (loss, _) = trained(workload)
    assert save_adapter(workload.module, tmp_path / "adapter") == ""
    base = getattr(transformers, auto_class).from_pretrained(tmp_path / "model")
    assert base(**batch.kwargs).loss.item() != pytest.approx(loss)
    assert peft.PeftModel.from_pretrained(base, tmp_path / "adapter")(**batch.kwargs).loss.item() == pytest.approx(loss)


def test_an_adapter_that_cannot_be_written_says_why(tmp_path):
    (tmp_path / "taken").write_text("mine")
    assert save_adapter(build("gpt2", size="tiny", lora=2).module, tmp_path / "taken")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("taken", "mine")]


def test_a_model_without_linear_layers_or_checkpointing_is_refused(tmp_path):
    config = transformers.ResNetConfig(depths=[1], hidden_sizes=[8], embedding_size=8)
    transformers.ResNetForImageClassification(config).save_pretrained(tmp_path / "model")
    with pytest.raises(InputError, match="has only its head"):
        build(f"hf:{tmp_path}/model", lora=2)
    with pytest.raises(InputError, match="no gradient checkpointing"):
        enable_checkpointing(build(f"hf:{tmp_path}/model").module)
    with pytest.raises(InputError, match="mlp has no gradient checkpointing"):
        workbench.compare("mlp", [CHECKPOINTING])


def test_a_comparison_checks_checkpointing_and_saves_adapters(tmp_path):
    settings = {"size": "tiny", "lora": 2, "device": "cpu", "steps": 6, "save_weights": tmp_path / "out"}
    comparison = workbench.compare("llama", ["eager", CHECKPOINTING, "ort"], progress=False, **settings)
    eager, checkpointing, ort = comparison.variants
    assert (checkpointing.parity.verdict, ort.parity.verdict) == ("match", "match") and checkpointing.parity.steps
    assert checkpointing.switches["gradient_checkpointing"].effect == "applied"
    assert checkpointing.memory.activation_bytes < 0.7 * eager.memory.activation_bytes
    page = comparison.report(tmp_path / "report.md").read_text()
    assert f"-v {CHECKPOINTING}" in page and "--lora 2" in page

    model = peft.AutoPeftModelForCausalLM.from_pretrained(ort.weights)
    assert all(parameter.any() for name, parameter in model.named_parameters() if "lora_B" in name)
    original = build("llama", size="tiny").module.model
    torch.testing.assert_close(model.unload().state_dict(), original.state_dict(), rtol=0, atol=0)
