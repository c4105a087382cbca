"""Forms of PyTorch operators that stock ORTModule accepts and then gets wrong, or dies on. PyTorch runs them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from workbench.engine.bridge.context import Setup
from workbench.engine.bridge.functions.operators import Operator, dtype_of
from workbench.experiment.observations import Mend


@dataclass(frozen=True)
class _Fault:
    name: str
    operators: tuple[str, ...]
    effect: str
    applies: Callable[[Operator], Any]
    forward_too: bool = False
    """Whether forward is at fault, so that the mend is needed where no gradient is."""


def _sizes(operator: Operator, argument: str) -> list[int]:
    kind = operator.types.get(argument)
    return (kind.sizes() or []) if isinstance(kind, torch.TensorType) else []


def _always(operator: Operator) -> bool:
    return True


def _is_negative(number: Any) -> bool:
    return isinstance(number, int | float) and number < 0


def _has_fractional_scale(operator: Operator) -> bool:
    scales = operator.arguments.get("scale_factors") or ()
    return any(isinstance(scale, float) and not scale.is_integer() for scale in scales)


def _size_along_dim(operator: Operator) -> int:
    sizes, dim = _sizes(operator, "self"), operator.arguments.get("dim")
    return sizes[dim] if sizes and isinstance(dim, int) else 0


def _flips_innermost(operator: Operator) -> bool:
    sizes = _sizes(operator, "self")
    return sizes[-1:] == [1] or not {-1, len(sizes) - 1}.isdisjoint(operator.arguments["dims"])


def _splits_unevenly(operator: Operator) -> bool:
    size = operator.arguments.get("split_size")
    return isinstance(size, int) and size > 0 and _size_along_dim(operator) % size != 0


def _has_soft_or_single_label(operator: Operator) -> bool:
    return (dtype_of(operator.types["target"]) or torch.int64).is_floating_point or len(_sizes(operator, "self")) == 1


_FAULTS = (
    _Fault(
        "scatter_reduction", ("scatter_add", "scatter_reduce"),
        "gets the gradient of scatter_add wrong, and aborts on scatter_reduce", _always,
    ),
    _Fault(
        "indexed_update", ("index_add", "index_copy", "index_fill"),
        "drops repeated indices in index_add, and can fail on index_copy and index_fill", _always, True,
    ),
    _Fault(
        "trained_exponent", ("pow",),
        "has no gradient for the exponent of a power", lambda op: "exponent" in op.trained,
    ),
    _Fault(
        "trained_bound", ("clamp", "clamp_min", "clamp_max"),
        "has no gradient for a scalar bound of clamp",
        lambda op: any(not _sizes(op, bound) for bound in op.trained - {"self"}),
    ),
    _Fault(
        "negative_slope", ("leaky_relu",),
        "gets the gradient of leaky_relu with a negative slope wrong",
        lambda op: _is_negative(op.arguments["negative_slope"]),
    ),
    _Fault(
        "saturated_sigmoid", ("binary_cross_entropy_with_logits", "log_sigmoid"),
        "gives NaN or infinity for logsigmoid and binary_cross_entropy_with_logits once a logit passes about 17",
        _always, True,
    ),
    _Fault(
        "cross_entropy_form", ("cross_entropy_loss",),
        "fails on cross-entropy with probabilities as targets, and aborts on one without a batch",
        _has_soft_or_single_label, True,
    ),
    _Fault(
        "fractional_upsampling",
        ("upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d", "upsample_bicubic2d"),
        "gets the gradient of interpolate with a fractional scale_factor wrong", _has_fractional_scale,
    ),
    _Fault("average_pool", ("avg_pool1d", "avg_pool3d"), "fails in backward on 1-D and 3-D average pooling", _always),
    _Fault("embedding_bag", ("embedding_bag",), "aborts on embedding_bag", _always),
    _Fault(
        "flip", ("flip",),
        "fails in backward on a flip of the last dimension",
        _flips_innermost,
    ),
    _Fault("uneven_split", ("split",), "can fail on a split whose last piece is shorter", _splits_unevenly, True),
    _Fault(
        "idle_squeeze", ("squeeze",),
        "fails on a squeeze of a dimension whose size is not 1", lambda op: _size_along_dim(op) > 1, True,
    ),
    _Fault("full_dropout", ("dropout",), "fails on dropout with p=1", lambda op: op.arguments["p"] == 1),
)  # fmt: skip
_BY_OPERATOR = {f"aten::{name}": fault for fault in _FAULTS for name in fault.operators}


def needs_mend(operator: Operator, setup: Setup) -> bool:
    """Whether PyTorch must run this operator. If so, the mend is recorded."""
    fault = _BY_OPERATOR.get(operator.name.removesuffix("_"))
    if not fault or not (fault.forward_too or (setup.training and operator.trained)) or not fault.applies(operator):
        return False
    setup.add_mend(Mend(name=fault.name, text=f"Stock ORTModule {fault.effect}."))
    return True
