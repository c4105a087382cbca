"""What test_mock_gpu.py runs in the process that has the mock GPU."""

import gc
import re
import tempfile
from pathlib import Path

import torch
from torch import nn

from tests.cuda import mock_gpu
from tests.ort.against_eager import Formula, wrap
from tests.ort.models import Transformer, tokens
from workbench.engine.backends import ort
from workbench.engine.backends.ort.kernels import aten
from workbench.engine.overlays import replaced


def start(folder):
    mock_gpu.build(folder)
    mock_gpu.enter(folder)
    gc.freeze()


class _Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, gradient):
        return 3 * gradient * ctx.saved_tensors[0]  # not the true gradient, so it shows that this ran


def function_gradient():
    module = Formula(lambda weight, x: _Square.apply(weight), torch.arange(4.0))
    wrap(module)(torch.ones(1)).sum().backward()
    return module.weights[0].grad.tolist()


def tf32_in_ort(*settings):
    wrapped, found = wrap(nn.Linear(2, 2)), []
    for matmul, convolution in settings:
        torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = matmul, convolution
        wrapped(torch.ones(1, 2))
        found.append(ort.report(wrapped).session["use_tf32"])
    return found


def sum_without_memory():
    def fail(*_):
        raise torch.OutOfMemoryError("no room")

    with replaced(aten, "_run_operator", fail):
        wrap(Formula(lambda weight, x: (weight * x).sum(1), (2, 3, 4)))(torch.ones(4))


def autocast_types(dtype):
    """Return the types that some operators give for 16-bit inputs."""
    x = torch.ones(2, 3, dtype=dtype)
    with mock_gpu.autocast(dtype):
        found = {"softmax": x.softmax(1), "exp": x.exp(), "product": x.float() @ x.T, "median": x.median()}
        found["padded"] = nn.functional.pad(x, (1, 1), "reflect")  # which the CPU's rules would widen
    return {name: tensor.dtype for name, tensor in found.items()}


def loss_nodes(dtype):
    """Return the loss's operators under label sparsity."""
    module, batch = Transformer(), tokens()
    with tempfile.TemporaryDirectory() as folder, mock_gpu.autocast(dtype):
        wrapped = wrap(module, Path(folder))
        graph = mock_gpu.execution_graph(wrapped, lambda: wrapped(*batch))
    return sorted({node.op_type for node in graph.node if re.search("CrossEntropy|OneHot|Shrunken", node.op_type)})


def placement(name, dtype, **switches):
    """Return the operators that run in float32, and those that are left to the CPU."""
    layers = nn.Sequential(nn.Conv1d(2, 2, 3), nn.BatchNorm1d(2), nn.ReLU(), nn.Linear(6, 4), nn.Tanh())
    module, batch = {
        "transformer": (Transformer(), tokens()),
        "layers": (layers, [torch.randn(3, 2, 8)]),
        "no_gpu_kernel": (Formula(lambda weight, x: weight * x.atan(), (4,)), [torch.ones(4)]),
    }[name]
    with tempfile.TemporaryDirectory() as folder, mock_gpu.autocast(dtype):
        wrapped = wrap(module, Path(folder), **switches)
        graph = mock_gpu.execution_graph(wrapped, lambda: wrapped(*batch))
    return mock_gpu.widened(graph), mock_gpu.left_to_the_cpu(graph)
