"""What particular operators do beyond returning a result, and which must therefore stay in PyTorch."""

import inspect
from collections import defaultdict
from typing import Any

import torch

from workbench.engine.backends.ort.capture.ops import Graph, Op, Size, Value, found_in

CHECKPOINT = "tag_activation_checkpoint"
_ASSIGNING = {
    *("setitem", "iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow", "imatmul"),
    *("iand", "ior", "ixor", "ilshift", "irshift"),
}
_RESHAPING_IN_PLACE = {
    *("t_", "transpose_", "swapaxes_", "swapdims_", "squeeze_", "unsqueeze_", "resize_", "resize_as_"),
    *("as_strided_", "set_", "detach_", "requires_grad_"),
}
_RANDOM = {
    *("rand", "rand_like", "randn", "randn_like", "randint", "randint_like", "randperm", "random", "normal", "uniform"),
    *("bernoulli", "binomial", "multinomial", "poisson", "exponential", "geometric", "cauchy", "log_normal"),
    *("gumbel_softmax", "standard_gamma", "sample_dirichlet", "fractional_max_pool2d", "fractional_max_pool3d"),
}
_RANDOM_IN_TRAINING = {
    *("dropout1d", "dropout2d", "dropout3d", "feature_dropout", "alpha_dropout", "feature_alpha_dropout", "rrelu"),
}
_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
# The name and position of the rate, in the operators whose dropout ORT does itself.
_DROPOUT_RATE = {
    "dropout": ("p", 1),
    "scaled_dot_product_attention": ("dropout_p", 4),
    "multi_head_attention_forward": ("dropout_p", 10),
    **dict.fromkeys(_RECURRENT, ("dropout", 5)),
}
_ARITHMETIC = {"add", "sub", "mul", "truediv", "div", "pow"}
_FROM_PYTHON_DATA = {"tensor", "as_tensor", "new_tensor", "scalar_tensor"}
_CHECKS = {"_check", "_check_is_size", "_assert", "_assert_async", "_assert_scalar"}


def argument(op: Op, name: str, position: int, default: Any = None) -> Any:
    return op.kwargs.get(name, op.args[position] if position < len(op.args) else default)


def named_arguments(op: Op) -> dict[str, Any]:
    """All arguments by name, if the operator is written in Python; else those that were given by name."""
    if not inspect.isfunction(op.function):
        return op.kwargs
    bound = inspect.signature(op.function).bind(*op.args, **op.kwargs)
    bound.apply_defaults()
    return bound.arguments


