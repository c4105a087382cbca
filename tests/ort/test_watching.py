"""A wrapped module follows what changes after its trace, and says what it cannot follow."""

import copy
import logging
import random
import warnings
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import workbench
from tests.ort.against_eager import randn, step, wrap
from workbench.engine.backends import ort
from workbench.errors import InputError, MismatchError, TraceWarning

pytestmark = pytest.mark.filterwarnings("error::workbench.errors.TraceWarning")
SCALE = 1.0


class Model(nn.Module):
    def __init__(self, function=lambda model, y: y, **attributes):
        super().__init__()
        self.layer, self.function = nn.Linear(4, 4), function
        self.register_buffer("shift", torch.zeros(()))
        for name, value in attributes.items():
            setattr(self, name, value)

    def forward(self, x, *args, **kwargs):
        return self.function(self, self.layer(x) + self.shift, *args, **kwargs)


def assert_same_step(wrapped, batch=None):
    batch = batch or (randn(3, 4),)
    torch.testing.assert_close(step(wrapped, batch), step(wrapped.module, batch))


def session(wrapped):
    return wrapped._torch_module._execution_manager(True)._execution_agent


def scaled(model, y):
    return y / model.temperature * model.config.gain * model.weights["a"] * SCALE + model.offset


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("temperature", lambda model, patch: setattr(model, "temperature", 0.5)),
        ("config.gain", lambda model, patch: setattr(model.config, "gain", 3.0)),
        (r"weights\['a'\]", lambda model, patch: model.weights.update(a=3.0)),
        ("offset", lambda model, patch: model.offset.add_(1)),
        ("offset", lambda model, patch: model.offset.data.add_(1)),
        ("offset", lambda model, patch: setattr(model.offset, "data", torch.ones(4))),
        ("SCALE", lambda model, patch: patch.setitem(globals(), "SCALE", 3.0)),
    ],
)
def test_a_value_changed_from_the_loop_is_followed_and_its_line_named(name, change, monkeypatch):
    config = SimpleNamespace(gain=1.0)
    wrapped = wrap(Model(scaled, temperature=2.0, config=config, weights={"a": 1.0}, offset=torch.zeros(4)))
    assert_same_step(wrapped)
    change(wrapped, monkeypatch)
    line = scaled.__code__.co_firstlineno + 1
    with pytest.warns(TraceWarning, match=rf"test_watching.py:{line}: {name} has changed.*recipe=safe"):
        assert_same_step(wrapped)


def test_what_forward_does_not_read_or_gets_as_an_input_needs_no_export():
    wrapped = wrap(Model(lambda model, y: y * model.config.gain, config=SimpleNamespace(gain=2.0, note=0), epoch=0))
    assert_same_step(wrapped)
    first = session(wrapped)
    wrapped.epoch, wrapped.config, wrapped.shift = 1, SimpleNamespace(gain=2.0, note=1), torch.ones(())
    assert_same_step(wrapped, (randn(5, 4),))
    assert session(wrapped) is first


def test_an_adapter_can_be_switched_off_between_a_forward_and_its_backward():
    module = Model(lambda model, y: y if model.disabled else y + model.adapter(y), adapter=nn.Linear(4, 4))
    module.disabled, x = False, randn(3, 4)

    def train(model):
        model.zero_grad()
        policy = model(x)
        model.disabled = True
        reference = model(x)
        model.disabled = False
        (policy - 2 * reference).square().sum().backward()
        return [weight.grad for weight in model.parameters()]

    wrapped = wrap(module)
    with pytest.warns(TraceWarning, match="disabled has changed"):
        train(wrapped)
    first = session(wrapped)
    torch.testing.assert_close(train(wrapped), train(module))
    assert session(wrapped) is first


def test_modes_trainable_weights_submodules_and_hooks_may_change_later():
    module = Model(lambda model, y: model.norm(y), norm=nn.BatchNorm1d(4))
    wrapped = wrap(module)
    module.layer.requires_grad_(False)
    for change in (
        lambda: None,
        lambda: module.layer.requires_grad_(True),
        module.norm.eval,
        lambda: setattr(module, "layer", nn.Linear(4, 4)),
        lambda: module.layer.register_forward_hook(lambda layer, inputs, output: output * 2),
    ):
        change()
        assert_same_step(wrapped)


def test_calls_may_differ_in_their_arguments():
    def head(model, y, labels=None, negate=False):
        y = -y if negate is True else y
        return y if labels is None else (y - labels).square().mean()

    wrapped, x = wrap(Model(head)), randn(3, 4)
    for batch in ({"labels": x.sin()}, {}, {"negate": True}, {"negate": False}):
        assert_same_step(wrapped, {"x": x} | batch)
    with torch.no_grad():
        for batch in ({"labels": x.sin()}, {}):
            torch.testing.assert_close(wrapped.eval()(x, **batch), wrapped.module(x, **batch))


@pytest.mark.parametrize(
    "function",
    [
        lambda model, y: y / float(len(y)),
        lambda model, y: sum(y[row] for row in range(y.shape[0])),
        lambda model, y: y * 2 if y.shape[0] > 4 else y,
    ],
    ids=["len", "range", "branch"],
)
def test_a_frozen_size_gets_a_new_graph_when_it_changes(function):
    wrapped = wrap(Model(function))
    assert_same_step(wrapped, (randn(3, 4),))
    with pytest.warns(TraceWarning, match=rf"test_watching.py:{function.__code__.co_firstlineno}: .* size"):
        assert_same_step(wrapped, (randn(5, 4),))
    assert_same_step(wrapped, (randn(3, 4),))


