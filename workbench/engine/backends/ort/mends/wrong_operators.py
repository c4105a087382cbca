"""Forms of PyTorch operators that stock ORTModule accepts and then gets wrong, or dies on. PyTorch runs them."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.functions.operators import Operator, dtype_of
from workbench.engine.backends.ort.mends.operator_forms import OVERRUN
from workbench.experiment.observations import Mend


@dataclass(frozen=True)
class _Fault:
    name: str
    operators: tuple[str, ...]
    """Empty for all."""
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
    return any(map(_is_fraction, scales))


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
    is_soft = (dtype_of(operator.types["target"]) or torch.int64).is_floating_point
    return is_soft or bool(operator.arguments.get("label_smoothing")) or len(_sizes(operator, "self")) == 1


def _is_on_cpu(operator: Operator) -> bool:
    return next(iter(operator.types.values())).device() == torch.device("cpu")


def _is_unusual_rnn(operator: Operator) -> bool:
    arguments, states = operator.arguments, operator.types["hx"]
    if "batch_sizes" in arguments:  # which PyTorch wants on the CPU, where a graph on the GPU cannot keep it
        return _is_on_cpu(operator)
    is_projected = isinstance(states, list) and states[0].sizes() != states[1].sizes()
    drops = arguments["train"] and arguments["dropout"]
    return bool(arguments["bidirectional"] or is_projected or drops or "rnn" in operator.name)


def _is_unbatched(operator: Operator) -> bool:
    return len(_sizes(operator, "self")) == int(re.findall(r"pool(\d)d", operator.name)[0]) + 1


def _has_empty_tensor(operator: Operator) -> bool:
    """One of shape [0] is left out: that is how a concatenation starts, and the exporter knows it."""
    kinds = tree_leaves([list(operator.types.values()), operator.results])
    shapes = [kind.sizes() or [] for kind in kinds if isinstance(kind, torch.TensorType)]
    return _has_float_result(operator) and any(0 in shape and len(shape) > 1 for shape in shapes)


def _is_float(kind: Any) -> bool:
    return isinstance(kind, torch.TensorType) and (kind.dtype() or torch.int64).is_floating_point


def _has_float_result(operator: Operator) -> bool:
    return any(map(_is_float, operator.results))


def _reduces_a_scalar(operator: Operator) -> bool:
    kind, dim = operator.types.get("self"), operator.arguments.get("dim")
    is_scalar = isinstance(kind, torch.TensorType) and kind.dim() == 0 and _has_float_result(operator)
    return is_scalar and dim not in (None, []) and operator.name not in ("aten::unsqueeze", "aten::unsqueeze_")


def _is_fraction(number: Any) -> bool:
    return isinstance(number, float) and not number.is_integer()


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
        "fails on cross-entropy with soft or smoothed labels, and aborts on one without a batch",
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
    _Fault(
        "uneven_split", ("split", "unsafe_split"),
        "can fail on a split whose last piece is shorter", _splits_unevenly, True,
    ),
    _Fault(
        "idle_squeeze", ("squeeze",),
        "fails on a squeeze of a dimension whose size is not 1", lambda op: _size_along_dim(op) > 1, True,
    ),
    _Fault("full_dropout", ("dropout",), "fails on dropout with p=1", lambda op: op.arguments["p"] == 1),
    _Fault(
        "unbatched_pool",
        ("max_pool2d", "avg_pool2d", *(f"adaptive_avg_pool{rank}d" for rank in (1, 2, 3))),
        "fails on pooling without a batch dimension, or pools the wrong dimensions", _is_unbatched, True,
    ),
    _Fault(
        "grouped_convolution", ("_convolution", "_convolution_mode"), OVERRUN,
        lambda op: op.arguments["groups"] != 1 and len(_sizes(op, "input")) == 5 and _is_on_cpu(op),
    ),
    _Fault(
        "distance", ("pairwise_distance", "cdist"),
        "leaves the absolute value and eps out of pairwise_distance and cdist", _always, True,
    ),
    _Fault(
        "recurrent_form", ("lstm", "gru", "rnn_tanh", "rnn_relu"),
        "fails on nn.RNN, and on an LSTM or GRU that is bidirectional, packed, projected or has dropout",
        _is_unusual_rnn, True,
    ),
    _Fault(
        "packed_sequence", ("_pack_padded_sequence", "_pad_packed_sequence"),
        "fails on packed sequences", _is_on_cpu, True,
    ),
    _Fault(
        "circular_padding", ("pad",),
        "fails on circular padding, or gets its shape wrong", lambda op: op.arguments["mode"] == "circular", True,
    ),
    _Fault(
        "broadcast_mask", ("masked_scatter", "masked_select"),
        "fails on masked_scatter and masked_select when the mask is larger than the tensor",
        lambda op: math.prod(_sizes(op, "mask")) > math.prod(_sizes(op, "self")), True,
    ),
    _Fault(
        "fractional_correction", ("var", "std", "var_mean", "std_mean"),
        "rounds the correction of a variance", lambda op: _is_fraction(op.arguments.get("correction")), True,
    ),
    _Fault(
        "native_normalisation", ("native_layer_norm", "native_batch_norm"),
        "gets the statistics that a native normalisation returns wrong", _always, True,
    ),
    _Fault(
        "single_feature_norm", ("layer_norm",),
        "fails in backward on layer normalisation of one feature", lambda op: op.arguments["normalized_shape"] == [1],
    ),
    _Fault(
        "truncating_division", ("div",),
        "has no gradient for a truncating division", lambda op: op.arguments.get("rounding_mode") == "trunc",
    ),
    _Fault(
        "trained_target", ("kl_div",),
        "can get the gradient of kl_div's target wrong", lambda op: "target" in op.trained,
    ),
    _Fault("softplus", ("softplus",), "has no gradient for softplus", _always),
    _Fault(
        "norm_at_zero", ("cosine_similarity", "std", "std_mean", "norm", "linalg_norm", "linalg_vector_norm"),
        "gives NaN gradients for cosine_similarity, std and p-norms once a result or a row is zero",
        lambda op: op.arguments.get("p", op.arguments.get("ord", 0)) not in (None, 2, "fro"),
    ),
    _Fault(
        "empty_selection", ("cross_entropy_loss", "nll_loss_nd", "layer_norm", "group_norm"),
        "can crash when a mask selects no rows for a loss or a normalisation", lambda op: op.on_selection, True,
    ),
    _Fault("scalar_dimension", (), "fails on a dim argument for a tensor with no dimensions", _reduces_a_scalar, True),
    _Fault("empty_tensor", (), "can fail or crash on a tensor with no elements", _has_empty_tensor, True),
)  # fmt: skip


def needs_mend(operator: Operator, setup: Setup) -> bool:
    """Whether PyTorch must run this operator. If so, the mend is recorded."""
    name, trained = operator.name.removeprefix("aten::").removesuffix("_"), setup.training and operator.trained
    for fault in _FAULTS:
        if name in (fault.operators or (name,)) and (fault.forward_too or trained) and fault.applies(operator):
            return _record(setup, fault.name, fault.effect)
    return False


def is_exported_wrongly(operator: Operator, results: Any, nodes: list[Any], setup: Setup) -> bool:
    """The same, for the faults that only show in what the exporter made of the operator."""
    kinds = {node.kind() for node in nodes}
    if "onnx::MaxPool" in kinds and setup.training and operator.trained:
        return _record(setup, "max_pool", "crashes in backward on 1-D and 3-D max pooling, and when it returns indices")
    if any("Sequence" in kind for kind in kinds):
        return _record(setup, "uneven_split", "fails on pieces whose sizes differ, as in chunk and repeat_interleave")
    if not operator.returns_list and any(map(_has_other_shape, tree_leaves(results), operator.results)):
        return _record(setup, "result_shape", f"gives the result of {operator.name} another shape than PyTorch does")
    return False


def _has_other_shape(result: Any, traced: Any) -> bool:
    if result is None or not isinstance(traced, torch.TensorType) or not result.node().kind().startswith("onnx::"):
        return False
    kind, sizes = result.type(), traced.sizes()
    exported = kind.varyingSizes() if isinstance(kind, torch.TensorType) else None
    if exported is None or sizes is None or not _is_float(traced):
        return False
    return len(exported) != len(sizes) or any(ours not in (None, size) for ours, size in zip(exported, sizes))  # noqa: B905


def _record(setup: Setup, name: str, effect: str) -> bool:
    setup.add_mend(Mend(name=name, text=f"Stock ORTModule {effect}."))
    return True
