"""Upstream fault: the TorchScript exporter is no longer extended, and lacks or botches some common operators."""

from collections.abc import Callable
from typing import Any

import torch
from onnxruntime.training.ortmodule._custom_op_symbolic_registry import prim_ConstantChunk
from torch.onnx._internal.torchscript_exporter import (
    jit_utils,
    symbolic_helper,
    symbolic_opset9,
    symbolic_opset11,
    symbolic_opset13,
)

from workbench.engine.backends.ort.context import current_setup
from workbench.experiment.observations import Mend

_END = 2**63 - 1
_CHUNK = Mend(name="frozen_chunk", text="Stock ORTModule keeps the first batch's sizes for the pieces of chunk.")
_NEGATIVE = Mend(name="negative_permutation", text="Stock ORTModule fails on permute with a negative dimension.")


def _diff(graph: Any, values: Any, order: Any, dim: Any, prepend: Any, append: Any) -> Any:
    """Decoders that are given no attention mask use it to look for packed sequences."""
    axis = symbolic_helper._get_const(dim, "i", "dim")
    parts = [part for part in (prepend, values, append) if not symbolic_helper._is_none(part)]
    count = symbolic_helper._get_const(order, "i", "n")
    values = graph.op("Concat", *parts, axis_i=axis) if len(parts) > 1 and count else values
    operator = "Xor" if values.type().dtype() == torch.bool else "Sub"
    for _ in range(count):
        later, earlier = (
            symbolic_helper._slice_helper(graph, values, axes=[axis], starts=[start], ends=[end])
            for start, end in ((1, _END), (0, -1))
        )
        values = graph.op(operator, later, earlier)
    return values


def _cumsum(graph: Any, values: Any, dim: Any, dtype: Any = None) -> Any:
    """Torch counts bools as int64. The exporter leaves them as they are, which ONNX's CumSum rejects."""
    if values.type().dtype() == torch.bool:
        values = graph.op("Cast", values, to_i=torch.onnx.TensorProtoDataType.INT64)
    return symbolic_opset11.cumsum(graph, values, dim, dtype)


def _unflatten(graph: Any, values: Any, dim: Any, sizes: Any) -> Any:
    """The exporter's own form hides the result's rank, on which ORT's shape inference fails."""
    rank = symbolic_helper._get_tensor_rank(values)
    if rank is None:
        return symbolic_opset13.unflatten(graph, values, dim, sizes)
    axis, shape = symbolic_helper._get_const(dim, "i", "dim") % rank, graph.op("Shape", values)
    before, after = (
        [graph.op("Gather", shape, graph.op("Constant", value_t=torch.tensor([index]))) for index in indices]
        for indices in (range(axis), range(axis + 1, rank))
    )
    return symbolic_helper._reshape_helper(graph, values, graph.op("Concat", *before, sizes, *after, axis_i=0))


def _permute(graph: Any, values: Any, dims: Any) -> Any:
    """The exporter leaves negative axes in a Transpose, where ONNX allows none."""
    order = symbolic_helper._parse_arg(dims, "is")
    if min(order, default=0) >= 0:
        return symbolic_opset9.permute(graph, values, dims)
    if setup := current_setup():
        setup.add_mend(_NEGATIVE)
    return graph.op("Transpose", values, perm_i=[axis % len(order) for axis in order])


def _chunk(graph: jit_utils.GraphContext, values: Any, chunks: int, dim: int) -> Any:
    """The exporter cannot infer the shapes of ORT's pieces, and so takes the first batch's for good."""
    sizes = values.type().varyingSizes()
    pieces = prim_ConstantChunk(graph, values, chunks, dim)
    if chunks == 1 or sizes is None:
        return pieces
    for piece, traced in zip(pieces, graph.original_node.outputs(), strict=True):
        own = list(sizes)
        own[dim] = None if sizes[dim] is None else symbolic_helper._get_tensor_dim_size(traced, dim)
        piece.setType(values.type().with_sizes(own))
    if sizes[dim] is not None and None in sizes and _is_measured(graph.original_node) and (setup := current_setup()):
        setup.add_mend(_CHUNK)
    return pieces


def _is_measured(node: Any) -> bool:
    """Whether the model reads a size of this traced node's results, or of anything made from them."""
    pending, seen = list(node.outputs()), set[int]()
    while pending:
        for use in pending.pop().uses():
            if use.user.kind() == "aten::size":
                return True
            fresh = [value for value in use.user.outputs() if value.unique() not in seen]
            seen.update(value.unique() for value in fresh)
            pending += fresh
    return False


SYMBOLICS: dict[str, Callable[..., Any]] = {
    "prim::ConstantChunk": _chunk,
    "aten::unflatten": _unflatten,
    "aten::diff": _diff,
    "aten::cumsum": _cumsum,
    "aten::permute": _permute,
}
