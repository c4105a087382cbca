"""What a guarded variant reports: ORT's share, the operator at fault, and graphs and profiles of several subgraphs."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.ort.against_eager import executed, mend_names, randn, wrap
from tests.ort.guarded_models import WIDTH, Net, assert_like_eager, outcome, rows
from workbench.engine.backends import ort
from workbench.results import graphs


class Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return x @ weight

    @staticmethod
    def backward(ctx, gradient):
        x, weight = ctx.saved_tensors
        return gradient @ weight.T, x.T @ gradient


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        hidden = F.gelu(self.first(x))
        return self.second(hidden) if hidden.isfinite().all() else hidden


@pytest.fixture
def wrong_sine(monkeypatch):
    """Has ORT compute a cosine for each sine."""
    from workbench.engine.backends.ort import hooks

    def spoil(model, setup):
        for node in model.graph.node:
            node.op_type = "Cos" if node.op_type == "Sin" else node.op_type

    monkeypatch.setattr(hooks, "AFTER_SHAPES", [*hooks.AFTER_SHAPES, spoil])


def test_an_operator_that_ort_cannot_build_goes_to_pytorch_alone():
    net = Net(lambda net, x: net.b(net.a(x).lgamma()).tanh())
    report = ort.report(assert_like_eager(net, torch_fallback=False))
    (place,) = report.in_pytorch
    assert (place.operator, Path(place.file).name) == ("lgamma", Path(__file__).name)
    assert "lgamma()" in place.source and place.reason.startswith("ORT fails on it")
    assert (report.ort_share, report.graph_count) == (1, 2)


def test_an_operator_that_ort_gets_wrong_is_found_in_every_layer(wrong_sine):
    report = ort.report(assert_like_eager(Net(lambda net, x: net.b(net.a(x).sin()).sin())))
    assert {place.operator for place in report.in_pytorch} == {"sin"}
    assert all("differs from PyTorch's" in place.reason for place in report.in_pytorch)
    assert report.ort_share == 1


def test_a_wrong_operator_is_found_behind_dropout(wrong_sine):
    wrapped = wrap(Net(lambda net, x: F.dropout(net.a(x)).sin()), recipe="safe")
    wrapped(rows(3)[0])
    assert [place.operator for place in ort.report(wrapped).in_pytorch] == ["sin"]


@pytest.mark.parametrize("capture", ["trace", "guarded"])
@pytest.mark.parametrize(("columns", "share"), [(WIDTH, 2 / 3), (6 * WIDTH, 1 / 4)])
def test_the_share_is_that_of_the_products_and_under_half_is_a_fallback(capture, columns, share):
    net = Net(lambda net, x: Product.apply(net.b(net.a(x)), net.c), c=nn.Parameter(randn(WIDTH, columns)))
    report = ort.report(assert_like_eager(net, capture=capture))
    assert report.ort_share == pytest.approx(share)
    assert report.in_pytorch[0].share == pytest.approx(1 - share)
    assert report.in_pytorch[0].file == __file__
    assert (report.fallback_reason or "").startswith("ORT ran 25%") == (share < 0.5)


def test_the_share_follows_the_steps_when_code_that_is_not_captured_takes_over():
    @torch.compiler.disable
    def apart(net, x):
        return net.b(net.b(net.b(x)))

    wrapped = wrap(Net(lambda net, x: apart(net, net.a(x)) if net.late else net.a(x).tanh(), late=False), recipe="safe")
    for step in range(40):
        if step == 20:
            assert ort.report(wrapped).ort_share == 1
            wrapped.late = True
        outcome(wrapped, rows(3)[0])
    report = ort.report(wrapped)
    assert report.ort_share == pytest.approx(1 / 4)
    assert "net.b(net.b(net.b(x)))" in report.in_pytorch[0].source


def test_kernels_that_were_asked_for_lower_the_share_but_are_no_fallback():
    wrapped = wrap(nn.Conv1d(WIDTH, WIDTH, 3), torch_kernels="convolution")
    outcome(wrapped, randn(2, WIDTH, 5))
    report = ort.report(wrapped)
    assert (report.ort_share, report.fallback_reason) == (0, None)


def test_several_subgraphs_give_one_graph_one_profile_and_one_list_of_plans(tmp_path):
    switches = {"recipe": "safe", "memory_optimization_level": 1, "intra_op_num_threads": 1}
    module = nn.Sequential(Block(), Block())
    wrapped = ort.wrap(module, switches, graph_dir=tmp_path / "graphs", profile_prefix=tmp_path / "profile")
    for x in rows(3, 3, 3):
        outcome(wrapped, x)
    report, files = ort.report(wrapped), ort.graph_files(wrapped)
    assert report.graph_count == 4
    assert [place.reason for place in report.in_pytorch] == ["a Python branch depends on a tensor"]
    assert sorted((tmp_path / "graphs").iterdir()) == sorted(files.values()) and len(files) == 5

    layers = {"0.first", "0.second", "1.first", "1.second"}
    assert {node.module for node in graphs.load(files["exported"]).nodes if node.op == "Gemm"} == layers
    times = graphs.read_ort_profile(ort.end_profiling(wrapped), graphs.load(files["execution"]), 3, tmp_path / "t")
    products = {(time.module, time.phase): time.calls for time in times if time.operator in ("Gemm", "FusedGemm")}
    assert all(products[layer, "forward"] == 1 and products[layer, "backward"] >= 1 for layer in layers)
    plans = graphs.recompute_plans(report.recompute_log)
    assert len(plans) == len({plan.id for plan in plans})


def test_recompute_reaches_a_subgraph(tmp_path):
    net = Net(lambda net, x: net.b(F.gelu(net.a(x))))
    wrapped = assert_like_eager(net, graph_dir=tmp_path, memory_optimization_level=1)
    assert graphs.summarize(graphs.load(ort.graph_files(wrapped)["execution"])).recomputed > 0


@pytest.mark.parametrize("own_loss", [True, False])
def test_label_sparsity_reaches_a_subgraph(tmp_path, own_loss):
    def forward(net, x):
        labels = torch.where(x[:, 0] > 0, 1, -100)
        return (net.loss if own_loss else F.cross_entropy)(net.a(x[None]).view(-1, WIDTH), labels)

    net, batches = Net(forward, loss=nn.CrossEntropyLoss()), [randn(size, WIDTH) for size in (12, 9)]
    wrapped = assert_like_eager(net, batches, graph_dir=tmp_path, loss_as_submodule=not own_loss)
    assert "ShrunkenGather" in executed(wrapped)
    assert ort.report(wrapped).label_density == pytest.approx(float((batches[0][:, 0] > 0).float().mean()))


def test_backward_leaves_alone_an_output_that_forward_also_reads():
    def forward(net, x):
        hidden = net.a(x).sin().clamp(-0.5, 0.5)
        return hidden, net.b(hidden.exp()).sin().sum()

    net, x = Net(forward), randn(64, WIDTH)
    wrapped = wrap(net)
    hidden, loss = wrapped(x)
    loss.backward()
    torch.testing.assert_close(hidden, net.a(x).sin().clamp(-0.5, 0.5))
    assert "borrowed_output" in mend_names(wrapped)
