import json
import time

import pytest
import torch
from torch import nn

from workbench.engine.backends.torch_profile import profile_torch
from workbench.results.graphs import operator_family


class Sleep(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        time.sleep(0.02)
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        time.sleep(0.04)
        return gradient


class Slow(nn.Module):
    def forward(self, x):
        return Sleep.apply(x)


class TanhGELU(nn.Module):
    def forward(self, x):
        return x * torch.tanh(x)


class Net(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.blocks = nn.Sequential(nn.Linear(4, 4), middle, TanhGELU(), nn.Dropout(0.5))
        self.twice = nn.Linear(4, 4)

    def forward(self, x):
        return nn.functional.cross_entropy(self.twice(self.twice(self.blocks(x))), torch.tensor([0, 1]))


def run(net, trace, form=None):
    call = net if form is None else form
    times = profile_torch(net, lambda: call(torch.ones(2, 4)), torch.Tensor.backward, 3, trace)
    return {(row.operator, row.module, row.phase): row for row in times}


def test_known_delays_go_to_their_module_and_pass_and_are_counted_once(tmp_path):
    net = Net(Slow())
    started = time.perf_counter()
    times = run(net, tmp_path / "trace.json")
    elapsed_ms = (time.perf_counter() - started) * 1000
    assert times["Sleep", "blocks.1", "forward"].ms >= 20
    assert times["Sleep", "blocks.1", "backward"].ms >= 40
    assert 3 * sum(row.ms for row in times.values()) <= elapsed_ms - 60
    assert not any(part._forward_hooks or part._forward_pre_hooks for part in net.modules())
    assert "module blocks.1" in {
        e.get("name") for e in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    }


@pytest.mark.parametrize("phase", ["forward", "backward"])
def test_calls_are_those_that_the_model_makes(tmp_path, phase):
    times = run(Net(nn.ReLU()), tmp_path / "trace.json")
    assert times["aten::linear", "blocks.0", phase].calls == 1
    assert times["aten::linear", "twice", phase].calls == 2
    families = {(module, operator_family(operator)) for operator, module, when in times if when == phase}
    assert {family for module, family in families if module == "blocks.2"} == {"GELU"}
    assert {family for module, family in families if module == "blocks.3"} == {"dropout"}
    assert ("", "loss") in families


def test_a_compiled_model_is_profiled_without_compiling_again(tmp_path):
    net = Net(nn.ReLU())
    compiled = torch.compile(net, backend="aot_eager")
    compiled(torch.ones(2, 4)).backward()
    with torch.compiler.set_stance("fail_on_recompile"):
        times = run(net, tmp_path / "trace.json", compiled)
    assert times["aten::addmm", "", "forward"].calls == 3
    assert times["aten::mm", "", "backward"].calls == 5
    assert ("compiled kernels", "", "backward") in times
