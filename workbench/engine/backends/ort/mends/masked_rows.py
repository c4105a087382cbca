"""Upstream fault: attention gives NaN gradients when its mask hides a whole row, as left padding does.

For a boolean mask the exporter zeroes the NaNs that follow the softmax, but ORT's gradient reads the softmax's own
result. For one of -inf, as `nn.MultiheadAttention` makes, it does not even do that. Any batch may hold such a row, so
the mends are always made. They are reported if the first batch holds one.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import onnx
import torch
from torch.onnx._internal.torchscript_exporter import symbolic_helper

from workbench.engine.backends.ort.context import Setup, current_setup
from workbench.engine.backends.ort.functions.custom_functions import trace_paused
from workbench.engine.overlays import replaced
from workbench.experiment.observations import Mend

_MEND = Mend(
    name="masked_rows",
    text="Stock ORTModule gives NaN gradients when an attention mask hides a whole row, as left padding does.",
)
_FLOAT = onnx.TensorProto.FLOAT
_MAY_OVERFLOW = ("onnx::Div", "onnx::Exp", "onnx::Log", "onnx::Pow", "onnx::Reciprocal", "com.microsoft::PythonOp")


def without_hidden_rows(export: Callable[..., Any]) -> Callable[..., Any]:
    """Return a symbolic for attention that gives zeros, as PyTorch does, for a row whose mask is all -inf."""

    def attend(g: Any, query: Any, key: Any, value: Any, mask: Any, *rest: Any) -> Any:
        if not _may_be_infinite(mask):
            return export(g, query, key, value, mask, *rest)

        def constant(number: Any, dtype: torch.dtype | None = None) -> Any:
            return g.op("Constant", value_t=torch.tensor(number, dtype=dtype))

        infinite = g.op("Less", g.op("Cast", mask, to_i=_FLOAT), constant(torch.finfo(torch.float32).min))
        visible = symbolic_helper._reducesum_helper(g, g.op("Cast", g.op("Not", infinite), to_i=_FLOAT), [-1])
        hidden = g.op("Less", visible, constant(0.5))
        result = export(g, query, key, value, g.op("Where", hidden, constant(0, mask.type().dtype()), mask), *rest)
        return g.op("Where", hidden, constant(0, result.type().dtype() or value.type().dtype()), result)

    return attend


def _may_be_infinite(mask: Any) -> bool:
    """Most masks are made of weights and of the lowest finite number, and their attention stays as it is."""
    setup = current_setup()
    weights = dict(setup.module.named_parameters("_original_module")) if setup else {}
    pending, seen = [mask], set()
    while pending:
        value = pending.pop()
        node, dtype = value.node(), value.type().dtype() if value.type().kind() == "TensorType" else torch.int64
        if value.unique() in seen or (dtype and not dtype.is_floating_point):
            continue
        seen.add(value.unique())
        if node.kind() in _MAY_OVERFLOW or (node.kind() == "prim::Param" and value.debugName() not in weights):
            return True
        if node.hasAttribute("value") and node.kindOf("value") == "t" and node.t("value").isinf().any():
            return True
        pending += node.inputs()
    return False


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
        if setup.training and mask is not None and _MEND not in setup.mends:
            with trace_paused():
                if not (mask if mask.dtype == torch.bool else mask > -torch.inf).any(-1).all():
                    setup.mends.append(_MEND)
        return attend(*args, **kwargs)

    with replaced(torch.nn.functional, "scaled_dot_product_attention", watched):
        yield
