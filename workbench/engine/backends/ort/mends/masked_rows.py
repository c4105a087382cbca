"""Upstream fault: attention gives NaN gradients when its boolean mask hides a whole row, as left padding does.

The exporter zeroes the NaNs that follow the softmax, but ORT's gradient reads the softmax's own result. Any batch may
hold such a row and the mend adds no work, so it is always made. It is reported if the first batch holds one.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import onnx
import torch

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.functions.tracing import trace_paused
from workbench.engine.backends.ort.patching import replaced
from workbench.experiment.observations import Mend

_MEND = Mend(
    name="masked_rows",
    text="Stock ORTModule gives NaN gradients when an attention mask hides a whole row, as left padding does.",
)


def mend_masked_rows(model: onnx.ModelProto, setup: Setup) -> None:
    """Point the softmax's gradient at the zeroed result."""
    nodes = model.graph.node
    tested = {node.output[0]: node.input[0] for node in nodes if node.op_type == "IsNaN"}
    zeroed = {
        node.input[2]: node.output[0]
        for node in nodes
        if node.op_type == "Where" and tested.get(node.input[0]) == node.input[2]
    }
    for node in nodes:
        if node.op_type.startswith("SoftmaxGrad"):
            node.input[1] = zeroed.get(node.input[1], node.input[1])


@contextmanager
def watching_masks(setup: Setup) -> Iterator[None]:
    """Within the trace, report the mend if a mask hides a whole row."""
    attend = torch.nn.functional.scaled_dot_product_attention

    def watched(*args: Any, **kwargs: Any) -> Any:
        mask = args[3] if len(args) > 3 else kwargs.get("attn_mask")
        if setup.training and mask is not None and mask.dtype == torch.bool and _MEND not in setup.mends:
            with trace_paused():
                if not mask.any(-1).all():
                    setup.mends.append(_MEND)
        return attend(*args, **kwargs)

    with replaced(torch.nn.functional, "scaled_dot_product_attention", watched):
        yield
