"""An export is taken from the store if, and only if, it would come out the same."""

import copy
from collections import Counter

import pytest
import torch
from torch import nn

from tests.ort.against_eager import assert_same_training, mend_names, randn, step
from tests.ort.models import VOCABULARY, WIDTH, Formula, Transformer, executed, rows, tokens
from workbench.engine.backends import ort
from workbench.engine.backends.base import Folders
from workbench.engine.backends.ort.backend import Ort

BOTH_CAPTURES = pytest.mark.parametrize("capture", ["trace", "guarded"])
ALL_WORK = {"trace": 1, "translation": 1, "shapes": 1}


@pytest.fixture
def work(monkeypatch, tmp_path):
    """Trains a module beside eager, with a store, and returns how often each stage of the export ran."""
    from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference
    from torch.onnx._internal.torchscript_exporter import utils

    done = Counter()
    for owner, name, stage in (
        (utils, "_create_jit_graph", "trace"),
        (utils, "_optimize_graph", "translation"),
        (SymbolicShapeInference, "infer_shapes", "shapes"),
    ):
        stock = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, _=(stage, stock), **k: done.update(_[:1]) or _[1](*a, **k))

    def train(module, batch=None, **switches):
        done.clear()
        switches = {"ortmodule_cache_dir": tmp_path / "store"} | switches
        train.wrapped = assert_same_training(module, [batch or rows()], tmp_path / "graphs", **switches)
        assert ort.report(train.wrapped).fallback_reason is None
        return dict(done)

    return train


def a_hit(capture):
    return {"trace": 1} if capture == "trace" else {}


@BOTH_CAPTURES
def test_other_weights_and_switches_of_the_session_or_the_optimiser_find_the_export(work, capture):
    batch = tokens()
    assert work(Transformer(), batch, capture=capture) == ALL_WORK
    cold = ort.report(work.wrapped).model_dump(exclude={"recompute_log"})  # whose order is ORT's whim
    assert work(Transformer(), batch, capture=capture) == a_hit(capture)
    assert ort.report(work.wrapped).model_dump(exclude={"recompute_log"}) == cold
    assert executed(work.wrapped)["ShrunkenGather"] == 2
    others = {"enable_cpu_mem_arena": False, "allow_spinning": False, "intra_op_num_threads": 2}
    others |= {"propagate_cast_ops_level": 0, "use_memory_efficient_gradient": True, "memory_optimization_level": 1}
    others |= {"torch_kernels": ["activation"], "skip_frozen_weights": True, "enable_mem_pattern": True}
    assert work(Transformer(), batch, capture=capture, **others) == a_hit(capture)


@BOTH_CAPTURES
@pytest.mark.parametrize("switches", [{"onnx_opset_version": 15}, {"torch_fallback": True}], ids=str)
def test_a_switch_that_the_export_reads_is_part_of_the_key(work, capture, switches):
    work(Formula(torch.mul), capture=capture)
    assert "translation" in work(Formula(torch.mul), capture=capture, **switches)
    assert work(Formula(torch.mul), capture=capture) == a_hit(capture)


@BOTH_CAPTURES
def test_a_switch_that_only_sparse_labels_make_the_export_read(work, capture):
    for module, batch, is_read in ((Formula(torch.mul), rows(), False), (Transformer(), tokens(), True)):
        work(module, batch, capture=capture)
        assert work(module, batch, capture=capture, enable_compute_optimizer=False) == (
            ALL_WORK if is_read else a_hit(capture)
        )


def test_a_subgraph_follows_the_density_of_its_labels(work):
    ids, labels = tokens()
    work(Transformer(), (ids, labels), capture="guarded")
    work(Transformer(), (ids, ids), capture="guarded")
    assert "ShrunkenGather" not in executed(work.wrapped)
    assert work(Transformer(), (ids.flip(0), labels), capture="guarded") == {"trace": 1}


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(VOCABULARY, WIDTH), nn.Linear(WIDTH, 5000)

    def forward(self, ids, labels):
        heads = self.embedding(ids).unflatten(2, (2, -1)).transpose(1, 2)
        attended = nn.functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        logits = self.head(attended.transpose(1, 2).flatten(2))
        return nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


