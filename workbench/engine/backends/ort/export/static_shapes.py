"""Makes `use_static_shape` work.

Upstream fault: ORT's graph builder wants one shape for each user input, but ORTModule declares every input to it as a
weight, so the count never matches. The shapes are written into the graph instead.
"""

from typing import Any

import onnx
import torch
from torch.utils._pytree import tree_leaves

from workbench.engine.backends.ort.context import Setup


def fix_input_shapes(model: onnx.ModelProto, setup: Setup) -> None:
    """Replace the inputs' symbolic dimensions with the traced batch's."""
    if setup.switches["use_static_shape"]:
        for value in model.graph.input:
            if value.name in setup.input_shapes:
                for dim, size in zip(value.type.tensor_type.shape.dim, setup.input_shapes[value.name], strict=True):
                    dim.dim_value = size


def forget_stale_shapes(model: onnx.ModelProto, setup: Setup) -> None:
    """Upstream fault: label sparsity shrinks the loss's rows but leaves their old count in backward's shapes.

    A symbol does no harm there, but a fixed size is folded into the graph. The session infers these shapes again.
    """
    graph = model.graph
    if not setup.switches["use_static_shape"] or not any(node.op_type == "ShrunkenGather" for node in graph.node):
        return
    stale = {node.output[1] for node in graph.node if node.op_type == "SoftmaxCrossEntropyLossInternal"}
    count = 0
    while count != len(stale):  # the gradient graph is not in order
        count = len(stale)
        for node in graph.node:
            if not stale.isdisjoint(node.input):
                stale.update(filter(None, node.output))
    for value in graph.value_info:
        if value.name in stale:
            value.type.tensor_type.ClearField("shape")


def batch_shapes(args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[torch.Size]:
    """Return the shapes of a call's tensors, to tell when a static graph no longer fits."""
    leaves = tree_leaves((args, dict(sorted(kwargs.items()))))
    shapes = []
    for leaf in leaves:
        if isinstance(leaf, torch.Tensor):
            shapes.append(leaf.shape)
        elif hasattr(leaf, "keys"):  # a mapping that is no dict, such as a tokenizer's output
            shapes += batch_shapes((), dict(leaf))
    return shapes
