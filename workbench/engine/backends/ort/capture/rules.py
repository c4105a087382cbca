"""Which operators must stay in PyTorch, and why."""

from collections import defaultdict

import torch

from workbench.engine.backends.ort.capture.ops import CHECKPOINT, Graph, Op, Value
from workbench.engine.compiler import effects
from workbench.engine.compiler.graph import Size, found_in

_RESHAPING_IN_PLACE = {
    *("t_", "transpose_", "swapaxes_", "swapdims_", "squeeze_", "unsqueeze_", "resize_", "resize_as_"),
    *("as_strided_", "set_", "detach_", "requires_grad_"),
}
_ARITHMETIC = {"add", "sub", "mul", "truediv", "div", "pow"}
_FROM_PYTHON_DATA = {"tensor", "as_tensor", "new_tensor", "scalar_tensor"}


def is_random(op: Op) -> bool:
    """Whether it draws numbers that ORT would not draw as PyTorch does. Plain dropout is ORT's own."""
    return op.node is not None and effects.is_random(op.node)


def drops(op: Op) -> bool:
    return op.node is not None and effects.drops(op.node)


def has_unknown_effects(op: Op) -> bool:
    return op.node is None or effects.has_unknown_effects(op.node)


def is_worth_reporting(op: Op) -> bool:
    """Work on Python numbers, assertions and BatchNorm's counter are no loss to ORT."""
    counts = op.writes and all(not value.shape and not value.requires_grad for value in op.writes)
    return not (counts or op.name in (*effects.CHECKS, "item") or (op.node and effects.is_scalar(op.node)))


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
    if op.name in effects.RECURRENT and getattr(op.args[1], "dtype", None) == torch.int64:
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
