"""What is known of LoRA, speech, timm and revisions before any worker starts."""

import json
import sys

import pytest

from workbench.errors import InputError
from workbench.experiment.workload import WorkloadSpec
from workbench.inputs import catalog
from workbench.inputs.request import build_experiment, prepare


def resolve(model, **settings):
    return catalog.resolve(WorkloadSpec(model=model, **settings))


def with_config(folder, **config):
    (folder / "config.json").write_text(json.dumps(config))
    return f"hf:{folder}"


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("hf:team/model@", {}, "Put a branch, a tag or a commit"),
        ("hf:team/model@../x", {}, "Put a branch, a tag or a commit"),
        ("hf:.@v1", {}, "a folder has no revisions"),
        ("resnet", {"lora": 8}, "--lora does not apply"),
        ("callable:build", {"lora": 8}, "add the adapters there"),
        ("vit", {"padding": "longest"}, "--padding does not apply"),
    ],
)
def test_refusals_name_the_cause(model, settings, message):
    with pytest.raises(InputError, match=message):
        resolve(model, **settings)


def test_an_adapter_is_not_taken_for_a_model(tmp_path):
    (tmp_path / "adapter_config.json").write_text("{}")
    with pytest.raises(InputError, match="Give its base model"):
        resolve(f"hf:{tmp_path}")


@pytest.mark.parametrize(("library", "extra"), [("peft", "lora"), ("timm", "timm")])
def test_a_missing_library_is_named_with_its_install_line(tmp_path, monkeypatch, library, extra):
    monkeypatch.setitem(sys.modules, library, None)
    model = "llama" if library == "peft" else with_config(tmp_path, architecture="resnet18", pretrained_cfg={})
    with pytest.raises(InputError, match=rf'needs {library}, .*pip install "\.\[{extra}\]"'):
        resolve(model, lora=8)


def test_lora_needs_no_memory_for_the_gradients_of_frozen_weights(tmp_path):
    sizes = {"hidden_size": 4096, "num_hidden_layers": 32, "vocab_size": 32000}  # 6.7 billion weights
    model = with_config(tmp_path, model_type="llama", architectures=["LlamaForCausalLM"], **sizes)
    weights, short = 4 * 6.7e9, {"batch_size": 1, "seq_len": 16}
    assert 0.75 * weights < catalog.estimate_bytes(resolve(model, lora=8, **short)) < weights
    assert 1.5 * weights < catalog.estimate_bytes(resolve(model, **short)) < 2 * weights
    assert (resolve(model, lora=8).batch_size, resolve(model, lora=8).seq_len) == (2, 256)


def test_a_batch_of_recordings_that_cannot_fit_is_refused(tmp_path):
    sizes = {"d_model": 384, "encoder_layers": 4, "max_source_positions": 1500, "num_mel_bins": 80}
    model = with_config(tmp_path, model_type="whisper", architectures=["WhisperForConditionalGeneration"], **sizes)
    assert (resolve(model).batch_size, resolve(model).padding) == (2, "longest")
    with pytest.raises(InputError, match="Use a smaller batch"):
        prepare(build_experiment(model, batch_size=1_000_000, device="cpu"))
