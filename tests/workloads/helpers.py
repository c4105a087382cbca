import onnx
import pytest
import torch
from torch import nn

from workbench.engine import workloads
from workbench.engine.backends import ort
from workbench.experiment.workload import WorkloadSpec


def build(model, factory=None, **settings):
    return workloads.build(WorkloadSpec(model=model, **{"padding": None} | settings), factory)


def without_dropout(module):
    """Training mode, with the rates that transformers keeps as plain numbers at zero too."""
    for part in module.train().modules():
        if isinstance(part, nn.Dropout):
            part.p = 0.0
        for name, value in vars(part).items():
            if "dropout" in name and isinstance(value, float):
                setattr(part, name, 0.0)
    return module


def step(workload, call, batch):
    """The loss and the gradients of one batch."""
    workload.module.zero_grad()
    loss = workload.loss(call, batch.clone())
    loss.backward()
    return loss.item(), {name: p.grad.clone() for name, p in workload.module.named_parameters() if p.grad is not None}


def assert_same_step(actual, expected):
    assert actual[0] == pytest.approx(expected[0], rel=1e-5)
    largest = max(gradient.norm() for gradient in expected[1].values())
    for name, gradient in expected[1].items():
        assert (actual[1][name] - gradient).norm() <= 1e-3 * gradient.norm() + 1e-6 * largest, name


def same_batches(first, second):
    pairs = zip(first, second, strict=True)
    return all(torch.equal(x, y) for a, b in pairs for x, y in zip(a.tensors(), b.tensors(), strict=True))


def producers_of_logits(wrapped):
    """The operators that lead to the loss, nearest first, following each one's first computed input."""
    nodes = onnx.load(ort.graph_files(wrapped)["execution"]).graph.node
    producer = {output: node for node in nodes for output in node.output}
    node, trail = next(node for node in nodes if node.op_type.startswith("SoftmaxCrossEntropyLoss")), []
    while node := next((producer[name] for name in node.input if name in producer), None):
        trail.append(node.op_type)
    return trail


def tiny_transformer(class_name, **settings):
    """One of transformers' own classes, with random weights and no dropout."""
    import transformers

    torch.manual_seed(0)
    model_class = getattr(transformers, class_name)
    sizes = {"vocab_size": 100, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    if class_name.startswith("T5"):
        sizes = {"vocab_size": 100, "d_model": 16, "num_layers": 1, "num_heads": 2, "d_kv": 8, "d_ff": 32}
        sizes["decoder_start_token_id"] = 0
    elif class_name.startswith(("Bert", "ViT")):
        sizes["intermediate_size"] = 32
    if class_name.startswith("ViT"):
        del sizes["vocab_size"]
    elif class_name.startswith("GPT2"):
        sizes |= {"bos_token_id": 1, "eos_token_id": 2}
    return without_dropout(model_class(model_class.config_class(**sizes | {"use_cache": False} | settings)))
