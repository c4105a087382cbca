"""With no arguments, `workbench.wrap` trains ordinary models as eager does, whatever their Python does."""

import copy
import os
import random
from collections import deque
from dataclasses import dataclass

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import workbench
from tests.ort.against_eager import quick_exports as quick_exports
from tests.ort.against_eager import randn
from workbench.engine.backends import ort
from workbench.errors import TraceWarning
from workbench.experiment.switches import export_wrap_call

pytestmark = pytest.mark.filterwarnings("error::workbench.errors.TraceWarning")
SCHEDULE = {}


@dataclass(slots=True)
class Settings:
    gain: float = 1.0


class Served:
    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return float(os.environ[f"TEST_{name.upper()}"])


class Net(nn.Module):
    def __init__(self, loss):
        super().__init__()
        self.loss, self.calls, self.history, self.memory = loss, 0, [], deque(maxlen=2)
        self.settings, self.served, self.scales = Settings(), Served(), np.ones(4, np.float32)
        self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))
        self.teacher = nn.Linear(4, 4).requires_grad_(False)
        self.register_buffer("steps", torch.zeros((), dtype=torch.long))
        self.register_buffer("queue", torch.zeros(6, 4))
        self.state = torch.zeros(4)

    def forward(self, x):
        return self.loss(self, self.layers[0](x).tanh())


def warm_up(net, h):
    net.calls += 1
    return h.square().mean() * min(net.calls / 4, 1.0)


def late_penalty(net, h):
    net.steps += 1
    return h.square().mean() + (net.layers[0].weight.abs().sum() if net.steps > 3 else 0)


def branch_on_data(net, h):
    return (net.layers[1](h) if h.sum() > 0 else net.layers[2](h)).square().mean()


def early_exit(net, h):
    for layer in net.layers[1:]:
        if h.mean() > 0:
            break
        h = layer(h).tanh()
    return h.square().mean()


def until_settled(net, h):
    while h.abs().max() > 0.5:
        h = h * 0.7
    return h.sum()


def scaled_by_an_item(net, h):
    return h.square().sum() / h.abs().max().item()


def routed_to_experts(net, h):
    choice, result = h[:, :2].argmax(1), torch.zeros_like(h)
    for expert in choice.unique().tolist():
        result[choice == expert] = net.layers[1 + expert](h[choice == expert])
    return result.square().mean()


def python_layer_drop(net, h):
    for layer in net.layers[1:]:
        h = h if random.random() < 0.5 else h + layer(h)
    return h.square().mean()


def torch_layer_drop(net, h):
    for layer in net.layers[1:]:
        h = h if torch.rand([]) < 0.5 else h + layer(h)
    return h.square().mean()


def mixup(net, h):
    share = np.random.beta(1.0, 1.0)
    return (share * h + (1 - share) * h[torch.randperm(len(h))]).square().mean()


def mean_teacher(net, h):
    with torch.no_grad():
        for follower, leader in zip(net.teacher.parameters(), net.layers[1].parameters(), strict=True):
            follower.lerp_(leader, 0.3)
    return F.mse_loss(net.layers[1](h), net.teacher(h))


def queue_of_negatives(net, h):
    loss = (h @ net.queue.clone().T).logsumexp(1).mean()
    start = int(net.steps) % 6
    net.queue[start : start + 2] = h[:2].detach()
    net.steps += 2
    return loss


def carried_state(net, h):
    h = h + net.state
    net.state = h.detach().mean(0)
    return h.square().mean()


def recent_losses(net, h):
    loss = h.square().mean()
    net.memory.append(loss.item())
    return loss / (sum(net.memory) / len(net.memory))


def clipped_gradient(net, h):
    h.register_hook(lambda gradient: gradient.clamp(-0.01, 0.01))
    return net.layers[1](h).square().sum()


def changed_through_a_view(net, h):
    h = h * 1
    h.view(-1)[:3].mul_(5)
    net.layers[1].weight.data.clamp_(-0.3, 0.3)
    return net.layers[1](h).square().mean()


def global_schedule(net, h):
    net.history.append(len(h))
    return h.square().mean() * SCHEDULE["gain"]


def settings_with_slots(net, h):
    return h.square().mean() * net.settings.gain


def served_settings(net, h):
    return h.square().mean() * net.served.gain


def numpy_weights(net, h):
    return (h * torch.tensor(net.scales)).square().mean()


MODELS = [
    *(warm_up, late_penalty, branch_on_data, early_exit, until_settled, scaled_by_an_item, routed_to_experts),
    *(python_layer_drop, torch_layer_drop, mixup, mean_teacher, queue_of_negatives, carried_state, recent_losses),
    *(clipped_gradient, changed_through_a_view, global_schedule, settings_with_slots, served_settings, numpy_weights),
]


