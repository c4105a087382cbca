"""Tells from the trace so far whether a tensor depends on data, on shapes alone, or on nothing."""

import math
from typing import Any

import torch

_SHAPE_OF_INPUT = {
    "aten::numel": 0, "aten::zeros_like": 0, "aten::ones_like": 0, "aten::full_like": 0, "aten::expand_as": 1,
}  # fmt: skip
_TYPE_OF_INPUT = {"aten::new_zeros": 0, "aten::new_ones": 0, "aten::new_full": 0, "aten::type_as": 1}
_DATA = ("prim::Param", "prim::PythonOp", "aten::rand", "aten::bernoulli", "aten::uniform", "aten::normal")
_COUNTS_ELEMENTS = ("aten::nonzero", "aten::argwhere", "aten::masked_select", "aten::unique", "aten::_unique")


class Origins:
    """Use it only while forward is being traced: the tracer frees its values afterwards."""

    def __init__(self) -> None:
        self._searched: set[int] = set()
        self._counts: set[int] = set()

    def of_values(self, tensor: torch.Tensor) -> tuple[int, ...] | None:
        """Return the sizes from which the tensor's values were computed, or None if they depend on data."""
        sizes, seen, pending = [], set(), [_traced(tensor)]
        while pending:
            if (value := pending.pop()).unique() in seen:
                continue
            seen.add(value.unique())
            kind, inputs = value.node().kind(), list(value.node().inputs())
            if kind == "aten::size":
                sizes.append(self._size(inputs[0], inputs[1].toIValue()))
            elif kind in _SHAPE_OF_INPUT:
                sizes.append(self._size(inputs.pop(_SHAPE_OF_INPUT[kind]), None))
                pending += inputs
            elif kind.startswith(_DATA):
                return None
            elif not _never_true(kind, inputs):
                pending += (value for index, value in enumerate(inputs) if index != _TYPE_OF_INPUT.get(kind))
        return None if None in sizes else tuple(sizes)  # type: ignore[arg-type]

    def of_length(self, tensor: torch.Tensor) -> tuple[int, ...] | None:
        """As `of_values`, for the size of the first dimension."""
        size = self._size(_traced(tensor), 0)
        return None if size is None else () if isinstance(tensor, torch.nn.Parameter) else (size,)

    def _size(self, value: Any, dimension: int | None) -> int | None:
        """A size depends on data if it is the number of elements that a mask picked on the way to it."""
        shape = _shape(value) or [1]
        pending = [value]
        while pending:
            if (earlier := pending.pop()).unique() not in self._searched:
                self._searched.add(earlier.unique())
                pending += earlier.node().inputs()
                if _counts_elements(earlier.node()):
                    self._counts.update(_shape(earlier)[:1])
        sizes = shape if dimension is None else [shape[dimension]]
        return math.prod(sizes) if self._counts.isdisjoint(sizes) else None


def _traced(tensor: torch.Tensor) -> Any:
    return torch._C._get_value_trace(tensor)  # type: ignore[attr-defined]


def _shape(value: Any) -> list[int]:
    return (value.type().sizes() or []) if value.type().kind() == "TensorType" else []


def _counts_elements(node: Any) -> bool:
    kind, inputs = node.kind(), list(node.inputs())
    if kind == "prim::ListUnpack":  # of torch.where(mask)
        return inputs[0].node().kind() in ("aten::where", "aten::nonzero_numpy")
    if kind == "aten::index":
        kinds = (index.type() for index in inputs[1].node().inputs())
        return any(index.kind() == "TensorType" and index.dtype() == torch.bool for index in kinds)
    return kind.startswith(_COUNTS_ELEMENTS)


def _never_true(kind: str, inputs: list[Any]) -> bool:
    """`torch.rand([]) < 0.0` is how many models say that they skip no layers."""
    return kind == "aten::lt" and inputs[0].node().kind() == "aten::rand" and inputs[1].toIValue() == 0
