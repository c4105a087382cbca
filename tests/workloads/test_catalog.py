import json

import pytest

from workbench.errors import InputError
from workbench.experiment.workload import WorkloadSpec
from workbench.inputs import catalog


def resolve(model, **settings):
    return catalog.resolve(WorkloadSpec(model=model, **settings))


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.py").write_text("raise SystemExit\ndef build(): ...\ndef sized(width, *, depth): ...\n")
    (tmp_path / "texts.csv").write_text("text,label\nvery good indeed,1\nnot good at all,0\n")


def hub_folder(tmp_path, **config):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "config.json").write_text(json.dumps(config))
    return "hf:model"


def test_small_text_models_have_the_documented_shape():
    small = {model["name"]: model["sizes"]["small"] for model in json.loads(json.dumps(catalog.describe()))}
    text = {name: shape for name, shape in small.items() if "seq_len" in shape}
    assert {(s["layers"], s["width"], s["batch_size"], s["seq_len"]) for s in text.values()} == {(4, 256, 8, 128)}
    assert [text[name]["vocabulary"] for name in ("bert-mlm", "gpt2", "llama", "t5")] == [30522, 8000, 8000, 8000]


def test_resolving_fills_defaults_and_makes_paths_absolute_once(tmp_path):
    spec = resolve("bert", data="texts.csv")
    assert (spec.batch_size, spec.seq_len, spec.data) == (8, 128, str(tmp_path / "texts.csv"))
    own = resolve("m.py:build")
    assert own.model == f"{tmp_path}/m.py:build"
    assert (catalog.resolve(spec), catalog.resolve(own)) == (spec, own)


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("bert_mlm", {}, "Did you mean 'bert-mlm'"),
        ("distilbert/distilgpt2", {}, "Did you mean 'hf:distilbert/distilgpt2'"),
        ("bert", {"seq_len": 513}, "Use 512 or less"),
        ("mlp", {"seq_len": 8}, "--seq-len does not apply"),
        ("mlp", {"data": "texts.csv"}, "--data does not apply"),
        ("bert", {"data": "nope.csv"}, "no file or folder"),
        ("bert", {"data": "m.py"}, "is none of them"),
        ("vit", {"data": "texts.csv"}, "is a folder"),
        ("bert", {"text_column": "text"}, "no --data"),
        ("bert", {"encoding": "cp1252"}, "--encoding does not apply"),
        ("bert", {"data": "texts.csv", "encoding": "klingon"}, "unknown encoding"),
        ("gpt2", {"data": "texts.csv", "label_column": "label"}, "--label-column does not apply"),
        ("nope.py:build", {}, "There is no file"),
        ("m.py", {}, "m.py:FUNCTION. It defines: build, sized"),
        ("m.py:biuld", {}, "Did you mean 'build'"),
        ("m.py:sized", {}, r"needs arguments \(width, depth\)"),
        ("m.py:build", {"batch_size": 2}, "--batch-size does not apply"),
        ("callable:f", {"size": "tiny"}, "--size applies to built-in models only"),
        ("hf:", {}, "Put a Hub id"),
        ("hf:./nope", {}, "There is no folder"),
        ("hf:.", {}, "holds no config.json"),
        ("hf:not an id", {}, "neither a folder nor a Hub id"),
    ],
)
def test_refusals_name_the_cause(model, settings, message):
    with pytest.raises(InputError, match=message):
        resolve(model, **settings)


@pytest.mark.parametrize(
    "source",
    [
        "from other import build",
        "from other import *",
        "build = lambda: None",
        "try:\n    def build(): ...\nexcept ImportError: ...",
        "globals()['build'] = print",
        "@supplies\ndef build(width): ...",
        "\ufeffdef build(width=3): ...\r\n",
    ],
)
def test_a_function_that_may_exist_is_let_through(tmp_path, source):
    (tmp_path / "m.py").write_text(source)
    assert resolve("m.py:build").model.endswith("/m.py:build")


def test_a_syntax_error_is_refused_with_its_line(tmp_path):
    (tmp_path / "m.py").write_text("x = 1\ndef build(:\n")
    with pytest.raises(InputError, match="line 2 is not valid Python"):
        resolve("m.py:build")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "homemade", "auto_map": {"AutoModel": "code.Model"}}, "remote code"),
        ({"architecture": "resnet18"}, "not a transformers model"),
        ({"model_type": "detr", "architectures": ["DetrForObjectDetection"], "num_channels": 3}, "DetrForObject"),
        (
            {"model_type": "whisper", "architectures": ["WhisperForAudioClassification"], "vocab_size": 9}
            | {"num_mel_bins": 80},
            "makes no batches for",
        ),
        ({"model_type": "roberta", "vocab_size": 9, "max_position_embeddings": 514}, "Use 512 or less"),
    ],
)
def test_a_pretrained_model_is_refused_from_its_config(tmp_path, config, message):
    with pytest.raises(InputError, match=message):
        resolve(hub_folder(tmp_path, **config), seq_len=513)


def test_an_absurd_batch_has_an_absurd_estimate(tmp_path):
    pretrained = hub_folder(tmp_path, model_type="bert", vocab_size=30522, hidden_size=768, num_hidden_layers=12)
    assert catalog.estimate_bytes(resolve(pretrained)) < 2e9
    assert catalog.estimate_bytes(resolve(pretrained, batch_size=100_000)) > 1e12
    assert catalog.estimate_bytes(resolve("t5", seq_len=100_000)) > 1e12
    assert catalog.estimate_bytes(resolve("m.py:build")) is None
