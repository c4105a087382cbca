"""Each instrument against a quantity that is known."""

import subprocess
import sys

import psutil
import pytest
import torch

from tests.runner import models
from tests.runner.helpers import MODELS, said
from workbench.runner import Watch
from workbench.runner.pool import shared_pool

MIB = 1 << 20


@pytest.mark.usefixtures("without_profiles")
def test_sleeps_land_in_their_phases_and_fetching_is_not_timed(compare):
    eager = compare(":sleeps", "eager", budget=0.6, grad_accum=2).variants[0]
    timing = eager.timing
    assert timing.forward_ms > 38
    assert timing.backward_ms > max(76, timing.forward_ms)
    assert timing.optimizer_ms < timing.forward_ms
    assert 120 <= eager.step_ms < 320  # With fetching it could not be under 320.
    assert timing.forward_ms + timing.backward_ms + timing.optimizer_ms == pytest.approx(eager.step_ms, rel=1e-3)
    assert eager.samples_per_s == pytest.approx(20 / eager.step_ms * 1000)


def test_planted_activations_are_seen_under_both_backends(compare):
    for variant in compare(":holds_64_mib").variants:
        memory = variant.memory
        assert memory.activation_bytes == pytest.approx(64 * MIB, rel=0.05)
        assert memory.peak_bytes > memory.idle_bytes + 64 * MIB
        start, forward, backward, optimizer = memory.timeline
        weights = 64 * 256 * 4
        assert [point.gradients_bytes for point in memory.timeline] == [0, 0, weights, weights]
        assert (start.weights_bytes, optimizer.optimizer_bytes) == (weights, 2 * weights + 4)
        assert backward.activations_bytes < 0.05 * forward.activations_bytes


def test_the_peak_is_what_a_script_of_ones_own_would_reach(compare):
    script = f"""
import re, runpy, torch
model, batches = runpy.run_path({str(MODELS)!r})["holds_64_mib"]()
optimizer = torch.optim.AdamW(model.parameters())
for batch in batches:
    model(batch).backward(); optimizer.step(); optimizer.zero_grad()
print(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
"""
    bare = int(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout) * 1024
    assert compare(":holds_64_mib", "eager").variants[0].memory.peak_bytes == pytest.approx(bare, rel=0.1)


def test_a_module_in_eval_mode_trains_and_is_measured(compare):
    ort = compare(":in_eval_mode").variants[1]
    assert (ort.status, ort.parity.verdict) == ("ok", "match")
    assert ort.memory.activation_bytes > 0


@pytest.mark.usefixtures("without_profiles")
def test_steps_trains_exactly_that_far_and_saves_the_weights(compare, tmp_path):
    result = compare(":ordinary", steps=9, optimizer="sgd", lr=0.05, grad_accum=2, seed=5, save_weights=tmp_path / "w")
    torch.manual_seed(5)
    model, batches = models.ordinary()
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.05), []
    for step in range(9):
        loss = sum(model(*batches[(2 * step + part) % len(batches)]) for part in range(2)) / 2
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    for variant in result.variants:
        assert variant.losses == pytest.approx(losses, rel=1e-4)
        assert variant.weights == str(tmp_path / "w" / f"{variant.name}.pt")
        torch.testing.assert_close(torch.load(variant.weights), model.state_dict())


@pytest.mark.usefixtures("without_profiles")
def test_a_single_step_still_gives_an_interval(compare):
    ort = compare(":ordinary", steps=1).variants[1]
    assert len(ort.losses) == 1
    assert ort.speedup.low < ort.speedup.ratio < ort.speedup.high


def test_waiting_workers_are_stopped_and_each_series_has_fresh_ones(compare):
    seen = {}

    def look(progress):
        if progress.activity.startswith("Timing"):
            warm = {server.pid for server in shared_pool()._servers.values()}
            for worker in psutil.Process().children(recursive=True):
                own = [parent.pid in warm for parent in worker.parents()[:3]]
                if own == [False, False, True]:  # Between lie the built workload and the backend's server.
                    seen.setdefault(worker.pid, []).append(worker.status())

    result = compare(":ordinary", "eager", "eager", budget=3, watch=Watch(on_progress=look))
    assert [variant.name for variant in result.variants] == ["eager", "eager#2"]
    assert len(seen) >= result.variants[0].timing.processes >= 3
    assert sum("stopped" in states for states in seen.values()) >= 3
    assert not any("sleeping" in states for states in seen.values())


