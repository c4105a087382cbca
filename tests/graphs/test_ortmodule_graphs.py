"""The library on what the real ORTModule writes."""

import json
from collections import Counter

import onnx
import pytest
import torch

from tests.graphs.building import counts, scrambled, with_insertion
from tests.graphs.training import LAYERS, ROWS, STEPS, WIDTH, train
from workbench.engine import workloads
from workbench.engine.backends.torch_profile import profile_torch
from workbench.errors import InputError
from workbench.experiment.observations import STAGES
from workbench.experiment.workload import WorkloadSpec
from workbench.results import graphs


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpt2")
    workload = workloads.build(WorkloadSpec(model="gpt2", size="tiny"))
    batch = next(workload.batches())
    module = workload.module
    eager = profile_torch(module, lambda: workload.loss(module, batch), torch.Tensor.backward, 1, folder / "torch.json")
    run = train(folder, module, lambda call: workload.loss(call, batch))
    run.times = eager, graphs.read_ort_profile(run.profile, run.graphs["execution"], 1, folder / "ort.json")
    return run


def test_the_fusion_is_told_in_words(gpt2):
    found = graphs.diff(gpt2.graphs["post_processed"], gpt2.graphs["pre_grad"])
    (change,) = [change for change in found.changes if "Gelu" in change.text]
    assert change.module == "model.transformer.h.{0–1}.mlp.act"
    assert change.text == "8 nodes became one FastGelu, in each of 2 layers."
    assert found.changes[-1].minor and not change.minor


@pytest.mark.parametrize("stage", STAGES)
def test_real_graphs_are_matched_without_names(gpt2, stage):
    proto = onnx.load(gpt2.files[stage])
    assert counts(proto, scrambled(proto, 0)) == (0, 0, 0)
    softmax = next(index for index, node in enumerate(proto.graph.node) if node.op_type == "Softmax")
    assert counts(proto, scrambled(with_insertion(proto, softmax, "Relu"), 0)) == (1, 0, 0)


@pytest.mark.parametrize("stage", STAGES)
def test_every_node_is_put_in_a_module_that_exists(trained, gpt2, stage):
    for run in (trained, gpt2):
        assert {node.module for node in run.graphs[stage].nodes} <= dict(run.module.named_modules()).keys()


def test_summaries_count_both_passes(trained):
    exported, execution = (graphs.summarize(trained.graphs[stage]) for stage in ("exported", "execution"))
    assert (exported.backward, exported.fused, exported.callbacks) == (0, 0, 1)
    assert (execution.callbacks, execution.recomputed) == (2, 0)
    assert execution.fused == 2 * LAYERS
    assert execution.nodes == len(onnx.load(trained.files["execution"]).graph.node)
    assert all(node.backward for node in trained.graphs["execution"].nodes if node.op.endswith("Grad"))


def test_fingerprints_agree_despite_dropout_seeds(trained, tmp_path):
    def seeded(seed):
        torch.manual_seed(seed)
        run = train(tmp_path / str(seed), memory_optimization_level=1)
        nodes = onnx.load(run.files["execution"]).graph.node
        seeds = [each.i for node in nodes for each in node.attribute if each.name == "seed"]
        return seeds, {stage: graphs.summarize(graph).fingerprint for stage, graph in run.graphs.items()}

    (seeds, fingerprints), (other_seeds, others) = seeded(1), seeded(2)
    assert seeds != other_seeds and fingerprints == others
    assert fingerprints["execution"] != graphs.summarize(trained.graphs["execution"]).fingerprint


def test_a_listed_plan_recomputes_what_it_says(trained, tmp_path):
    (plan,) = [plan for plan in trained.plans if plan.subgraph == "Gelu"]
    assert (plan.count, plan.saved_bytes, plan.active) == (LAYERS, LAYERS * ROWS * 4 * WIDTH * 4, False)
    run = train(tmp_path, recompute_plans=(plan.id,))
    assert [other.id for other in run.plans if other.active] == [plan.id]
    assert graphs.summarize(run.graphs["execution"]).recomputed == LAYERS
    (change,) = graphs.diff(trained.graphs["execution"], run.graphs["execution"]).changes
    assert change.module == "layers.{0–2}.mlp.1"
    assert change.text == "One Gelu is recomputed in the backward pass, in each of 3 layers."


def test_the_profile_holds_every_node_once_a_step_and_only_the_last_steps(trained, tmp_path):
    graph, trace = trained.graphs["execution"], tmp_path / "trace.json"
    times = graphs.read_ort_profile(trained.profile, graph, 2, trace)
    calls = Counter()
    for row in times:
        calls[row.operator] += row.calls
    assert calls == Counter(node.op for node in graph.nodes if node.op != "YieldOp")
    rows = {(row.operator, row.module, row.phase) for row in times}
    assert {("ATen embedding", "embed", "forward"), ("GeluGrad", "layers.1.mlp.1", "backward")} <= rows

    kernels = [event for event in json.loads(trained.profile.read_text()) if event["name"].endswith("_kernel_time")]
    assert sum(row.ms for row in times) == pytest.approx(sum(e["dur"] for e in kernels[len(kernels) // STEPS :]) / 2000)
    events = json.loads(trace.read_text())["traceEvents"]
    assert [e["name"] for e in events if e["name"].endswith(" pass")] == ["forward pass", "backward pass"] * 2
    assert len(events) == 4 + 2 * calls.total()


def test_a_profile_that_is_too_short_or_unfinished_is_refused(trained, tmp_path):
    graph, cut = trained.graphs["execution"], tmp_path / "cut.json"
    with pytest.raises(InputError, match="holds 3 training steps"):
        graphs.read_ort_profile(trained.profile, graph, STEPS + 1, tmp_path / "trace.json")
    cut.write_text(trained.profile.read_text()[:500])
    with pytest.raises(InputError, match="not a finished"):
        graphs.read_ort_profile(cut, graph, 1, tmp_path / "trace.json")


@pytest.mark.parametrize("family", ["GELU", "loss", "normalisation", "embedding", "matrix multiply", "dropout"])
def test_both_profilers_put_a_family_in_the_same_modules(gpt2, family):
    eager, ort = (
        {(row.module, row.phase) for row in times if graphs.operator_family(row.operator) == family}
        for times in gpt2.times
    )
    assert eager == ort
    assert {phase for _, phase in ort} == {"forward", "backward"}
