"""`capture=guarded` trains as eager mode does, whatever the model's Python does, and keeps the work in ORT."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.ort.against_eager import randn, wrap
from tests.ort.guarded_models import WIDTH, Net, assert_like_eager, outcome, rows
from workbench.engine.backends import ort


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, gradient):
        return 2 * gradient


def branch(net, x):
    return net.a(x).tanh() if x.mean() > 0 else net.b(x) * x.mean().item()


def counter(net, x):
    net.calls += 1
    return net.a(x) * (net.calls if net.calls < 3 else 50)


def moving_teacher(net, x):
    with torch.no_grad():
        net.b.weight.mul_(0.5).add_(net.a.weight, alpha=0.5)
        target = net.b(x)
        net.centre.lerp_(target.mean(0), 0.1)
    return net.norm(net.a(x)) * (target - net.centre) + net.a(x).detach()


def tensor_hook(net, x):
    hidden = net.a(x)
    before = hidden.sin()
    hidden.register_hook(lambda gradient: -gradient)
    return net.b(hidden) + before


def views_across_a_break(net, x):
    copied, column, hidden = x.clone(), x[:, 0], net.a(x.sin())
    top, turned = hidden[:2], hidden.t().sin()
    torch._dynamo.graph_break()
    copied.zero_()
    column.add_(1)
    return turned.t().view(-1).sum() + top.sum() + copied


def write_through_a_view(net, x):
    hidden = net.a(x)
    hidden[:, :2].mul_(3)
    return net.b(hidden).relu_()


def routed_experts(net, x):
    result = torch.zeros_like(x)
    for sign, expert in ((1, net.a), (-1, net.b)):
        chosen = (sign * x[:, 0] > 2).nonzero()[:, 0]
        if len(chosen):
            result = result.index_add(0, chosen, expert(x[chosen]))
    return result


MODELS = {
    "branch_and_item": lambda: Net(branch),
    "counter": lambda: Net(counter, calls=0),
    "moving_teacher": lambda: Net(moving_teacher, centre=torch.zeros(WIDTH), norm=nn.BatchNorm1d(WIDTH)),
    "tensor_hook": lambda: Net(tensor_hook),
    "views_across_a_break": lambda: Net(views_across_a_break),
    "write_through_a_view": lambda: Net(write_through_a_view),
    "routed_experts": lambda: Net(routed_experts),
    "custom_function": lambda: Net(lambda net, x: net.b(Doubled.apply(net.a(x)))),
    "noise": lambda: Net(lambda net, x: net.b(net.a(x) + torch.randn_like(x)) * torch.rand(len(x), 1)),
    "sizes": lambda: Net(lambda net, x: net.a(x)[: (len(x) + 1) // 2] * len(x) ** -0.5 + torch.arange(len(x)).sum()),
    "spectral_norm_twice": lambda: Net(
        lambda net, x: net.c(net.c(x)), c=nn.utils.parametrizations.spectral_norm(nn.Linear(WIDTH, WIDTH))
    ),
    "checkpoint": lambda: Net(lambda net, x: checkpoint(net.b, net.a(x), use_reentrant=False)),
    "bidirectional_lstm": lambda: Net(lambda net, x: net.c(x[:, None])[0], c=nn.LSTM(WIDTH, 2, bidirectional=True)),
}


@pytest.fixture
def exports(monkeypatch):
    """Gains an item for each export."""
    from workbench.engine.backends.ort.export import stored_exports

    found, export = [], stored_exports.exported
    monkeypatch.setattr(stored_exports, "exported", lambda *args: found.append(1) or export(*args))
    return found


@pytest.mark.parametrize("name", MODELS)
def test_it_trains_as_eager_does_with_all_the_arithmetic_in_ort(name):
    report = ort.report(assert_like_eager(MODELS[name]()))
    assert report.ort_share == 1
    assert report.fallback_reason is None


def test_what_the_loop_changes_takes_effect_and_a_schedule_is_exported_only_twice(exports):
    def between(module, step):
        module.temperature = 1.0 + step
        if step == 4:
            assert len(exports) == 2  # for the first value, then with the number as an input
            module.b.requires_grad_(False)
            module.a.register_forward_hook(lambda layer, args, output: output + 1)

    net = Net(lambda net, x: net.b(net.a(x)) / net.temperature, temperature=1.0)
    assert_like_eager(net, rows(*[3] * 5), between)


def test_batch_sizes_and_lengths_share_one_export(exports):
    net = Net(lambda net, x: net.a(net.c(x)).view(len(x) * x.shape[1], -1), c=nn.Embedding(9, WIDTH))
    assert_like_eager(net, [torch.randint(9, shape) for shape in ((3, 3), (2, 7), (5, 4), (4, 6))])
    assert len(exports) == 1


def test_a_graph_that_dynamo_captures_again_is_not_exported_again(exports):
    def remembering(net, x):
        net.seen.append(len(net.seen))
        return net.a(x)

    wrapped = assert_like_eager(Net(remembering, seen=[]))
    assert wrapped.seen == [0, 1, 2]
    assert len(exports) == 1


def test_numpy_keeps_its_own_random_numbers():
    net = Net(lambda net, x: net.a(x) * torch.from_numpy(np.random.rand(WIDTH)).float())
    assert_like_eager(net, rows(3, 3))


def test_dropout_follows_the_mode_even_where_no_gradient_flows():
    wrapped = wrap(Net(lambda net, x: F.dropout(net.a(x), 0.5, net.training)), recipe="safe")
    x = randn(500, WIDTH)
    assert 0.4 < (wrapped(x) == 0).float().mean() < 0.6
    with torch.no_grad():
        assert 0.4 < (wrapped(x) == 0).float().mean() < 0.6
        torch.testing.assert_close(wrapped.eval()(x), wrapped.module(x))


def test_the_wrapper_stands_in_for_its_module_and_can_be_copied():
    net = Net(lambda net, x: net.a(x), note="kept")
    wrapped, x = wrap(net, recipe="safe"), rows(3)[0]
    expected = outcome(wrapped, x)
    assert (list(wrapped.state_dict()), wrapped.note, wrapped.module) == (list(net.state_dict()), "kept", net)
    other = copy.deepcopy(wrapped)
    net.a.weight = nn.Parameter(torch.zeros(WIDTH, WIDTH))
    torch.testing.assert_close(outcome(other, x)["gradients"], expected["gradients"])
    torch.testing.assert_close(wrapped(x), net.a.bias.expand(3, -1))


def test_checking_a_graph_leaves_no_trace_on_weights_or_their_hooks():
    net, seen = Net(lambda net, x: net.a(x)), []
    net.a.weight.register_hook(seen.append)
    wrap(net, recipe="safe")(rows(3)[0])
    assert (seen, net.a.weight.grad) == ([], None)


def test_a_bad_batch_raises_the_models_own_error_and_is_not_held_against_ort():
    wrapped = wrap(Net(lambda net, x: net.a(net.c(x)), c=nn.Embedding(9, WIDTH)), recipe="safe")
    wrapped(torch.tensor([1, 2]))
    with pytest.raises(IndexError, match="out of range"):
        wrapped(torch.tensor([1, 20]))
    wrapped(torch.tensor([1, 2]))
    assert ort.report(wrapped).in_pytorch == ()


def test_a_subgraph_is_checked_when_a_size_first_changes_and_then_no_more():
    wrapped, counts = wrap(Net(lambda net, x: net.a(x)), recipe="safe"), []
    for x in rows(3, 3, 5, 4):
        wrapped(x)
        counts.append(ort.checks_made(wrapped))
    assert counts == [1, 1, 2, 2]
