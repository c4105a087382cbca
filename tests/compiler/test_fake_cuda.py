"""Each built-in model's rewritten graph on fake CUDA tensors. Nothing is computed, so this says nothing of speed.

A fake tensor refuses to show a value, so any wait for the device but the one that is counted here is an error. PyTorch
without CUDA cannot run autograd on them: the graph runs forward, and the loss's backward is called directly.
"""

from dataclasses import replace

import pytest
import torch
from torch._subclasses import FakeTensor, FakeTensorMode
from torch.fx.node import map_aggregate
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from workbench.engine import workloads
from workbench.engine.backends.eager import Interpreted
from workbench.engine.compiler.graph import form
from workbench.engine.compiler.ops import attention, linear_cross_entropy
from workbench.engine.compiler.passes.codegen import to_module
from workbench.engine.compiler.passes.flatten import flatten
from workbench.engine.compiler.rewrite import Rewrite
from workbench.experiment.switches import resolve
from workbench.inputs import catalog
from workbench.inputs.request import build_experiment, prepare

CUDA = torch.device("cuda", 0)
SWITCHES = {name: item.value for name, item in resolve({"recipe": "fast"}, {}, "cpu", "eager").items()}
FUSED = {"vit": 2, "llama": 2, "gpt2": 2, "bert": 2, "bert-mlm": 2, "roberta": 2, "distilbert": 2}
"""The calls of FlashAttention in a forward pass. T5 trains its mask, and DeBERTa writes its attention out."""


class Recording(Interpreted):
    def run(self, captured, args):
        self.graph, self.args = flatten(captured.graph, captured.module_names), args
        return captured.graph(*args)


def captured_in_bfloat16(name):
    workload = workloads.build(prepare(build_experiment(name, ["eager"], size="tiny")).experiment.workload)
    module = workload.module.to(torch.bfloat16).train()
    for part in module.modules():  # FlashAttention is for attention without dropout.
        for attribute in ("p", "attention_dropout"):
            if isinstance(getattr(part, attribute, None), float):
                setattr(part, attribute, 0.0)
    batch = next(workload.batches()).map(lambda tensor: tensor.bfloat16() if tensor.is_floating_point() else tensor)
    workload.loss(capture := Recording(module, SWITCHES), batch)
    assert capture.was_whole
    return capture.graph, capture.args


def move_to_cuda(graph):
    def moved(item):
        return CUDA if isinstance(item, torch.device) else item

    for node in graph.nodes:
        node.args, node.kwargs = map_aggregate((node.args, node.kwargs), moved)
        node.meta["form"] = replace(form(node), device=moved(form(node).device))


def as_meta(function, args, kwargs):
    """Some methods ask CUDA itself to switch to the device, so for their duration the tensors pass for meta ones."""
    tensors = tensors_in((args, kwargs))
    assert all(tensor.device == CUDA for tensor in tensors)
    for tensor in tensors:
        tensor.fake_device = torch.device("meta")
    result = function(*args, **kwargs)
    for tensor in (*tensors, *tensors_in(result)):
        tensor.fake_device = CUDA
    return result


def tensors_in(structure):
    return [leaf for leaf in tree_leaves(structure) if isinstance(leaf, torch.Tensor)]


class Watch(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.waits, self.on_cpu = 0, []

    def read(self, numbers):
        self.waits += 1
        return [attention.CAUSAL] * len(numbers)  # Also a possible number of tokens.

    def __torch_function__(self, function, types, args=(), kwargs=None):
        try:
            result = function(*args, **kwargs or {})
        except RuntimeError as error:
            if "not linked with support for cuda" not in str(error):
                raise
            result = as_meta(function, args, kwargs or {})
        # DeBERTa's own code makes constants there. A kernel takes a single number as an argument, with no copy.
        self.on_cpu += [function for tensor in tensors_in(result) if tensor.is_cpu and tensor.dim()]
        return result


def with_backward(forward, backward, wanted):
    def run(*args):
        results = forward(*args[:-1], wanted)
        gradients = backward(torch.empty_like(results[0]), *results, *args[:-1], wanted)
        assert all((gradients[at].shape, gradients[at].dtype) == (args[at].shape, args[at].dtype) for at in wanted)
        return results

    return run


@pytest.mark.parametrize("name", catalog.BUILTINS)
def test_a_step_stays_on_the_device_and_waits_for_it_once(name, monkeypatch):
    graph, args = captured_in_bfloat16(name)
    move_to_cuda(graph)
    rewrite, flashes = Rewrite(graph, SWITCHES), []
    assert not {"fast_dropout", "onednn_linear"} & set(rewrite.applied)
    assert ("skip_unused_tokens" in rewrite.applied) == (name not in ("mlp", "resnet"))

    def flash(query, *_, **__):
        flashes.append(query)
        return torch.empty_like(query)

    loss = linear_cross_entropy
    monkeypatch.setattr(loss, "FORWARD", with_backward(loss.output_loss, loss.output_loss_backward, [0, 1]))
    monkeypatch.setattr(attention, "FORWARD", attention.attention)
    monkeypatch.setattr(attention, "_varlen", lambda device: flash)
    monkeypatch.setattr(FakeTensor, "tolist", lambda numbers: watch.read(numbers))
    module = to_module(rewrite.graph, True)
    with FakeTensorMode():
        fakes = [torch.empty(x.shape, dtype=x.dtype, device=CUDA) if isinstance(x, torch.Tensor) else x for x in args]
        with Watch() as watch:
            outputs = rewrite.run(module.forward, fakes)
    assert all(output.is_cuda for output in outputs)
    assert (watch.on_cpu, watch.waits, len(flashes)) == ([], int(bool(rewrite.applied)), FUSED.get(name, 0))
