"""What particular operators do beyond returning a result."""

import inspect
from typing import Any

import torch
from torch.fx import Node

from workbench.engine.compiler.graph import argument, form, found_in, name_of, named_arguments

RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
CHECKS = {"_check", "_check_is_size", "_assert", "_assert_async", "_assert_scalar"}
_ASSIGNING = {
    *("setitem", "iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow", "imatmul"),
    *("iand", "ior", "ixor", "ilshift", "irshift"),
}
_RANDOM = {
    *("rand", "rand_like", "randn", "randn_like", "randint", "randint_like", "randperm", "random", "normal", "uniform"),
    *("bernoulli", "binomial", "multinomial", "poisson", "exponential", "geometric", "cauchy", "log_normal"),
    *("gumbel_softmax", "standard_gamma", "sample_dirichlet", "fractional_max_pool2d", "fractional_max_pool3d"),
}
_RANDOM_IN_TRAINING = {
    *("dropout1d", "dropout2d", "dropout3d", "feature_dropout", "alpha_dropout", "feature_alpha_dropout", "rrelu"),
}
# The name and position of the rate, in the operators that have plain dropout.
_DROPOUT_RATE = {
    "dropout": ("p", 1),
    "scaled_dot_product_attention": ("dropout_p", 4),
    "packed_attention": ("rate", 9),
    "multi_head_attention_forward": ("dropout_p", 10),
    **dict.fromkeys(RECURRENT, ("dropout", 5)),
}


def written_by(node: Node) -> list[Node]:
    """The tensors that an operator changes in place."""
    name, named = name_of(node), named_arguments(node)
    if isinstance(node.target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
        packet: Any = getattr(node.target, "overloadpacket", node.target)
        schemas = [getattr(packet, overload)._schema for overload in packet.overloads() if "out" not in overload]
        changed: Any = node.all_input_nodes if any(schema.is_mutable for schema in schemas) else named.get("out")
    elif name.strip("_") in _ASSIGNING or (name.endswith("_") and name[-2:] != "__") or named.get("inplace"):
        changed = node.args[:1] or node.all_input_nodes[:1]
    elif name in ("embedding", "embedding_bag") and named.get("max_norm") is not None:
        changed = named["weight"]
    elif name == "instance_norm" and named.get("use_input_stats", True):
        changed = named.get("running_mean"), named.get("running_var")
    else:
        changed = named.get("out")
    if changed is None or name in ("and_", "or_", "not_", "is_"):
        return []
    return [tensor for tensor in found_in(changed, Node) if form(tensor).dtype is not None]


def updated_by(node: Node) -> list[Node]:
    """The running statistics that a BatchNorm in training mode moves."""
    if name_of(node) != "batch_norm" or not argument(node, "training", 5):
        return []
    first = 1 if inspect.isfunction(node.target) else 3
    return found_in((argument(node, "running_mean", first), argument(node, "running_var", first + 1)), Node)


def changed_by(node: Node) -> list[Node]:
    if "changes" not in node.meta or node.meta["changes"][0] is not node:  # A copy of a node gets its `meta`.
        node.meta["changes"] = node, [*written_by(node), *updated_by(node)]
    return node.meta["changes"][1]


def is_random(node: Node) -> bool:
    """Whether it draws random numbers, other than for plain dropout."""
    name = name_of(node).strip("_")
    if name in _RANDOM_IN_TRAINING:
        named = named_arguments(node)
        return bool(named.get("training", True) and named.get("p", 1))
    return name in _RANDOM


def drops(node: Node) -> bool:
    """Whether this is an operator with plain dropout that is on."""
    if (name := name_of(node)) not in _DROPOUT_RATE:
        return False
    return bool(argument(node, *_DROPOUT_RATE[name], name == "dropout") and named_arguments(node).get("training", 1))


def without_dropout(node: Node, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """Return the arguments of an operator that `drops`, with a rate of zero."""
    name, position = _DROPOUT_RATE[name_of(node)]
    if position < len(args):
        return (*args[:position], 0.0, *args[position + 1 :]), kwargs
    return args, {**kwargs, name: 0.0}


def is_scalar(node: Node) -> bool:
    """Whether it works on Python numbers alone."""
    return form(node).kind != "none" and all(form(each).dtype is None for each in (node, *node.all_input_nodes))


def has_unknown_effects(node: Node) -> bool:
    """Whether nothing may be moved past it."""
    if isinstance(node.target, torch._ops.HigherOrderOperator | torch.nn.Module):
        return True
    return not (_gives_numbers(node) or written_by(node) or name_of(node) in CHECKS or is_scalar(node))


def is_pure(node: Node) -> bool:
    """Whether it can be left out if nothing reads its result."""
    is_call = node.op.startswith("call") and _gives_numbers(node)
    return is_call and not (written_by(node) or updated_by(node) or is_random(node) or has_unknown_effects(node))


def _gives_numbers(node: Node) -> bool:
    return form(node).dtype is not None or form(node).kind == "float"
