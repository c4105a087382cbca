"""Makes `use_static_shape` work.

Upstream fault: ORT's graph builder wants one shape for each user input, but ORTModule declares every input to it as a
weight, so the count never matches. The shapes are written into the graph instead.
"""

from typing import Any

import onnx
import torch
from torch.utils._pytree import tree_leaves

from workbench.bridge.context import Setup


def fix_input_shapes(model: onnx.ModelProto, setup: Setup) -> None:
    """Replace the inputs' symbolic dimensions with the traced batch's."""
    if setup.switches["use_static_shape"]:
        for value in model.graph.input:
            if value.name in setup.input_shapes:
                for dim, size in zip(value.type.tensor_type.shape.dim, setup.input_shapes[value.name], strict=True):
                    dim.dim_value = size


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
