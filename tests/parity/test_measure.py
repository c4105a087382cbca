"""The one measure of "the same training", against differences of a known size."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional

from workbench.engine.parity.calls import Call
from workbench.engine.parity.dropout import DropoutOff
from workbench.engine.parity.outcome import sketch
from workbench.engine.parity.periodic import Checked
from workbench.engine.parity.reference import Reference, coarse_eps
from workbench.engine.parity.state import Snapshot
from workbench.experiment.tolerance import excess


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def wrong(module, eager, other, *inputs, eps=0.0):
    def outcome(run):
        return Call(run, inputs, {}, dict(module.named_parameters())).outcome

    gaps = Reference(eps).gaps(outcome(other), outcome(eager), lambda: outcome(eager))
    return {value.name for value in excess(gaps)}, gaps


def scaled_gradient(tensor, factor):
    return tensor.detach() + (tensor - tensor.detach()) * factor


@pytest.mark.parametrize("shape", [(7,), (1024,), (300, 1024), (513, 777)])
@pytest.mark.parametrize("kind", ["noise", "one entry", "one row", "constant"])
def test_two_sketches_lie_as_far_apart_as_their_tensors(shape, kind):
    tensor, error = torch.randn(shape), torch.zeros(shape)
    if kind == "noise":
        error.normal_()
    else:
        {"one entry": error.view(-1)[3:4], "one row": error[-1:], "constant": error}[kind].fill_(1)
    distance = sketch(tensor).distance(sketch(tensor + 1e-3 * error))
    assert distance == pytest.approx(1e-3 * float(error.norm()), rel=1e-3 if len(shape) == 1 else 0.08)


def test_nan_and_infinity_count_only_where_the_other_side_has_none():
    values = torch.tensor([1.0, math.nan, -math.inf, 2.0])
    assert sketch(values).distance(sketch(values + 1)) == pytest.approx(2**0.5)
    for other in (values.nan_to_num(0), values.roll(1), values.abs(), values[:3]):
        assert sketch(values).distance(sketch(other)) == math.inf


def test_eagers_own_error_over_a_large_vocabulary_is_forgiven_and_no_more():
    layer, x, labels = nn.Linear(16, 400_000), torch.randn(6, 16), torch.zeros(6, dtype=torch.long)
    with torch.no_grad():  # One likely word, beside which the others' shares drown in a sum in float32.
        layer.weight.mul_(0.05)
        layer.bias.zero_()[0] = 17.0

    def eager(x):
        return functional.cross_entropy(layer(x).float(), labels)

    def exact(x, factor=1.0):
        logits = functional.linear(x, scaled_gradient(layer.weight, factor), layer.bias)
        return functional.cross_entropy(logits.double(), labels).float()

    names, gaps = wrong(layer, eager, exact, x)
    eagers_error = gaps.gradients["weight"].rounding / gaps.gradients["weight"].size
    assert (names, eagers_error > 1e-3) == (set(), True)
    assert wrong(layer, eager, lambda x: exact(x, 1 + 3 * eagers_error), x)[0] == {"weight"}


@pytest.mark.parametrize(("at_kink", "found"), [(1e-8, set()), (1e-2, {"0.weight", "0.bias"})])
def test_an_activation_may_cross_a_kink_only_if_it_lies_within_rounding_of_it(at_kink, found):
    net, x = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 1)), torch.randn(4, 8)
    shift = torch.zeros(4, 8)
    shift[0, 0] = -net[0](x)[0, 0].item() + max(at_kink, 1e-7)
    other_side = torch.ones(4, 8).index_put_((torch.tensor(0), torch.tensor(0)), torch.tensor(0.0))

    def run(x, mask=1):
        hidden = (net[0](x) + shift).relu()
        return net[1](hidden.detach() + (hidden - hidden.detach()) * mask).sum()

    names, gaps = wrong(net, run, lambda x: run(x, other_side), x)
    assert gaps.gradients["0.weight"].error > 0.01 * gaps.gradients["0.weight"].size
    assert names == found


def test_a_thousandth_is_found_in_a_network_with_kinks():
    net, x = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 4)), torch.randn(16, 32)
    names, _ = wrong(net, net, lambda x: net[1:](scaled_gradient(net[0](x), 1.001)), x)
    assert names == {"0.weight", "0.bias"}


@pytest.mark.parametrize(("factor", "is_wrong"), [(1.0, False), (1.2, True)])
def test_bfloat16_is_judged_by_its_own_rounding(factor, is_wrong):
    net = nn.Sequential(*(layer for _ in range(6) for layer in (nn.Linear(64, 64), nn.LayerNorm(64), nn.GELU())))

    def eager(x):
        with torch.autocast("cpu", torch.bfloat16):
            return net(x).float()

    x, eps = torch.randn(32, 64), coarse_eps([torch.bfloat16])
    assert bool(wrong(net, eager, lambda x: scaled_gradient(net(x), factor), x, eps=eps)[0]) == is_wrong


STEPS = 0


def test_a_snapshot_undoes_a_pass_and_copies_only_the_weights_that_it_changes():
    class Moving(nn.Linear):
        def forward(self, x):
            global STEPS
            STEPS += 1
            self.history.append(STEPS)
            self.bias.data.mul_(0.5)
            return super().forward(x + torch.rand(()))

    module = Moving(2, 2).requires_grad_(False)
    module.history, results = [], []
    for _ in range(2):
        with Snapshot(module) as snapshot, snapshot.watch():
            results.append(module(torch.ones(2)))
            assert {number.name for number in snapshot.moved()} == {"STEPS", "history"}
        assert [id(weight) for weight in snapshot.weights()] == [id(module.bias)]
    assert (STEPS, module.history, torch.equal(*results)) == (0, [], True)


def test_dropout_is_off_only_within_the_block():
    layer, x = nn.Dropout(0.5), torch.ones(100)
    with DropoutOff(layer) as dropout:
        assert (layer(x).tolist(), dropout.found) == (x.tolist(), True)
    assert layer(x).min() == 0


def test_a_sparse_gradient_has_the_sketch_of_its_dense_form():
    table = nn.Embedding(5000, 48, sparse=True)
    table(torch.tensor([3, 4999, 3, 2000])).sin().sum().backward()
    sparse, dense = sketch(table.weight.grad, 2), sketch(table.weight.grad.to_dense(), 2)
    assert (sparse.distance(dense), sparse.norm) == (pytest.approx(0, abs=1e-9), pytest.approx(dense.norm))


def test_check_every_turns_off_the_dropout_that_a_layer_holds():
    class Stacked(nn.LSTM):
        def forward(self, x):
            return super().forward(x)[0].sum()

    module = Stacked(3, 3, num_layers=2, dropout=0.5)
    assert Checked(module, module, module, lambda x: module(x), 1, "")(torch.randn(4, 2, 3)).requires_grad
    assert module.dropout == 0.5
