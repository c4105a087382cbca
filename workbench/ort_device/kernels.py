"""The operators that run on ORT's kernels, each as a few lines of ONNX.

A recipe takes the arguments of its PyTorch operator. It returns the nodes and their inputs, or None for a call that ORT
would not compute as PyTorch does, which then falls back.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException
from torch import Tensor

from workbench.ort_device import fallback, sessions, tensors

aten = torch.ops.aten
Plan = tuple[str, Sequence[Any]] | None
_LARGEST = torch.finfo(torch.float32).max


def _fixed(nodes: str) -> Callable[..., Plan]:
    return lambda *inputs: (nodes, inputs)


def _scaled(node: str, a: Any, b: Any, *, alpha: Any = 1) -> Plan:
    if alpha == 1:
        return f"y = {node}(a, b)", (a, b)
    return f"scaled = Mul(b, c) y = {node}(a, scaled)", (a, b, alpha)


def _addcmul(a: Tensor, b: Tensor, c: Tensor, *, value: Any = 1) -> Plan:
    return "scaled = Mul(b, d) step = Mul(scaled, c) y = Add(a, step)", (a, b, c, value)


def _addcdiv(a: Tensor, b: Tensor, c: Tensor, *, value: Any = 1) -> Plan:
    return "scaled = Mul(b, d) step = Div(scaled, c) y = Add(a, step)", (a, b, c, value)


def _lerp(start: Tensor, end: Tensor, weight: Any) -> Plan:
    """From the nearer end, as PyTorch does, so that a weight of 1 gives `end` exactly."""
    if abs(weight) < 0.5:
        return "gap = Sub(b, a) step = Mul(gap, c) y = Add(a, step)", (start, end, weight)
    return "gap = Sub(b, a) step = Mul(gap, c) y = Add(b, step)", (start, end, weight - 1)


def _mm(left: Tensor, right: Tensor, *bias: Tensor) -> Plan:
    """Linear layers multiply by transposed views, which Gemm reads where they lie."""
    if left.dim() != 2 or right.dim() != 2:
        return None
    flip_left, flip_right = not left.is_contiguous(), not right.is_contiguous()
    node = f"y = Gemm<transA = {flip_left:d}, transB = {flip_right:d}>(a, b{', c' * len(bias)})"
    return node, (left.t() if flip_left else left, right.t() if flip_right else right, *bias)


def _addmm(bias: Tensor, left: Tensor, right: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Plan:
    return _mm(left, right, bias) if beta == alpha == 1 else None


def _threshold_backward(gradient: Tensor, result: Tensor, threshold: Any) -> Plan:
    return "closed = LessOrEqual(b, c) y = Where(closed, d, a)", (gradient, result, threshold, 0)


def _log_softmax(scores: Tensor, dim: int, half_to_float: bool) -> Plan:
    return (f"y = LogSoftmax<axis = {dim}>(a)", (scores,)) if scores.dim() and not half_to_float else None


def _log_softmax_backward(gradient: Tensor, result: Tensor, dim: int, input_dtype: torch.dtype) -> Plan:
    if not result.dim() or input_dtype != torch.float32:
        return None
    nodes = f"{_sum_nodes('total', [dim], True)} odds = Exp(b) share = Mul(odds, total) y = Sub(a, share)"
    return nodes, (gradient, result)


def _sum(a: Tensor, dims: Sequence[int] | None, keepdim: bool = False, *, dtype: torch.dtype | None = None) -> Plan:
    """ORT adds term after term, which loses digits on long sums. PyTorch adds pairwise."""
    if not dims or dtype is not None or not all(-a.dim() <= dim < a.dim() for dim in dims):
        return None
    axes = sorted({dim % a.dim() for dim in dims})
    short = torch.Size(a.shape[axis] for axis in axes).numel() <= 4096
    return (_sum_nodes("y", axes, keepdim), (a,)) if short and len(axes) == len(dims) else None


def _sum_nodes(result: str, axes: list[int], keepdim: bool) -> str:
    return f"axes = Constant<value_ints = {axes}>() {result} = ReduceSum<keepdims = {keepdim:d}>(a, axes)"


def _suits_ort(item: Any) -> bool:
    if isinstance(item, Tensor):
        plain = item.dtype == torch.float32 and item.is_contiguous() and not item.is_neg()
        return plain and item.numel() > 0 and tensors.is_on_device(item)
    return isinstance(item, int | float) and abs(item) <= _LARGEST


def _can_overwrite(target: Any, inputs: Sequence[Any]) -> bool:
    """Whether the result has the target's shape, and no operand would be overwritten before it is read."""
    return isinstance(target, Tensor) and all(
        item.shape == target.shape[target.dim() - item.dim() :]
        and item.untyped_storage() is not target.untyped_storage()
        for item in inputs[1:]
        if isinstance(item, Tensor)
    )


def _run(operator: Any, recipe: Callable[..., Plan], in_place: bool, /, *args: Any, **kwargs: Any) -> Any:
    if plan := recipe(*args, **kwargs):
        nodes, inputs = plan
        if all(map(_suits_ort, inputs)) and (not in_place or _can_overwrite(args[0], inputs)):
            try:
                return sessions.run(nodes, inputs, args[0] if in_place else None)
            except (Fail, InvalidArgument, RuntimeException):
                pass  # Shapes that do not fit, say. PyTorch says so in its own words.
    return fallback.run(operator, *args, **kwargs)


_RECIPES: dict[Any, Callable[..., Plan]] = {
    aten.mm.default: _mm,
    aten.addmm.default: _addmm,
    aten.threshold_backward.default: _threshold_backward,
    aten.tanh_backward.default: _fixed(
        "one = Constant<value_float = 1.0>() square = Mul(b, b) slope = Sub(one, square) y = Mul(a, slope)"
    ),
    aten._log_softmax.default: _log_softmax,
    aten._log_softmax_backward_data.default: _log_softmax_backward,
    aten.sum.dim_IntList: _sum,
}
# Not sqrt: ORT's gives NaN for infinity, and zero for the smallest numbers.
_ELEMENTWISE: dict[tuple[str, str], Callable[..., Plan]] = {
    ("add", "Tensor"): partial(_scaled, "Add"),
    ("sub", "Tensor"): partial(_scaled, "Sub"),
    ("mul", "Tensor"): _fixed("y = Mul(a, b)"),
    ("mul", "Scalar"): _fixed("y = Mul(a, b)"),
    ("div", "Tensor"): _fixed("y = Div(a, b)"),
    ("relu", "default"): _fixed("y = Relu(a)"),
    ("tanh", "default"): _fixed("y = Tanh(a)"),
    ("lerp", "Scalar"): _lerp,
    ("addcmul", "default"): _addcmul,
    ("addcdiv", "default"): _addcdiv,
}


def operators() -> dict[Any, Callable[..., Any]]:
    """Return the kernel of each operator. The elementwise ones come in place too."""
    found: dict[Any, Callable[..., Any]] = {key: partial(_run, key, recipe, False) for key, recipe in _RECIPES.items()}
    for (name, overload), recipe in _ELEMENTWISE.items():
        for suffix in ("", "_"):
            operator = getattr(getattr(aten, name + suffix), overload)
            found[operator] = partial(_run, operator, recipe, bool(suffix))
    return found
