"""Runs a function of some weights under ORT and in eager mode, and compares results and gradients."""

import copy
import gc

import onnx
import pytest
import torch
from torch import nn

from workbench.engine.backends import ort


@pytest.fixture(autouse=True, scope="module")
def quick_exports():
    """Each export runs the garbage collector, which would spend most of a test on the objects that imports made."""
    ort.install()
    gc.freeze()
    yield
    gc.unfreeze()


class Formula(nn.Module):
    """`function(*weights, *inputs)`. A weight is given as a shape or as a tensor."""

    def __init__(self, function, *weights):
        super().__init__()
        self.function = function
        generator = torch.Generator().manual_seed(0)
        self.weights = nn.ParameterList(
            weight.clone() if isinstance(weight, torch.Tensor) else torch.randn(weight, generator=generator)
            for weight in weights
        )

    def forward(self, *inputs):
        return self.function(*self.weights, *inputs)


def randn(*shape, seed=1):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def wrap(module, graph_dir=None, **switches):
    return ort.wrap(module, {"log_level": "ERROR", "intra_op_num_threads": 1} | switches, graph_dir=graph_dir)


def step(module, batch):
    """Return the outputs and the gradients of a fixed random mixture of them."""
    module.zero_grad()
    result = module(**batch) if isinstance(batch, dict) else module(*batch)
    outputs = [result] if isinstance(result, torch.Tensor) else list(result)
    floats = [(index, output) for index, output in enumerate(outputs) if output.is_floating_point()]
    sum((output * randn(*output.shape, seed=index)).sum() for index, output in floats).backward()
    gradients = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in module.parameters()]
    return {"outputs": [output.detach() for output in outputs], "gradients": gradients}


def assert_same_training(module, batches, graph_dir=None, tolerance=1e-4, **switches):
    """Return the wrapped copy of `module`, once it has matched the original on every batch."""
    wrapped = wrap(copy.deepcopy(module).train(), graph_dir, **switches)
    for batch in batches:
        torch.testing.assert_close(step(wrapped, batch), step(module.train(), batch), rtol=tolerance, atol=tolerance)
    return wrapped


def mend_names(wrapped):
    return {mend.name for mend in ort.report(wrapped).mends}


def executed(wrapped):
    """Return the operators of the graph that ran, with each ATen node under the name of what it calls."""
    nodes = onnx.load(ort.graph_files(wrapped)["execution"]).graph.node
    return [
        next((a.s.decode() for a in n.attribute if a.name == "operator" and n.op_type == "ATen"), n.op_type)
        for n in nodes
    ]
