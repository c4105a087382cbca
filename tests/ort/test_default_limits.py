"""Each thing that a trace gets wrong or cannot do is, under the default recipe, as in eager or a clear error."""

import copy
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import workbench
from tests.ort.against_eager import quick_exports as quick_exports
from tests.ort.against_eager import randn


class Net(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.factor, self.table = function, 1, torch.ones(300, 4)
        self.first, self.second, self.norm = nn.Linear(4, 4), nn.Linear(4, 4), nn.BatchNorm1d(4)

    def forward(self, x):
        return self.function(self, self.first(x), x)


class Scaled(torch.autograd.Function):
    """It has an ONNX form, a backward that is not the true one, and an argument that is no tensor."""

    @staticmethod
    def forward(ctx, x, unused, factor):
        ctx.factor = factor
        return x * factor if factor % 2 else (x * factor)[None]

    @staticmethod
    def backward(ctx, gradient):
        return -gradient.reshape(-1, 4) / ctx.factor, None, None

    @staticmethod
    def symbolic(g, x, unused, factor):
        return g.op("Identity", x)


def selection_that_empties(net, h, x):
    return net.second(h[x[:, 0] > 0]).square().sum() + h.sum()


def normalised_twice(net, h, x):
    return (net.norm(h) * net.norm(h).sin()).sum()


def normalised_in_vain(net, h, x):
    net.norm(h)
    return h.sin().sum()


SCALE = partial(Scaled.apply)


def custom_function(net, h, x):
    return SCALE(h, net.second.bias, net.factor).sin().sum()


def checkpointed(reentrant, net, h, x):
    net.activation = h.detach().tanh()
    return checkpoint(lambda h: net.second(h) * net.activation * x, h, use_reentrant=reentrant).sum()


def large_table(net, h, x):
    return (h * net.table[:5]).sin().sum()


def librarys_global(net, h, x):
    return h.sin().sum() * F.grad.factor_of_a_test


def unused_result(net, h, x):
    return h.sin().sum(), net.second(h)


def unused_infinity(net, h, x):
    loss = h.sin().sum()
    return loss, (loss + 200).exp(), h.relu().sqrt(), F.mse_loss(h, h.detach()).sqrt()


def train(model):
    """Between the steps, the loop changes things in ways that are hard to see."""
    seen = []
    for step, shift in enumerate((0, 0.5, -9, 0)):
        model.factor = F.grad.factor_of_a_test = step + 1
        model.table.data.add_(0.1)
        model.first.weight.data = model.first.weight.data * 0.9
        model.zero_grad()
        result = model(randn(5, 4, seed=step) + shift)
        loss = result[0] if isinstance(result, tuple) else result
        loss.backward()
        seen.append((loss, {name: weight.grad for name, weight in model.named_parameters()}))
    del F.grad.factor_of_a_test
    return seen, model.state_dict()


@pytest.mark.parametrize(
    "function",
    [
        *(selection_that_empties, normalised_twice, normalised_in_vain, custom_function, large_table, librarys_global),
        *(unused_result, unused_infinity),
        pytest.param(partial(checkpointed, True), id="reentrant_checkpoint"),
        pytest.param(partial(checkpointed, False), id="checkpoint"),
    ],
)
def test_it_trains_as_in_eager(function):
    model = Net(function)
    torch.testing.assert_close(train(workbench.wrap(copy.deepcopy(model))), train(model), rtol=1e-3, atol=1e-4)


def test_a_result_that_may_go_unused_still_gives_its_gradient():
    def all_used(model):
        loss, root, roots = model(randn(5, 4))
        return [
            torch.autograd.grad(total, model.first.weight, retain_graph=True) for total in (root, loss + roots.sum())
        ]

    model = Net(lambda net, h, x: (h.sin().sum(), h.square().sum().sqrt(), h.exp().sqrt()))
    torch.testing.assert_close(all_used(workbench.wrap(copy.deepcopy(model))), all_used(model))


def test_a_gradient_can_be_retained_where_the_tensor_is_made():
    def kept(net, h, x):
        net.kept = net.second(h)
        net.kept.retain_grad()
        return net.kept.sin().sum()

    wrapped = workbench.wrap(Net(kept))
    wrapped(randn(5, 4)).backward()
    torch.testing.assert_close(wrapped.kept.grad, wrapped.kept.cos())


def test_hooks_run_on_every_step():
    def run(model):
        calls = []
        model.second.register_forward_hook(lambda *_: calls.append("forward"))
        model.second.register_full_backward_hook(lambda _, gradients, __: (gradients[0] * 2,))
        model.first.weight.register_hook(lambda gradient: gradient.clamp(-1, 1))
        return train(model), len(calls)

    model = Net(lambda net, h, x: net.second(h).sin().sum())
    torch.testing.assert_close(run(workbench.wrap(copy.deepcopy(model))), run(model), rtol=1e-3, atol=1e-4)


def hooked_after_a_branch(net, h, x):
    h = net.second(h)
    loss = h.sin().sum()
    if x.sum() < 1e9:
        h.register_hook(torch.neg)
    return loss + h.sum()


def test_a_hook_that_would_miss_a_gradient_is_refused():
    with pytest.raises(RuntimeError, match=r"would miss.*right where the tensor is made"):
        workbench.wrap(Net(hooked_after_a_branch))(randn(5, 4))
    loss, hidden = workbench.wrap(Net(lambda net, h, x: (h.sin().sum(), h)))(randn(5, 4))
    loss.register_hook(torch.neg)
    with pytest.raises(RuntimeError, match="would miss"):
        hidden.register_hook(torch.neg)
    hidden.retain_grad()
    with pytest.raises(RuntimeError, match="retain_grad would miss"):
        loss.backward()


def dropping():
    return workbench.wrap(Net(lambda net, h, x: net.second(F.dropout(h, 0.5) + torch.randn_like(h)).sin().sum()))


def test_a_second_derivative_is_refused():
    x = randn(5, 4).requires_grad_()
    with pytest.raises(RuntimeError, match=r"create_graph=True.*model\.module"):
        torch.autograd.grad(dropping()(x), x, create_graph=True)


def test_a_seed_and_a_retained_graph_repeat_the_dropout_and_the_noise():
    wrapped, gradients = dropping(), []
    for _ in range(2):
        torch.manual_seed(1)
        loss = wrapped(randn(5, 4))
        wrapped(randn(5, 4))  # another pass before this one's backward
        gradients += [torch.autograd.grad(loss, wrapped.first.weight, retain_graph=True) for _ in range(2)]
    torch.testing.assert_close(gradients[1:], gradients[:1] * 3, rtol=0, atol=0)


def test_an_input_that_is_changed_before_backward_is_refused():
    x = randn(5, 4)
    loss = dropping()(x)
    x.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
