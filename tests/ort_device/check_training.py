"""Models train as on the CPU, alone and under ORTModule. Run by test_device.py, in a process of its own."""

import copy
import gc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from workbench import ort_device
from workbench.engine.backends import ort
from workbench.engine.worker.memory import HostMemory
from workbench.ort_device import sessions

ort_device.enable()


class AsImage(nn.Module):
    def forward(self, x):
        return x.view(-1, 1, 2, 4)


class LastStep(nn.Module):
    def __init__(self, recurrent):
        super().__init__()
        self.recurrent = recurrent

    def forward(self, x):
        return self.recurrent(x.view(-1, 2, 4))[0][:, -1]


MODELS = {
    "mlp": lambda: [nn.Linear(8, 8), nn.ReLU(inplace=True), nn.Linear(8, 8), nn.Tanh()],
    "norms": lambda: [nn.Linear(8, 8, bias=False), nn.BatchNorm1d(8), nn.GELU(), nn.LayerNorm(8)],
    "convolution": lambda: [AsImage(), nn.Conv2d(1, 4, 3, padding=1), nn.MaxPool2d(2), nn.Flatten()],
    "embedding": lambda: [nn.Embedding(5, 1), nn.Flatten()],
    "attention": lambda: [nn.Unflatten(1, (2, 4)), nn.TransformerEncoderLayer(4, 2, 8, 0.0), nn.Flatten()],
    "gru": lambda: [LastStep(nn.GRU(4, 8, batch_first=True))],
    "lstm": lambda: [LastStep(nn.LSTM(4, 8, batch_first=True))],
}
OPTIMIZERS = {
    "sgd": partial(torch.optim.SGD, lr=0.1, momentum=0.9, weight_decay=0.01),
    "adam": partial(torch.optim.Adam, lr=0.01),
    "adamw": partial(torch.optim.AdamW, lr=0.01),
    "adamw, one tensor at a time": partial(torch.optim.AdamW, lr=0.01, foreach=False),
    "adamw, fused": partial(torch.optim.AdamW, lr=0.01, fused=True),
}


def train(name, device, optimizer="sgd", seed=0, wrap=lambda model: model):
    torch.manual_seed(seed)
    model = nn.Sequential(*MODELS[name](), nn.Linear(8, 3)).to(device)
    batches = [(torch.randint(5, (6, 8)) if name == "embedding" else torch.randn(6, 8)) for _ in range(4)]
    labels = torch.randint(3, (6,)).to(device)
    update, call = OPTIMIZERS[optimizer](model.parameters()), wrap(model)
    for batch in batches:
        update.zero_grad()
        nn.functional.cross_entropy(call(batch.to(device)), labels).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        update.step()
    assert {parameter.grad.device.type for parameter in model.parameters()} == {device}
    return {key: value.cpu() for key, value in model.state_dict().items()}


@pytest.mark.parametrize("name", MODELS)
def test_models_reach_the_cpus_weights(name):
    torch.testing.assert_close(train(name, "ort"), train(name, "cpu"))


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_optimizers_reach_the_cpus_weights(optimizer):
    for seed in range(3):
        torch.testing.assert_close(train("mlp", "ort", optimizer, seed), train("mlp", "cpu", optimizer, seed))


def test_moving_a_module_keeps_its_parameters_and_their_ties():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    weight = model[1].weight = model[0].weight
    gradients = []
    for device in ("cpu", "ort", "cpu"):
        model.to(device)
        assert model[0].weight is model[1].weight is weight
        model(torch.ones(2, device=device)).sum().backward()
        assert weight.device.type == weight.grad.device.type == device
        gradients.append(weight.grad.to("cpu", copy=True))
    torch.testing.assert_close(gradients, [gradients[0] * steps for steps in (1, 2, 3)])


def test_training_again_makes_no_session_and_keeps_no_memory():
    train("mlp", "ort", "adamw")
    gc.collect()
    made, before = sessions.session_for.cache_info().misses, HostMemory().live_bytes()
    for seed in range(5):
        train("mlp", "ort", "adamw", seed)
    gc.collect()
    assert sessions.session_for.cache_info().misses == made
    assert HostMemory().live_bytes() - before < 50_000


def test_dropout_follows_the_seed_and_masks_the_gradient():
    x = torch.ones(1000, device="ort", requires_grad=True)
    results = [(torch.manual_seed(seed), nn.functional.dropout(x, 0.5))[1] for seed in (1, 1, 2)]
    results[0].sum().backward()
    assert torch.equal(results[0], results[1])
    assert not torch.equal(results[0], results[2])
    assert torch.equal(x.grad, results[0])
    assert 400 < x.grad.count_nonzero() < 600


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_recomputes_the_same_dropout(reentrant):
    x = torch.ones(100, device="ort", requires_grad=True)
    result = checkpoint(nn.functional.dropout, x, use_reentrant=reentrant)
    result.sum().backward()
    assert torch.equal(x.grad, result)