def written_by(op: Op) -> list[Value]:
    """The tensors that an operator changes in place."""
    named = named_arguments(op)
    if isinstance(op.function, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        packet: Any = getattr(op.function, "overloadpacket", op.function)
        schemas = [getattr(packet, name)._schema for name in packet.overloads() if "out" not in name]
        changed: Any = op.inputs if any(schema.is_mutable for schema in schemas) else named.get("out")
    elif op.name.strip("_") in _ASSIGNING or (op.name.endswith("_") and op.name[-2:] != "__") or named.get("inplace"):
        changed = op.args[:1] or op.inputs[:1]
    elif op.name in ("embedding", "embedding_bag") and named.get("max_norm") is not None:
        changed = named["weight"]
    elif op.name == "instance_norm" and named.get("use_input_stats", True):
        changed = named.get("running_mean"), named.get("running_var")
    else:
        changed = named.get("out")
    is_operator = op.name in ("and_", "or_", "not_", "is_")
    return [] if is_operator else [value for value in found_in(changed, Value) if value.dtype is not None]


def updated_by(op: Op) -> list[Value]:
    """The running statistics that a BatchNorm in training mode moves."""
    if op.name != "batch_norm" or not argument(op, "training", 5):
        return []
    first = 1 if inspect.isfunction(op.function) else 3
    return found_in((argument(op, "running_mean", first), argument(op, "running_var", first + 1)), Value)


def is_random(op: Op) -> bool:
    """Whether it draws numbers that ORT would not draw as PyTorch does. Plain dropout is ORT's own."""
    name, named = op.name.strip("_"), named_arguments(op)
    if name in _RANDOM_IN_TRAINING:
        return bool(named.get("training", True) and named.get("p", 1))
    return name in _RANDOM


def drops(op: Op) -> bool:
    """Whether this is an operator with dropout that is on."""
    if op.name not in _DROPOUT_RATE:
        return False
    return bool(argument(op, *_DROPOUT_RATE[op.name], op.name == "dropout") and named_arguments(op).get("training", 1))


def without_dropout(op: Op, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """Return the arguments of an operator that `drops`, with a rate of zero."""
    name, position = _DROPOUT_RATE[op.name]
    if position < len(args):
        return (*args[:position], 0.0, *args[position + 1 :]), kwargs
    return args, {**kwargs, name: 0.0}


def has_unknown_effects(op: Op) -> bool:
    """Whether nothing may be moved past it."""
    if isinstance(op.function, torch._ops.HigherOrderOperator | torch.nn.Module):
        return True
    return not (op.writes or op.name in _CHECKS or _is_scalar(op) or _is_plain(op))


def is_worth_reporting(op: Op) -> bool:
    """Work on Python numbers, assertions and BatchNorm's counter are no loss to ORT."""
    counts = op.writes and all(not value.shape and not value.requires_grad for value in op.writes)
    return not (counts or op.name in _CHECKS or op.name == "item" or _is_scalar(op))


def _is_plain(op: Op) -> bool:
    return any(value.dtype is not None or value.kind == "float" for value in op.results)


def without_idle(ops: list[Op], outputs: Any) -> list[Op]:
    """Leave out the operators that only give a result, which nothing reads."""
    kept, read = [], set(found_in(outputs, Value))
    for op in reversed(ops):
        is_pure = _is_plain(op) and not (op.writes or op.updates or is_random(op) or has_unknown_effects(op))
        if not is_pure or not read.isdisjoint(op.results):
            kept.append(op)
            read.update(op.inputs)
    return kept[::-1]


def _is_scalar(op: Op) -> bool:
    return bool(op.results) and all(value.dtype is None for value in (*op.inputs, *op.results))


def staying(graph: Graph) -> dict[Op, str]:
    """The operators that stay in PyTorch however the graph is divided, each with the reason."""
    last_read = {value: index for index, op in enumerate(graph.ops) for value in op.inputs}
    last_read |= dict.fromkeys(found_in(graph.outputs, Value), len(graph.ops))
    reshaped = {value.storage for op in graph.ops if op.name in _RESHAPING_IN_PLACE for value in op.writes}
    read_plainly = {value for op in graph.ops for value in op.inputs if value not in op.updates}
    devices = {value.device for op in graph.ops for value in op.results if value.device}
    device = max(devices, key=lambda device: device.type != "cpu", default=None)
    views: dict[object, list[Value]] = defaultdict(list)
    found, transforms = {}, 0
    for index, op in enumerate(graph.ops):
        tensors = [value for value in (*op.inputs, *op.results) if value.dtype is not None]
        others = [view for value in op.writes for view in views[value.storage] if view is not value]
        transforms += op.name.endswith("_increment_nesting") - op.name.endswith("_decrement_nesting")
        if transforms:
            found[op] = "it is inside torch.vmap or another function transform"
        elif reason := _by_its_kind(op):
            found[op] = reason
        elif any(value.device != device for value in tensors):
            found[op] = "it works on another device than the rest"
        elif any(value.storage in reshaped for value in tensors):
            found[op] = "the shape or the gradient of one of its tensors is changed in place"
        elif any(last_read.get(view, -1) > index for view in others):
            found[op] = "it changes a tensor in place that another view still reads"
        elif any(value.op or value in read_plainly for value in op.updates):
            found[op] = "the model also reads or changes its running statistics"
        for value in op.results:
            views[value.storage].append(value)
    return found


def after_hooked_tensors(graph: Graph) -> list[Op]:
    """A hook must see a tensor's whole gradient, so no use of it may be in the subgraph that makes it."""
    hooked = {op.inputs[0] for op in graph.ops if op.name == "register_hook"}
    return [op for op in graph.ops if op.name != "register_hook" and not hooked.isdisjoint(op.inputs)]


def _by_its_kind(op: Op) -> str | None:
    if op.name == "autograd_function_apply":
        return "it is a custom autograd Function"
    if op.name == CHECKPOINT:
        return "allow_autograd_checkpoint hands it to PyTorch"
    if op.name == "register_hook":
        return "it puts a hook on a tensor"
    if op.name in _RECURRENT and getattr(op.args[1], "dtype", None) == torch.int64:
        return "it takes a packed sequence"
    if is_random(op):
        return "it draws random numbers"
    if has_unknown_effects(op) or not (op.results or op.writes) or any(value.dtype is None for value in op.results):
        return "it is no plain tensor operator"
    if any(value.kind == "other" for value in (*op.inputs, *op.results)):
        return "ORT cannot hold one of its values, such as an empty, sparse or complex tensor"
    is_arithmetic = op.name in _ARITHMETIC and not op.kwargs and op.results[0].dtype.is_floating_point  # type: ignore[union-attr]
    if (any(value.kind == "float" for value in op.inputs) and not is_arithmetic) or (
        op.name in _FROM_PYTHON_DATA and found_in(op.args, Size)
    ):
        return "it takes a Python number that changes from step to step"
    if not op.grad_enabled and any(value.requires_grad for value in op.writes):
        return "it changes a tensor in place under no_grad"
    return None
