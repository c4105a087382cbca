"""Equal layers are traced once, and nothing shows it but the time."""

import copy
import random
import re

import peft
import pytest
import torch
import transformers
from torch import fx, nn

from workbench.engine.compiler.capture import Capture

if not torch.__version__.startswith("2.13."):
    pytest.skip("every layer is traced", allow_module_level=True)

from workbench.engine.compiler import equal_layers, layer_pattern

DEPTH = 5


class InPyTorch(Capture):
    def __init__(self, module):
        super().__init__(module, {"loss_as_submodule": False, "recipe": "safe"})
        self.graphs = {}

    def run(self, captured, args):
        self.graphs[captured] = None
        return captured.graph(*args)


@pytest.fixture
def copied(monkeypatch):
    """Gains each layer that was not traced."""
    layers, copy_for = [], layer_pattern.Pattern.copy_for

    def noting(pattern, layer, *args):
        result = copy_for(pattern, layer, *args)
        layers.append(layer.value)
        return result

    monkeypatch.setattr(layer_pattern.Pattern, "copy_for", noting)
    torch.manual_seed(0)
    return layers


def everything_captured(module, batch, monkeypatch):
    """Each node with its operands, module and fake tensor, and each guard."""
    guards, check = set(), torch._dynamo.guards.CheckFunctionManager.__init__

    def noting(manager, code, output, *args, **kwargs):
        guards.update((re.sub(r"(___|_c)\d+'", "", guard.name), guard.create_fn_name()) for guard in output.guards)
        guards.update((source.name, "order") for source in output.guard_on_key_order)
        guards.update((str(guard.expr), "size") for guard in output.shape_env.guards)
        check(manager, code, output, *args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(torch._dynamo.guards.CheckFunctionManager, "__init__", noting)
        (capture := InPyTorch(module))(**batch)
    (captured,) = capture.graphs
    every_node = (node for block in captured.graph.modules() for node in block.graph.nodes)
    places, storages, nodes = {node: place for place, node in enumerate(every_node)}, {}, []
    for node in places:
        example = node.meta.get("example_value")
        form = isinstance(example, torch.Tensor) and layer_pattern.form_of(example)
        memory = storages.setdefault(layer_pattern.storage_of(example), len(storages))
        stack = () if node.op in ("placeholder", "output") else node.meta.get("nn_module_stack", ())
        modules = [captured.module_names.get(int(key.partition("@")[0])) for key in stack]
        target = node.op if node.op == "placeholder" and node.graph is not captured.graph.graph else node.target
        nodes.append((target, repr(fx.map_arg((node.args, node.kwargs), places.get)), form, memory, modules))
    return nodes, guards


def language_model(kind, lora=False, checkpoints=False, **sizes):
    config = transformers.AutoConfig.for_model(kind, vocab_size=32, use_cache=False, **sizes)
    auto = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    model, ids = auto.from_config(config), torch.randint(1, 32, (3, 7))
    if checkpoints:
        model.activation_checkpointing_enable()
    model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM")) if lora else model
    return model.train(), {"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": ids.clone()}


SIZES = {"hidden_size": 8, "intermediate_size": 16, "num_attention_heads": 2, "num_key_value_heads": 1}
MODELS = {
    "checkpointed llama with LoRA": lambda: language_model("llama", True, True, num_hidden_layers=4, **SIZES),
    "within unequal layers": lambda: (Stack(lambda block, x: block.inner(x) * block.index), {"x": torch.ones(3, 4)}),
    "in place": lambda: (Stack(lambda block, x: block.linear(x).add_(x).relu_()), {"x": torch.ones(3, 4)}),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_graph_and_the_guards_are_those_of_tracing_every_layer(name, copied, monkeypatch):
    module, batch = MODELS[name]()
    nodes, guards = everything_captured(module, batch, monkeypatch)
    assert len(copied) >= 2
    monkeypatch.setattr(equal_layers, "_call", lambda layer, tx, args, names, trace: trace())
    all_nodes, all_guards = everything_captured(module, batch, monkeypatch)
    assert nodes == all_nodes
    assert guards == all_guards


class Block(nn.Module):
    def __init__(self, function, index, shared):
        super().__init__()
        self.function, self.index, self.shared = function, index, shared
        self.inner = nn.Sequential(nn.Linear(4, 4), nn.ReLU())
        self.linear, self.scale, self.options = nn.Linear(4, 4), 0.5, {"shift": 1}

    def forward(self, x, *more):
        return self.function(self, x, *more)


class Shared:
    def __init__(self):
        self.count, self.seen, self.factor = 0, [], 2


def plain(block, x):
    return block.linear(x).tanh() * block.scale + block.options["shift"]


class Stack(nn.Module):
    def __init__(self, function=plain, between=lambda stack, index, x: (x,)):
        super().__init__()
        self.shared, self.between, self.first = Shared(), between, nn.Linear(4, 4)
        self.blocks = nn.ModuleList(Block(function, index, self.shared) for index in range(DEPTH))
        self.shared.blocks = list(self.blocks)

    def forward(self, x):
        x = self.first(x)
        for index, block in enumerate(self.blocks):
            x = block(*self.between(self, index, x))
        return x.mul_(2)


def assert_like_eager(stack, change=None):
    """`change` is made to both sides after the first step."""
    capture = InPyTorch(copy.deepcopy(stack))
    for step in range(2):
        outcomes, x = [], torch.randn(3, 4)
        for module, call in ((stack, stack), (capture.module, capture)):
            if step and change:
                change(module)
            random.seed(step)
            module.zero_grad()
            (output := call(x)).square().sum().backward()
            outcomes.append([output, [p.grad for p in module.parameters()], module.shared.count, module.shared.seen])
        torch.testing.assert_close(*outcomes)
    assert capture.graphs
    assert not capture.notes


def counting(block, x):
    block.shared.count += 1
    return plain(block, x) * block.shared.count


def collecting(block, x):
    block.shared.seen.append(x)
    return plain(block, x)


def breaking(block, x):
    torch._dynamo.graph_break()
    return plain(block, x)


def without_gradient_for_a_while(stack, index, x):
    torch.set_grad_enabled(index != 3)
    return (x.detach().requires_grad_(False) + stack.first.bias,)


def assigning(stack, index, x):
    stack.blocks[index].scale = 0.5 if index < 3 else 3.0
    return (x,)


def assigning_first(stack, index, x):
    if not index:
        stack.blocks[3].scale = 3.0
    return (x,)


def keeping(which):
    def between(stack, index, x):
        if index in (0, which):
            stack.shared.kept = x
        return (x,)

    return between


def with_change(change, function=plain):
    change(stack := Stack(function))
    return stack


UNEQUAL = {
    "reads its index": lambda: Stack(lambda block, x: plain(block, x) * max(block.index, 2)),
    "counts": lambda: Stack(counting),
    "collects": lambda: Stack(collecting),
    "draws in Python": lambda: Stack(lambda block, x: plain(block, x) * random.random()),
    "breaks the graph": lambda: Stack(breaking),
    "reads the first's weight": lambda: Stack(lambda block, x: plain(block, x) + block.shared.blocks[0].linear.bias),
    "reads the second's weight": lambda: Stack(lambda block, x: plain(block, x) + block.shared.blocks[1].linear.bias),
    "reads the first's input": lambda: Stack(lambda block, x: plain(block, x) + block.shared.kept, keeping(0)),
    "reads the second's input": lambda: Stack(lambda block, x: plain(block, x) + block.shared.kept, keeping(1)),
    "gets a number": lambda: Stack(lambda block, x, n: plain(block, x) * n, lambda stack, i, x: (x, max(i, 2))),
    "gets one tensor twice": lambda: Stack(
        lambda block, x, y: plain(block, x) * y, lambda stack, i, x: (x, x if i < 3 else x + 1)
    ),
    "runs without gradient": lambda: Stack(between=without_gradient_for_a_while),
    "is assigned to": lambda: Stack(between=assigning),
    "was assigned to": lambda: Stack(between=assigning_first),
    "is tied to an earlier layer": lambda: with_change(lambda s: setattr(s.blocks[1].linear, "bias", s.first.bias)),
    "is tied to its neighbour": lambda: with_change(lambda s: setattr(s.blocks[3], "linear", s.blocks[1].linear)),
}


@pytest.mark.parametrize("name", UNEQUAL)
def test_layers_that_only_look_equal_train_as_in_eager(name):
    assert_like_eager(UNEQUAL[name]())


def other_shared(stack):
    stack.blocks[3].shared = Shared()
    stack.blocks[3].shared.factor = 5


CHANGES = {
    "a number": lambda stack: setattr(stack.blocks[3], "scale", 2.0),
    "an item": lambda stack: stack.blocks[3].options.update(shift=3),
    "a hook": lambda stack: stack.blocks[3].linear.register_forward_hook(lambda module, args, output: -output),
    "a submodule": lambda stack: setattr(stack.blocks[3], "linear", nn.Tanh()),
    "a frozen weight": lambda stack: stack.blocks[3].linear.weight.requires_grad_(False),
    "a method": lambda stack: setattr(stack.blocks[3].linear, "forward", torch.sin),
    "a shared object": other_shared,
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_to_one_layer_counts_whether_made_before_the_capture_or_after(name, copied):
    def function(block, x):
        return plain(block, x) * block.shared.factor

    assert_like_eager(with_change(CHANGES[name], function))
    assert 3 not in [block.index for block in copied]
    assert_like_eager(Stack(function), CHANGES[name])
    assert 3 in [block.index for block in copied]