def test_autocast_says_that_it_is_off():
    x = torch.ones(2, 2, device="ort")
    with pytest.warns(UserWarning, match="Disabling autocast"), torch.autocast("ort", torch.bfloat16):
        assert (x @ x).dtype == torch.float32


def test_another_thread_trains_through_autograds_device_thread():
    with ThreadPoolExecutor(1) as pool:
        torch.testing.assert_close(pool.submit(train, "mlp", "ort").result(60), train("mlp", "cpu"))


def failing_backward():
    x = torch.ones(2, device="ort", requires_grad=True)
    y = x * 2
    y.register_hook(lambda gradient: 1 / 0)
    y.sum().backward()


def test_an_error_of_a_kernel_in_backward_is_raised():
    index = torch.tensor([0], device="ort")
    picked = torch.ones(3, device="ort", requires_grad=True).index_select(0, index)
    index.data.fill_(99)
    with pytest.raises((RuntimeError, IndexError), match="out of"):
        picked.sum().backward()


def test_an_error_in_backward_is_raised_on_any_thread():
    with pytest.raises(ZeroDivisionError):
        failing_backward()
    with ThreadPoolExecutor(1) as pool, pytest.raises(ZeroDivisionError):
        pool.submit(failing_backward).result(60)


@pytest.mark.parametrize("name", ["mlp", "norms", "convolution", "embedding"])
def test_ortmodule_reaches_the_cpus_weights(name):
    ours = train(name, "ort", wrap=lambda model: ort.wrap(model, {}))
    theirs = train(name, "cpu", wrap=lambda model: ort.wrap(model, {}))
    torch.testing.assert_close(ours, theirs)


class Masked(nn.Linear):
    def forward(self, x, mask):
        y = super().forward(x).masked_fill(mask, 0)
        return y, y > 0


def test_ortmodule_takes_and_returns_bool_in_training_and_evaluation():
    torch.manual_seed(0)
    model, inputs = Masked(4, 4), (torch.randn(3, 4), torch.rand(3, 4) > 0.5)
    wrapped = ort.wrap(copy.deepcopy(model).to("ort"), {})
    for training in (True, False):
        outputs = wrapped.train(training)(*(tensor.to("ort") for tensor in inputs))
        assert [output.device.type for output in outputs] == ["ort", "ort"]
        torch.testing.assert_close(tuple(output.cpu() for output in outputs), model(*inputs))


def test_a_trace_holds_the_same_operators_as_on_the_cpu():
    def branching(x, weight):
        return torch.conv1d(x, weight) if x.sum() > 0 and torch.equal(x, x) else x

    kinds = {}
    for device in ("cpu", "ort"):
        with pytest.warns(Warning) as warned:
            traced = torch.jit.trace(branching, (torch.ones(1, 1, 3, device=device),) * 2, check_trace=False)
        kinds[device] = [node.kind() for node in traced.graph.nodes()], len(warned)
    assert kinds["ort"] == kinds["cpu"]


def test_ortmodule_copies_nothing(monkeypatch):
    model = nn.Linear(4, 3).to("ort")
    wrapped, x = ort.wrap(model, {}), torch.randn(5, 4, device="ort")
    wrapped(x)
    agent, seen = wrapped._torch_module._execution_manager(True)._execution_agent, {}

    def watching(name, run):
        def watched(feeds, fetches, *rest):
            seen[name, "in"] = {value.data_ptr() for value in feeds}
            run(feeds, fetches, *rest)
            seen[name, "out"] = {value.data_ptr() for value in fetches}

        return watched

    for name in ("run_forward", "run_backward"):
        monkeypatch.setattr(agent, name, watching(name, getattr(agent, name)))
    gradient = torch.ones(5, 3, device="ort")
    ort_device.reset_usage()
    output = wrapped(x)
    output.backward(gradient)

    assert seen["run_forward", "in"] == {x.data_ptr(), model.weight.data_ptr(), model.bias.data_ptr()}
    assert seen["run_forward", "out"] == {output.data_ptr()}
    assert seen["run_backward", "in"] == {gradient.data_ptr()}
    assert seen["run_backward", "out"] == {model.weight.grad.data_ptr(), model.bias.grad.data_ptr()}
    assert ort_device.usage().fallbacks == {}
    torch.testing.assert_close(model.weight.grad.cpu(), x.cpu().sum(0).expand(3, 4))
