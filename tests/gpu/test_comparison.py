"""Whole comparisons, through forked workers. This process stays off the GPU."""

import pytest

import workbench
from workbench.doctor.training import comparison_check

pytestmark = pytest.mark.gpu


def test_a_comparison_is_timed_checked_and_explained(device, precision):
    lora = 4 if precision == "bf16" else None
    variants = ["eager", "eager:recipe=fast"]
    result = workbench.compare(
        "llama", variants, size="tiny", lora=lora, device=device, precision=precision, budget=1, progress=False
    ).to_dict()
    assert result["experiment"]["device"] == device
    assert [(each["status"], each["message"]) for each in result["variants"]] == [("ok", "")] * 2
    fast = result["variants"][1]
    assert fast["parity"]["verdict"] == "match", fast["parity"]["reason"]
    assert fast["speedup"]["low"] < fast["speedup"]["high"]
    assert all(each["memory"]["peak_bytes"] > each["memory"]["activation_bytes"] > 0 for each in result["variants"])
    assert not [each["text"] for each in result["findings"] if "could not be measured" in each["text"]]


def test_the_command_line_compares_a_model_with_dropout(device):
    check = comparison_check(device, ["eager", "eager:recipe=fast"], 1, 300)
    assert check.ok, check.detail + check.log
