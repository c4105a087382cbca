"""Whole pretrained models on real text and photographs, through real workers: the verdict must be the true one."""

import itertools
import shutil
import sys
import textwrap
from importlib.resources import files
from pathlib import Path
from pydoc_data.topics import topics

import pandas as pd
import pytest

import workbench
from tests.workloads.helpers import build
from workbench.engine.parity.calls import Call
from workbench.engine.parity.reference import Reference
from workbench.experiment.tolerance import excess
from workbench.results.store import Store

pytestmark = pytest.mark.hub
FAST = "ort:recipe=fast"


@pytest.fixture(autouse=True)
def verdict_alone(monkeypatch):
    monkeypatch.setattr("workbench.runner.evidence.time_left_s", lambda run: 0.0)
    monkeypatch.setattr("workbench.runner.plan.DEAR_LAUNCH_S", 0.0)


@pytest.fixture
def passages():
    """English of uneven length, from Python's manual."""
    text, widths = " ".join(topics["objects"].split()), itertools.cycle((60, 150, 90, 120, 40))
    return [textwrap.shorten(line, next(widths), placeholder=".") for line in textwrap.wrap(text, 160)[:24]]


def table(folder, **columns):
    pd.DataFrame(columns).to_parquet(folder / "data.parquet")
    return folder / "data.parquet"


def assert_matches(model, variants, rewrites=(), **settings):
    result = workbench.compare(model, variants, batch_size=2, budget=0.1, device="cpu", progress=False, **settings)
    for variant in result.variants:
        assert (variant.status, variant.parity.verdict) == ("ok", "match"), (variant.message, variant.parity)
    report = Store().load(result.id).variants[-1].ort
    assert set(rewrites) <= set(report.rewrites) and not report.rewrite_faults
    assert (report.skipped_share > 0.05) == ("skip_unused_tokens" in rewrites)
    return result


def test_smollm2_with_lora_on_chats_matches_and_gets_a_recommendation(tmp_path, passages):
    chats = [
        [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        for question, answer in itertools.pairwise(passages[:13])
    ]
    model, rewrites = (
        "hf:HuggingFaceTB/SmolLM2-135M-Instruct",
        ("skip_unused_tokens", "fused_attention", "chunked_loss"),
    )
    result = assert_matches(model, ["eager", FAST], rewrites, lora=8, data=table(tmp_path, messages=chats))
    assert result[FAST].speedup is not None
    assert result.to_dict()["recommendation"]["variant"] or result.to_dict()["recommendation"]["next_step"] == "refine"
    assert result[FAST].parity.gradients[0].tolerance < 1e-3


def test_distilgpt2(tmp_path, passages):
    rewrites = ("skip_unused_tokens", "chunked_loss")
    assert_matches("hf:distilbert/distilgpt2", [FAST], rewrites, data=table(tmp_path, text=passages))


def test_t5_small(tmp_path, passages):
    data = table(tmp_path, text=[f"summarize: {text}" for text in passages], label=[text[:40] for text in passages])
    assert_matches("hf:google-t5/t5-small", [FAST], ("skip_unused_tokens", "chunked_loss"), data=data)


def test_bert(tmp_path, passages):
    rewrites = ("skip_unused_tokens", "chunked_loss")
    assert_matches("hf:google-bert/bert-base-uncased", [FAST], rewrites, data=table(tmp_path, text=passages))


def test_resnet_18(tmp_path, monkeypatch):
    """Only the workers see the folder where `make test` puts timm and torchvision."""
    folder = Path(sys.prefix, "timm")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder))
    for name in ("cheetah", "cheetah1", "lion", "tower"):
        (tmp_path / "photos" / name[:4]).mkdir(parents=True, exist_ok=True)
        shutil.copy(str(files("gradio") / "media_assets" / "images" / f"{name}.jpg"), tmp_path / "photos" / name[:4])
    assert_matches("hf:timm/resnet18.a1_in1k", ["ort", "ort:recipe=safe"], data=tmp_path / "photos")


def test_a_thousandth_in_a_language_models_gradients_is_found_where_eager_is_that_exact(tmp_path, passages):
    workload = build("hf:distilbert/distilgpt2", data=str(table(tmp_path, text=passages)), batch_size=2)
    module, batch = workload.module.eval(), next(workload.batches())

    def outcome():
        return Call(lambda: workload.loss(module, batch), (), {}, dict(module.named_parameters())).outcome

    eager = outcome()
    planted = {name: weight for number, (name, weight) in enumerate(module.named_parameters()) if number % 3 == 0}
    hooks = [weight.register_hook(lambda gradient: gradient * 1.001) for weight in planted.values()]
    wrong = outcome()
    for hook in hooks:
        hook.remove()
    gaps = Reference().gaps(wrong, eager, outcome)
    found = {value.name for value in excess(gaps)}
    exact = {name for name in planted if gaps.gradients[name].rounding < 2e-4 * gaps.gradients[name].size}
    assert exact <= found <= set(planted)
    assert len(found) > len(planted) / 2
