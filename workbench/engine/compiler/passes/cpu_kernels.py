"""Swaps two of PyTorch's kernels for quicker ones, where they run on the CPU. These passes work in place."""

import inspect
import math

import torch
from torch.fx import Graph, Node
from torch.nn import functional

from workbench.engine.compiler.graph import form, name_of, named_arguments, shape
from workbench.engine.compiler.ops import cpu
from workbench.engine.compiler.ops.linear_cross_entropy import linear_cross_entropy

_FEWEST_WEIGHTS = 1 << 15
"""In a smaller layer, the longer call takes what the kernel gains."""


def use_fast_dropout(graph: Graph) -> bool:
    """`F.dropout(x, 0.1)` -> `cpu.dropout(x, 0.1, site)`. Return whether there was any."""
    found = False
    for site, node in enumerate(graph.nodes):
        # Whoever has replaced PyTorch's dropout, as a parity check does, expects it to be called.
        if node.target is functional.dropout and _on_cpu(node) and inspect.isbuiltin(torch._VF.dropout):
            call = named_arguments(node)
            if type(call["p"]) is float and 0 < call["p"] < 1 and call["training"] is True and not call["inplace"]:
                node.target, node.args, node.kwargs, found = cpu.dropout, (call["input"], call["p"], site), {}, True
    return found


def use_onednn(graph: Graph) -> bool:
    """`F.linear(x, w, b)` -> `cpu.linear(x, w, b)`, for float32. Return whether there was any."""
    found = False
    for node in graph.nodes if cpu.onednn_is_faster() else ():
        name, tensors = name_of(node), node.all_input_nodes
        if node.target is linear_cross_entropy and _on_cpu(node) and form(tensors[0]).dtype == torch.float32:
            node.args, found = (*node.args, True), True
        elif node.target in (functional.linear, torch.addmm) and not node.kwargs and _on_cpu(node):
            ranks = [len(shape(each)) for each in node.args if each]
            is_usual = ranks == [1, 2, 2] if name == "addmm" else ranks[0] >= 2 and ranks[1:] in ([2], [2, 1])
            weights = math.prod(shape(node.args[2 if name == "addmm" else 1]))
            is_large = isinstance(weights, int) and weights >= _FEWEST_WEIGHTS
            if is_usual and is_large and all(form(each).dtype == torch.float32 for each in (node, *tensors)):
                node.target, found = cpu.addmm if name == "addmm" else cpu.linear, True
    return found


def _on_cpu(node: Node) -> bool:
    return all(
        form(each).kind == "tensor" and str(form(each).device) == "cpu" for each in (node, *node.all_input_nodes)
    )