def test_with_the_fused_operators_another_batch_of_the_same_form_finds_the_translation(work):
    ids, labels = tokens()
    assert work(Attending(), (ids, labels), recipe="fast") == ALL_WORK
    assert {"chunked_loss", "fused_attention"} & set(ort.report(work.wrapped).rewrites)
    assert work(Attending(), (ids, labels), recipe="fast") == {}
    assert work(Attending(), (ids.flip(0), labels), recipe="fast") == {"trace": 1}


def rolled_by(shift):
    return Formula(lambda x, row: x.roll(shift, 1) * row)


def scaled_by(factor):
    return Formula(lambda x, row: x * row * factor)


@BOTH_CAPTURES
@pytest.mark.parametrize(
    "pair",
    [
        lambda: (Formula(torch.add), Formula(torch.mul)),
        lambda: (rolled_by(1), rolled_by(2)),
        lambda: (scaled_by(2.0), scaled_by(3.0)),
        lambda: (scaled_by(torch.rand(WIDTH)), scaled_by(torch.rand(WIDTH))),
    ],
    ids=["code", "argument", "number", "tensor"],
)
def test_models_that_print_alike_each_train_as_themselves(work, capture, pair):
    first, second = pair()
    assert str(first) == str(second)
    for module in (first, second):
        work(module, capture=capture)


def test_an_operator_whose_code_dynamo_does_not_see_is_traced_again(work):
    factors = [2.0]
    hidden = torch.compiler.allow_in_graph(lambda x: x * factors[0])
    for factors[0] in (2.0, 3.0):
        assert work(Formula(lambda x, row: hidden(x) * row), capture="guarded") == ALL_WORK


def test_a_custom_function_is_this_processs_own(work):
    class Reversed(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, strength):
            ctx.strength = strength
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            return -ctx.strength * gradient, None

    assert work(Formula(lambda x, row: Reversed.apply(x, 1.0) * row)) == ALL_WORK
    assert work(Formula(lambda x, row: Reversed.apply(x, 2.0) * row)) == {"trace": 1}


@BOTH_CAPTURES
def test_calls_into_pytorch_and_mends_come_back_with_the_graph(work, capture):
    module = Formula(lambda x, row: (x * row).permute(-2, -1) + x.exp().lgamma())
    work(module, capture=capture, torch_fallback=True)
    mends, operators = mend_names(work.wrapped), executed(work.wrapped)
    assert operators["ATen"]
    assert mends
    assert work(module, capture=capture, torch_fallback=True) == a_hit(capture)
    assert (mend_names(work.wrapped), executed(work.wrapped)) == (mends, operators)


def test_a_users_own_symbolic_is_never_taken_on_trust(work):
    from workbench.engine.backends.ort.export.symbolics import symbolic

    work(Formula(lambda x, row: x.neg() * row))
    with symbolic("aten::neg", lambda g, x: g.op("Sub", g.op("Sub", x, x), x), 17):
        assert "translation" in work(Formula(lambda x, row: x.neg() * row))


def test_a_subgraph_from_the_store_is_still_checked(work, monkeypatch):
    from workbench.engine.backends.ort.capture import subgraph

    work(Formula(torch.mul), capture="guarded")
    compared, compare = [], subgraph.compare
    monkeypatch.setattr(subgraph, "compare", lambda *args, **kwargs: compared.append(1) or compare(*args, **kwargs))
    assert work(Formula(torch.mul), capture="guarded") == {}
    assert compared


def test_evaluation_is_not_served_the_training_graph(tmp_path):
    module = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Dropout(0.5))
    wrapped, batch = ort.wrap(module, {"ortmodule_cache_dir": tmp_path}), rows()
    assert (wrapped(*batch) == 0).any()
    torch.testing.assert_close(wrapped.eval()(*batch), module(*batch))


def test_a_backend_reports_the_time_that_the_store_saved_it(tmp_path):
    module, saved = nn.Linear(4, 4), []
    for _ in range(2):
        backend = Ort(copy.deepcopy(module), {"recipe": "fast"}, Folders(artifacts=tmp_path))
        step(backend.model, [randn(3, 4)])
        saved.append(backend.saved_setup_s())
        assert backend.describe().session["export_cache"] == "False"
    assert saved[0] == 0 < saved[1]
