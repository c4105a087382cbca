import pytest
import torch

from tests.workloads.helpers import tiny_transformer
from workbench import InputError
from workbench.engine import workloads
from workbench.inputs.reproduce import command
from workbench.inputs.request import build_experiment, prepare, with_workload
from workbench.ui.forms import Draft


def dtypes(model, **settings):
    """Of the frozen weights and of those that train, after a step."""
    workload = workloads.build(build_experiment(model, **settings).workload)
    workload.loss(workload.module, workload.peek()).backward()
    weights = list(workload.module.parameters())
    return [{each.dtype for each in weights if each.requires_grad == trains} for trains in (False, True)]


def test_lora_in_bf16_freezes_bf16_weights_and_trains_float32_adapters(tmp_path):
    tiny_transformer("GPT2LMHeadModel").save_pretrained(tmp_path)
    job = {"lora": 2, "precision": "bf16", "seq_len": 8}
    assert dtypes(f"hf:{tmp_path}", **job) == dtypes("llama", size="tiny", **job) == [{torch.bfloat16}, {torch.float32}]
    assert dtypes(f"hf:{tmp_path}", dtype="float32", **job) == [{torch.float32}] * 2
    assert Draft.of("llama", **job).value("dtype") == "bfloat16"


@pytest.mark.parametrize("model", ["mlp", "resnet", "t5"])
def test_a_whole_model_trains_in_bf16(model):
    assert dtypes(model, size="tiny", dtype=torch.bfloat16) == [set(), {torch.bfloat16}]


def test_a_comparison_that_was_stored_without_a_dtype_ran_in_float32():
    stored = with_workload(build_experiment("llama", lora=2, precision="bf16"), dtype=None)
    assert "--dtype float32" in command(stored)
    assert Draft.from_experiment(stored).to_experiment().workload.dtype == "float32"


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [("mlp", {"precision": "fp16"}, "Use --precision bf16"), ("examples/my_model.py:build", {}, "load it there")],
)
def test_refusals(model, settings, message):
    with pytest.raises(InputError, match=message):
        prepare(build_experiment(model, dtype="bfloat16", device="cpu", **settings))