def test_switches_show_their_effect_and_recompute_its_saving(compare):
    recompute = "ort:memory_optimization_level=1,enable_label_sparse_optimizer=false,"
    recompute += "allow_spinning=false,onnx_prefix=mine"
    result = compare("bert", "ort", recompute, size="tiny")
    stock, tuned = result.variants
    assert {name: switch.effect for name, switch in tuned.switches.items()} == {
        "memory_optimization_level": "applied",
        "enable_label_sparse_optimizer": "no_effect",
        "allow_spinning": "applied",
        "onnx_prefix": "unknown",
    }
    assert "labels are 100% dense" in tuned.switches["enable_label_sparse_optimizer"].reason
    assert tuned.memory.activation_bytes < 0.5 * stock.memory.activation_bytes
    assert tuned.parity.verdict == "match"
    assert result.record.variants[0].recompute_plans
    assert result.record.variants[0].operators


def test_a_default_value_has_an_effect_only_where_it_overrules_the_recipe(compare):
    variant = "ort:recipe=fast,capture=trace,allow_spinning=true,use_static_shape=false"
    [result] = compare("mlp", variant, size="tiny", steps=2).variants
    assert {name: switch.effect for name, switch in result.switches.items()} == {
        "recipe": "applied",
        "capture": "applied",
        "allow_spinning": "applied",
        "use_static_shape": "no_effect",
    }


@pytest.mark.usefixtures("without_profiles")
def test_label_sparsity_is_named_as_the_cause(compare):
    result = compare("bert-mlm", "ort", "ort:enable_label_sparse_optimizer=false", size="tiny")
    assert "ShrunkenGather" in result.variants[1].switches["enable_label_sparse_optimizer"].reason
    assert "Label sparsity is at work in ort:" in said(result)
    assert result.variants[0].tokens_per_s > result.variants[0].samples_per_s


def test_a_function_from_the_calling_process_is_a_model(compare, home):
    width = 7

    def factory():
        return torch.nn.Linear(width, 1), [(torch.randn(3, width), torch.ones(3, 1))], torch.nn.MSELoss()

    result = compare(factory)
    assert result.ok
    assert result.record.workload.parameters == width + 1
    assert "only 1 different batch" in result.variants[1].parity.reason
    assert {path.suffix for path in (home / "comparisons").rglob("*") if path.is_file()} <= {
        ".json",
        ".onnx",
        ".txt",
        ".lock",
    }


def test_compile_is_a_backend(compare):
    compiled = compare(":quick_to_compile", "eager", "compile").variants[1]
    assert (compiled.status, compiled.parity.verdict, compiled.graphs) == ("ok", "match", {})
    assert compiled.setup_s > 0


def test_backends_are_measured_on_the_same_batch(compare):
    for variant in compare(":uneven_batches").variants:
        assert variant.memory.activation_bytes == pytest.approx(1.5 * MIB, rel=0.05)  # 6 × 256 rows of 1 KiB


@pytest.mark.usefixtures("without_profiles")
def test_unequal_warm_up_leaves_the_variants_on_the_same_batches(compare):
    first, second = compare(":warms_up_longer_the_second_time", "eager", "eager", steps=14).record.variants
    assert second.series[1].untimed_steps > first.series[1].untimed_steps
    for ours, theirs in zip(first.series, second.series, strict=True):
        assert [turn.samples for turn in ours.turns] == [turn.samples for turn in theirs.turns]


@pytest.mark.usefixtures("without_profiles")
@pytest.mark.parametrize(("dear_s", "count"), [(1000, 2), (1, 1)])
def test_steps_longer_than_the_budget_still_give_an_interval(compare, monkeypatch, dear_s, count):
    monkeypatch.setattr("workbench.runner.plan.DEAR_LAUNCH_S", dear_s)
    result = compare(":slow_to_start", "eager", "eager", budget=0.01)
    series = result.record.variants[1].series
    assert len(series) == count and len(series[-1].turns) >= 4
    assert result.variants[1].speedup is not None