def harmless(model, y):
    assert y.isfinite().all()
    if y.max() > 1e6:
        raise ValueError("too large")
    if torch.rand([]) < 0.0:
        return y
    if y.shape[0] > 100:
        y = y[:100]
    return y[: y.shape[0] - 1] * torch.tensor(2.0) / float(y.shape[-1]) * len(model.layer.weight)


def test_harmless_lines_give_no_warning_no_log_and_no_further_export(caplog):
    wrapped = ort.wrap(Model(harmless, module=None), {})
    with caplog.at_level(logging.WARNING):
        assert_same_step(wrapped)
    first = session(wrapped)
    assert_same_step(wrapped, (randn(6, 4),))
    assert (session(wrapped), ort.report(wrapped).trace_notes, caplog.records) == (first, (), [])


def count(model, y):
    model.calls += 1
    return y * (1.0 if model.calls < 3 else 50.0)


def store(model, y):
    model.penalty = y.square().mean()
    return y


def average(model, y):
    model.shift.lerp_(y.detach().mean(), 0.1)
    return y


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (lambda model, y: y if y.sum() > 0 else -y, "branch"),
        (lambda model, y: sum(y[y > 0]), "length depends on the data"),
        (lambda model, y: y * [1, 2, 3, 4][y[0].argmax()], "becomes a Python value"),
        (lambda model, y: y * random.random(), "random numbers"),
        (count, "attribute calls"),
        (store, "stores a tensor in penalty"),
        (average, "shift in place"),
    ],
)
def test_what_stays_frozen_is_warned_of_once_with_the_cure(function, text):
    wrapped = wrap(Model(function, calls=0))
    with pytest.warns(TraceWarning, match=rf"test_watching.py:\d+: .*{text}.*recipe=safe") as caught:
        wrapped(randn(3, 4))
    assert [warning.filename for warning in caught] == [__file__]
    with torch.no_grad():
        wrapped(randn(3, 4))


def test_a_hook_that_only_looks_is_warned_of():
    module = Model()
    module.layer.register_forward_hook(lambda layer, inputs, output: print(output.shape))
    with pytest.warns(TraceWarning, match="forward hook on layer"):
        wrap(module)(randn(3, 4))


def test_an_error_names_the_cure_only_if_pytorch_runs_the_batch():
    with pytest.raises(Exception, match=r"(?s)translate aten::i0 at \S+test_watching.py:\d+.*recipe=safe"):
        wrap(Model(lambda model, y: torch.special.i0(y)))(randn(3, 4))
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied") as error:
        wrap(Model())(randn(3, 5))
    assert "recipe" not in str(error.value)


def noisy(model, y):
    y = y * torch.randint(1, 5, y.shape) * torch.empty_like(y).bernoulli_(0.5)
    return model.norm(nn.functional.dropout(y, 0.5) + torch.randn_like(y)).sin().mean()


def test_the_check_passes_a_random_model_and_leaves_its_training_as_it_was():
    module = Model(lambda model, y: model.norm(nn.functional.dropout(y, 0.5)), norm=nn.BatchNorm1d(4))
    results = []
    for every in (None, 2):
        wrapped = workbench.wrap(copy.deepcopy(module), recipe="stock", check_every=every)
        torch.manual_seed(0)
        for seed in range(3):
            wrapped(randn(8, 4, seed=seed)).sin().sum().backward()
        results.append((wrapped.state_dict(), [weight.grad for weight in wrapped.parameters()]))
    torch.testing.assert_close(*results, rtol=0, atol=0)
    copy.deepcopy(workbench.wrap(Model(noisy, norm=nn.LayerNorm(4)), recipe="stock", check_every=1))(randn(8, 4))


@pytest.mark.parametrize("rate", [0.0, 0.5])
def test_the_check_raises_at_the_step_that_differs(rate):
    def branch(model, y, x):
        return nn.functional.dropout(y * 2 if x > 0 else y, rate)

    wrapped = workbench.wrap(Model(branch), recipe="stock", check_every=3)
    with pytest.warns(TraceWarning, match="branch"):
        wrapped(randn(3, 4), torch.tensor(1))
    wrapped(randn(3, 4), torch.tensor(-1))
    with pytest.raises(MismatchError, match=r"At step 3.*gradient of layer\.weight is off by 100.0%.*recipe=safe"):
        wrapped(randn(3, 4), torch.tensor(-1))


def test_the_check_does_not_move_a_moving_average():
    def distil(model, y):
        with torch.no_grad():
            model.teacher.mul_(0.5)
        return y * model.teacher

    module = Model(distil, teacher=nn.Parameter(torch.ones(4), requires_grad=False))
    workbench.wrap(module, recipe="safe", check_every=1)(randn(3, 4))
    assert module.teacher.tolist() == [0.5] * 4


def test_the_check_sees_state_that_stands_still():
    with warnings.catch_warnings(action="ignore"), pytest.raises(MismatchError, match="calls is not updated"):
        workbench.wrap(Model(count, calls=0), recipe="stock", check_every=10)(randn(3, 4))
    with pytest.raises(InputError, match="check_every must be"):
        workbench.wrap(Model(), check_every=0)


def test_a_comprehension_reads_its_functions_variable_and_not_the_global_of_that_name(monkeypatch):
    wrapped = wrap(Model(lambda model, y: sum([head(y) for head in model.heads]), heads=nn.ModuleList([nn.Tanh()])))
    sessions = set()
    for seed in range(3):
        monkeypatch.setitem(globals(), "y", randn(3, 4, seed=seed))
        assert_same_step(wrapped)
        sessions.add(session(wrapped))
    assert len(sessions) == 1
