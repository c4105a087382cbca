"""Gradient stops, submodules' own modes and BatchNorm's statistics are as in eager mode."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from tests.ort.against_eager import Formula, assert_same_training, executed, mend_names, randn, step, wrap
from tests.ort.against_eager import quick_exports as quick_exports
from workbench.engine.backends import ort

BATCHES = [(randn(5, 4),), (randn(3, 4, seed=2) + 1,)]


class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, gradient):
        return 2 * gradient


def under(manager, function):
    def formula(h, w):
        with manager():
            target = function(h, w)
        return target * h * w

    return formula


def plain_call(h, w):
    before = torch.is_grad_enabled()
    torch.set_grad_enabled(False)
    target = h * w
    torch.set_grad_enabled(before)
    return target * h.sin()


def nested(h, w):
    with torch.no_grad():
        scale = h.exp()
        with torch.enable_grad():
            inner = h * w
        return inner, inner * scale


def changed_in_place(h, w):
    with torch.no_grad():
        h.clamp_(-0.5, 0.5)
        h[:, 0] = 2
    return h * w


def inference(h, w):
    with torch.inference_mode():
        target = h * w
    return (h - target.clone()) * w


STOPS = {
    "detach": lambda h, w: h * w * h.detach() - (-w).exp() * w.detach(),
    "detach in place": lambda h, w: h * (h * w).detach_(),
    "data": lambda h, w: h * w * h.data * w.data,
    "no_grad": under(torch.no_grad, lambda h, w: torch.cat([h, h * w]).sum(0) + h.T.sum()),
    "operators that return their input": under(torch.no_grad, lambda h, w: h.float().contiguous() * w.to(h.dtype)),
    "a view": under(torch.no_grad, lambda h, w: h[:1]),
    "a Function": under(torch.no_grad, lambda h, w: Double.apply(h)),
    "an operator with no gradient in ORT": under(lambda: torch.set_grad_enabled(False), lambda h, w: h.cumsum(1)),
    "decorator": lambda h, w: h * torch.no_grad()(torch.mul)(h, w),
    "plain call": plain_call,
    "nested": nested,
    "changed in place": changed_in_place,
    "inference_mode": inference,
}
HARMLESS = {
    "no weight behind it": under(torch.no_grad, lambda h, w: torch.arange(h.shape[1]).to(h.dtype).detach()),
    "gradients stay on": under(lambda: torch.set_grad_enabled(torch.is_grad_enabled()), torch.mul),
    "only compared": lambda h, w: h * w * (h.detach() > 0) + w.data.new_ones(4),
    "logged beside the loss": lambda h, w: ((h * w).sum(), h.detach()),
}


def model(formula):
    return Formula(lambda v, w, x: formula(x * v, w), (4,), (4,))


@pytest.mark.parametrize("name", STOPS | HARMLESS)
def test_a_stop_holds_and_is_reported_only_if_it_matters(name):
    module = model((STOPS | HARMLESS)[name])
    wrapped = wrap(copy.deepcopy(module))
    for batch in BATCHES:
        results = [[*each] if isinstance(each, tuple) else [each] for each in (wrapped(*batch), module(*batch))]
        assert [result.requires_grad for result in results[0]] == [result.requires_grad for result in results[1]]
        for result in results:
            result[0].square().sum().backward()
        torch.testing.assert_close(*results)
        torch.testing.assert_close(*([weight.grad for weight in each.parameters()] for each in (wrapped, module)))
    assert ("gradient_stop" in mend_names(wrapped)) == (name in STOPS)
    assert mend_names(wrapped) <= {"gradient_stop", "broadcast_where"}


@pytest.mark.parametrize(
    "switches", [{}, {"run_symbolic_shape_infer": False}, {"enable_mem_efficient_grad_management": True}]
)
def test_a_stop_leaves_nothing_to_run(switches, tmp_path):
    wrapped = assert_same_training(model(lambda h, w: h * w * w.detach() * h.detach()), BATCHES, tmp_path, **switches)
    assert not {"detach", "Neg"} & set(executed(wrapped))


def test_a_graph_may_have_no_gradient_at_all():
    module = model(lambda h, w: (h * w).detach())
    result = wrap(module)(*BATCHES[0])
    assert not result.requires_grad
    torch.testing.assert_close(result, module(*BATCHES[0]))


def test_what_is_frozen_under_no_grad_is_noted_at_the_users_line():
    wrapped = wrap(model(under(torch.no_grad, lambda h, w: h * h.max().item())))
    wrapped(*BATCHES[0])
    assert [note.file for note in ort.report(wrapped).trace_notes] == [__file__]


class Twice(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv1d(4, 4, 1, bias=False), *layers)

    def forward(self, x):
        return self.layers(x).sin() * self.layers(x.exp())


def assert_same_state(module, **switches):
    wrapped = wrap(copy.deepcopy(module), **switches)
    for seed, shape in enumerate([(3, 4, 5), (2, 4, 2), (4, 4, 3)]):
        batch = (randn(*shape, seed=seed),)
        torch.testing.assert_close(step(wrapped, batch), step(module, batch), rtol=1e-3, atol=1e-3)
        torch.testing.assert_close(wrapped.state_dict(), module.state_dict())
    return wrapped, batch


@pytest.mark.parametrize("settings", [{}, {"momentum": None, "affine": False}])
def test_running_statistics_and_counter(settings):
    module = Twice(nn.BatchNorm1d(4, **settings), nn.Tanh(), nn.BatchNorm1d(4, momentum=0.3))
    wrapped, batch = assert_same_state(module)
    assert mend_names(wrapped) - {"shared_operand"} == {"batch_norm_statistics"}
    with torch.no_grad():  # still in training mode
        torch.testing.assert_close(wrapped(*batch), module(*batch))
    torch.testing.assert_close(wrapped.state_dict(), module.state_dict())


def test_an_empty_batch_is_counted_too():
    wrapped = wrap(nn.BatchNorm1d(4))
    wrapped(randn(0, 4))
    assert wrapped.module.num_batches_tracked == 1


def test_batch_norm_without_running_statistics():
    wrapped, _ = assert_same_state(Twice(nn.BatchNorm1d(4, track_running_stats=False)))
    assert mend_names(wrapped) == {"untracked_batch_norm"}


def test_running_statistics_that_are_inputs():
    module = Formula(lambda w, x, mean, variance: F.batch_norm(x * w, mean, variance, None, None, True, 0.2), (4,))
    ours, theirs = ([torch.zeros(4), torch.ones(4)] for _ in range(2))
    wrap(module)(*BATCHES[0], *ours)
    module(*BATCHES[0], *theirs)
    torch.testing.assert_close(ours, theirs)


def test_submodules_in_eval_mode_stay_so():
    layer = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.5, batch_first=True).requires_grad_(False)
    norm = nn.BatchNorm1d(4)
    norm(randn(6, 4) * 3)
    wrapped, _ = assert_same_state(Twice(norm.eval(), nn.Dropout(0.5).eval(), nn.Upsample(4), layer.eval()))
    assert mend_names(wrapped) >= {"submodule_mode", "frozen_batch_norm"}


def test_batch_norm_in_eval_mode_straight_on_the_input(capfd):
    module = nn.Sequential(nn.BatchNorm1d(4).eval(), nn.Conv1d(4, 4, 1, bias=False), nn.BatchNorm1d(4))
    assert_same_state(module, log_level="WARNING")
    assert "unreachable" not in capfd.readouterr().err


def test_dropout_left_on_in_evaluation_drops():
    wrapped = wrap(nn.Sequential(nn.Linear(4, 400), nn.Dropout(0.5))).eval()
    wrapped.module[1].train()
    assert 0.4 < (wrapped(*BATCHES[0]) == 0).float().mean() < 0.6


def test_a_change_through_a_view_is_noted_unless_the_graph_follows_it():
    def formula(h, w):
        h[:, 0] *= 2
        h[:, 1] = 0
        h = changed_in_place(h, w)
        h.data.mul_(2)
        return h * w

    wrapped = wrap(model(formula))
    wrapped(*BATCHES[0])
    assert [note.source for note in ort.report(wrapped).trace_notes] == ["h.data.mul_(2)"]
