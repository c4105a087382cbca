"""These need ORT's provider for the device."""

import pytest
import torch

from benchmarks.gpu import LLAMA
from tests.gpu.against_eager import assert_the_fast_recipe_works
from workbench.doctor.training import comparison_check, training_checks
from workbench.engine.backends import ort
from workbench.experiment.switches import unavailable_reason

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("with_ort")]


def test_the_self_test_and_a_comparison_pass(device):
    """First, while this process is still off the GPU."""
    checks = [*training_checks(device, 300), comparison_check(device, ["eager", "ort"], 1, 300)]
    assert [check for check in checks if not check.ok] == []


def test_the_fast_recipe_trains_like_eager(device, precision):
    if (device, precision) == ("cpu", "fp16"):
        pytest.skip("ORT has few fp16 kernels for the CPU")
    assert_the_fast_recipe_works(LLAMA, "ort", device, precision)


@pytest.mark.parametrize(
    "switches",
    [
        {},
        {"conv_algo_search": "EXHAUSTIVE"},
        {"use_external_gpu_allocator": False},
        {"enable_tuning": True, "max_tuning_duration_ms": 10},
        {"aten_sdpa_fallback": True},
        {"enable_triton": True},
    ],
    ids=lambda switches: "+".join(switches) or "default",
)
def test_gpu_switches_train_like_eager(switches, device, tmp_path):
    from tests.ort.models import Transformer, executed, tokens

    for name in switches:
        if reason := unavailable_reason(name, device):
            pytest.skip(reason)
    module, batch = Transformer().to(device), [tensor.to(device) for tensor in tokens()]
    expected = torch.autograd.grad(module(*batch), list(module.parameters()))
    wrapped = ort.wrap(module, switches, graph_dir=tmp_path)
    wrapped(*batch).backward()
    torch.testing.assert_close([weight.grad for weight in module.parameters()], list(expected), rtol=1e-3, atol=1e-4)
    assert ort.report(wrapped).session["providers"].startswith("CPU") == (device == "cpu")
    assert executed(wrapped)["ShrunkenGather"] > 0