@pytest.fixture(autouse=True)
def _environment_restored(monkeypatch):
    monkeypatch.setenv("TEST_GAIN", "1")


def train(model):
    """Six steps, between which the loop changes every setting."""
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(1)
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.1), []
    for step in range(6):
        SCHEDULE["gain"] = model.settings.gain = model.scales[0] = 1.0 + step // 2
        os.environ["TEST_GAIN"] = str(1.0 + step // 2)
        losses.append(model(randn(5, 4, seed=step) + (-1) ** step))
        losses[-1].backward()
        optimizer.step()
        optimizer.zero_grad()
    return losses, model.state_dict(), model.calls, model.history, list(model.memory), model.state


@pytest.mark.parametrize("loss", MODELS)
def test_a_model_with_state_or_control_flow_trains_as_in_eager(loss):
    model = Net(loss)
    wrapped = workbench.wrap(copy.deepcopy(model))
    torch.testing.assert_close(train(wrapped), train(model), rtol=1e-4, atol=1e-5)
    assert ort.checks_made(wrapped), "ORT ran no part of it"


@pytest.mark.parametrize("loss", [global_schedule, settings_with_slots, served_settings, numpy_weights])
def test_a_trace_follows_settings_that_the_loop_changes(loss):
    model = Net(loss)
    with pytest.warns(TraceWarning) as caught:
        losses, weights, *_ = train(workbench.wrap(copy.deepcopy(model), recipe="stock"))
    torch.testing.assert_close((losses, weights), train(model)[:2], rtol=1e-4, atol=1e-5)
    assert any("has changed" in str(warning.message) for warning in caught)


@pytest.mark.parametrize(
    ("switches", "capture", "fallback"),
    [
        ({}, "guarded", True),
        ({"allow_spinning": False}, "guarded", True),
        ({"torch_fallback": False}, "guarded", False),
        ({"recipe": "stock"}, "trace", False),
        ({"capture": "trace"}, "trace", False),
    ],
)
def test_what_switches_mean_beside_the_default(switches, capture, fallback):
    values = workbench.wrap(nn.Linear(2, 2), **switches)._fallback_manager.setup.switches
    assert (values["capture"], values["torch_fallback"]) == (capture, fallback)


def test_a_switch_that_only_a_trace_reads_says_so():
    with pytest.warns(UserWarning, match="enable_custom_autograd_function has no effect.*recipe='stock'") as caught:
        workbench.wrap(nn.Linear(2, 2), enable_custom_autograd_function=False)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("switches", [{}, {"allow_spinning": False}, {"chunked_loss": True}, {"recipe": "fast"}])
def test_the_line_to_paste_sets_what_the_variant_did(switches):
    scope = {"model": nn.Linear(2, 2)}
    exec(export_wrap_call(switches).text, scope)
    pasted, compared = scope["model"], ort.wrap(nn.Linear(2, 2), switches)
    assert pasted._fallback_manager.setup.switches == compared._fallback_manager.setup.switches


@pytest.mark.parametrize("recipe", ["stock", "safe"])
def test_weights_can_be_assigned_after_a_step(recipe):
    model, other, x = Net(lambda net, h: h.sum()), Net(lambda net, h: h.sum()), randn(3, 4)
    wrapped = workbench.wrap(model, recipe=recipe)
    wrapped(x).backward()
    wrapped.load_state_dict(copy.deepcopy(other.state_dict()), assign=True)
    for each in (wrapped, other):
        each(x).backward()
    torch.testing.assert_close(model.layers[0].weight.grad, other.layers[0].weight.grad)
    assert dict(wrapped.named_parameters(remove_duplicate=False)).keys() == dict(other.named_parameters()).keys()
    assert wrapped.to_empty(device="meta").queue.is_meta


@pytest.mark.parametrize("stage", ["AFTER_SHAPES", "AFTER_GRADIENTS"])
def test_unused_constants_are_only_logged_on_request(stage, capfd, monkeypatch):
    from workbench.engine.backends.ort import hooks

    def leave_a_constant(model, setup):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(1), "unused"))

    monkeypatch.setattr(hooks, stage, [*getattr(hooks, stage), leave_a_constant])
    workbench.wrap(nn.Linear(4, 4), log_level="INFO")(randn(2, 4))
    assert "Removing initializer 'unused'" in capfd.readouterr().err
    workbench.wrap(nn.Linear(4, 4))(randn(2, 4)).sum().backward()
    assert capfd.readouterr() == ("", "")
