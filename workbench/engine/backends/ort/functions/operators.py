"""Lets one operator of the traced graph be exported as a call to that same PyTorch operator."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any

import torch
from torch.onnx._internal.torchscript_exporter import jit_utils, utils
from torch.utils._pytree import tree_leaves

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.functions import calls
from workbench.engine.backends.ort.mends.gradient_stops import export_stop
from workbench.engine.overlays import Overlay, replaced


class _Marker(Enum):  # which, unlike a plain object, is still itself after pickling
    DYNAMIC = auto()


DYNAMIC = _Marker.DYNAMIC
"""Stands for an argument that is only known when the graph runs."""

_STOPS = ("aten::detach", "aten::detach_")
_SELECTIONS = ("aten::nonzero", "aten::nonzero_numpy", "aten::masked_select")
_ORTS_OWN_DRAWS = ("dropout", "native_dropout", "scaled_dot_product_attention", "lstm", "gru", "rnn_tanh", "rnn_relu")
_NUMBERS = {"IntType": torch.int64, "FloatType": torch.float64, "BoolType": torch.bool, "NumberType": torch.float64}


@dataclass(frozen=True)
class Operator:
    """An operator as it was traced, before the exporter turns its numbers into tensors."""

    schema: Any
    arguments: dict[str, Any]
    """By name: a Python value, DYNAMIC, or a list of these."""
    types: dict[str, Any]
    """By name: the traced type, or a list of them."""
    results: tuple[Any, ...]
    trained: frozenset[str]
    """The arguments that a gradient may reach."""
    returns_list: bool
    """Whether the results are the items of one list."""
    on_selection: bool
    """Whether a mask has chosen the rows of an argument, so that a later batch may have none."""
    draws: bool

    @property
    def name(self) -> str:
        return str(self.schema.name)


Export = Callable[[Callable[[], tuple[Any, list[torch.Node]]], Callable[[], Any], Operator, Sequence[Any]], Any]
"""Gets the usual export (which also returns its new nodes), the export as a call, the operator and its inputs."""


@contextmanager
def exporting_with(setup: Setup, choose: Export) -> Iterator[None]:
    """Within a block, let `choose` decide how each operator is exported."""
    operators: dict[int, Operator] = {}
    run_symbolic = utils._run_symbolic_function

    def describe_and_erase(graph: torch.Graph) -> None:
        operators.update(_describe(graph, setup))
        torch._C._jit_pass_erase_number_types(graph)

    def export(graph: Any, block: Any, node: Any, inputs: Any, env: Any, known: Any, added: Any, *rest: Any) -> Any:
        def stock() -> tuple[Any, list[torch.Node]]:
            count = len(added)
            return run_symbolic(graph, block, node, inputs, env, known, added, *rest), added[count:]

        operator = operators.get(node.outputsAt(0).unique()) if node.outputsSize() else None
        if operator is None:
            return stock()[0]
        g = jit_utils.GraphContext(graph, block, setup.switches["onnx_opset_version"], node, {}, env, known, added)
        if operator.name in _STOPS and setup.training and operator.trained:
            return export_stop(g, inputs[0])
        return choose(stock, partial(_export_call, g, setup, operator, inputs), operator, inputs)

    patched = Overlay(torch._C, _jit_pass_erase_number_types=describe_and_erase)
    with replaced(utils, "_C", patched), replaced(utils, "_run_symbolic_function", export):
        yield


def dtype_of(kind: Any) -> torch.dtype | None:
    """Return the element type of a traced tensor or number."""
    return kind.dtype() if kind.kind() == "TensorType" else _NUMBERS.get(kind.kind())


def draws(node: Any) -> bool:
    """Whether a traced operator draws random numbers, other than those of plain dropout."""
    namespace, _, name = node.kind().partition("::")
    if namespace == "prim" or name.strip("_") in _ORTS_OWN_DRAWS or "::" not in node.schema():
        return False
    schema = torch._C.parse_schema(node.schema())
    if torch.Tag.nondeterministic_seeded not in _overload(schema.name, schema.overload_name).tags:
        return False
    given = {argument.name: _constant(value) for argument, value in zip(schema.arguments, node.inputs(), strict=False)}
    return bool(given.get("train", given.get("training", True))) and not ("dropout" in name and given.get("p") == 0)


def _overload(name: str, overload: str) -> Any:
    namespace, short_name = name.split("::")
    return getattr(getattr(getattr(torch.ops, namespace), short_name), overload or "default")


def _describe(graph: Any, setup: Setup) -> Iterator[tuple[int, Operator]]:
    def differentiable(value: Any) -> bool:
        if value.type().kind() != "TensorType":
            return value.type().kind() == "ListType"
        dtype = value.type().dtype()
        return dtype is None or dtype.is_floating_point or dtype.is_complex

    # ORT differentiates frozen weights too.
    weights = dict(setup.module.named_parameters("_original_module"))
    inputs = filter(differentiable, graph.inputs())
    trained = {value.unique() for value in inputs if value.debugName() in weights or value.requires_grad()}
    selected: set[int] = set()
    for node in graph.nodes():
        on_selection = any(value.unique() in selected for value in node.inputs())
        selected.update(value.unique() for value in _selected_by(node, selected))
        if node.kind() not in _STOPS and any(value.unique() in trained for value in _read_by(node)):
            trained.update(value.unique() for value in node.outputs() if differentiable(value))
        unpacking = _unpacking(node)
        results = tuple(value.type() for value in (unpacking or node).outputs())
        if (
            node.kind().startswith("prim::")
            or "::" not in node.schema()
            or not results
            or not all(map(dtype_of, results))
        ):
            continue
        schema = torch._C.parse_schema(node.schema())
        values = {argument.name: value for argument, value in zip(schema.arguments, node.inputs(), strict=False)}
        arguments = {name: _each(_constant, value) for name, value in values.items()}
        types = {name: _each(torch.Value.type, value) for name, value in values.items()}
        names = frozenset(name for name, value in values.items() if value.unique() in trained)
        yield (
            node.outputsAt(0).unique(),
            Operator(schema, arguments, types, results, names, bool(unpacking), on_selection, draws(node)),
        )


def _selected_by(node: Any, selected: set[int]) -> list[Any]:
    """Return a node's results whose rows a mask has chosen, in this node or before it."""

    def rows(value: Any) -> list[int]:
        return (value.type().sizes() or [])[:1] if value.type().kind() == "TensorType" else []

    indices = node.inputsAt(1).node().inputs() if node.kind() == "aten::index" else ()
    if node.kind() in _SELECTIONS or any(dtype_of(index.type()) == torch.bool for index in indices):
        return list(node.outputs())

    def keeps_rows(value: Any, result: Any) -> bool:
        return rows(value) == rows(result) or "ListType" in (value.type().kind(), result.type().kind())

    chosen = [value for value in node.inputs() if value.unique() in selected]
    return [result for result in node.outputs() if any(keeps_rows(value, result) for value in chosen)]


def _unpacking(node: Any) -> Any:
    users = [use.user for value in node.outputs() for use in value.uses()]
    return users[0] if node.outputsSize() == len(users) == 1 and users[0].kind() == "prim::ListUnpack" else None


def _read_by(node: Any) -> Iterator[Any]:
    yield from node.inputs()
    for block in node.blocks():  # the exporter wraps each indexed assignment in one
        for inner in block.nodes():
            yield from _read_by(inner)


def _each(read: Callable[[Any], Any], value: Any) -> Any:
    is_list = value.node().kind() == "prim::ListConstruct"
    return [read(item) for item in value.node().inputs()] if is_list else read(value)


def _constant(value: Any) -> Any:
    if value.node().kind() != "prim::Constant":
        return DYNAMIC
    constant = value.toIValue()
    if isinstance(constant, torch.Tensor) and constant.dim():
        return DYNAMIC  # so that it lives on the graph's device
    return constant


def _export_call(g: Any, setup: Setup, operator: Operator, values: Sequence[Any]) -> Any:
    inputs, kinds = [], []
    for (name, argument), value in zip(operator.arguments.items(), values, strict=False):
        if argument is DYNAMIC:
            inputs.append(value)
            kinds.append(operator.types[name])
        elif isinstance(argument, list) and any(item is DYNAMIC for item in argument):
            for item, kind, part in zip(argument, operator.types[name], value.node().inputs(), strict=True):
                if item is DYNAMIC:
                    inputs.append(part)
                    kinds.append(kind)
    forms = ["ComplexType" if _is_complex(kind) else kind.kind() for kind in kinds]
    ranks = [len(_shape(kind)) for kind in kinds]
    if not inputs:  # a PythonOp must have one
        inputs, ranks = [g.op("Constant", value_t=torch.zeros(()))], [0]
    run = partial(_run, operator.name, operator.schema.overload_name, operator.arguments, forms)
    call = calls.Call(
        operator.name,
        partial(_laid_out, _order_in_memory(operator.results[0]), run) if operator.draws else run,
        tuple(dtype_of(value.type()) or _carried(kind) for value, kind in zip(inputs, kinds or [None], strict=True)),
        tuple(map(_carried, operator.results)),
        tuple(map(_shape, operator.results)),
        input_devices=tuple(kind.device() if kind.kind() == "TensorType" else None for kind in kinds),
        draws=operator.draws,
    )
    results = calls.export(g, setup, call, inputs, ranks)
    for result, kind in zip(tree_leaves(results), operator.results, strict=True):
        if _is_complex(kind):
            result.setType(kind.with_dtype(_carried(kind)).with_sizes([None] * len(_shape(kind))))
    return g.op("prim::ListConstruct", *tree_leaves(results)) if operator.returns_list else results


# ORT has no complex tensors, so they cross its graph as pairs of real numbers.
def _is_complex(kind: Any) -> bool:
    return (dtype_of(kind) or torch.int64).is_complex


def _carried(kind: Any) -> torch.dtype:
    return (dtype_of(kind) or torch.int64).to_real()


def _shape(kind: Any) -> tuple[int, ...]:
    if kind.kind() != "TensorType":
        return (-1,) if kind.kind() == "ListType" else ()
    return (*(kind.sizes() or [-1] * (kind.dim() or 0)), *([2] if _is_complex(kind) else []))


def _order_in_memory(kind: Any) -> list[int]:
    strides = kind.strides() or []
    return sorted(range(len(strides)), key=lambda dim: -strides[dim])


def _laid_out(order: list[int], run: Callable[..., Any], *inputs: torch.Tensor) -> Any:
    """A draw such as `randn_like` fills memory in order, and ORT's tensors are contiguous where eager's may not be."""
    back = [order.index(dim) for dim in range(len(order))]
    return run(
        *(item.permute(order).contiguous().permute(back) if item.dim() == len(order) else item for item in inputs)
    )


# From the tensor that crosses the graph to the argument, by its traced type.
_READERS: dict[str, Callable[[torch.Tensor], Any]] = {
    "TensorType": lambda tensor: tensor,
    "ComplexType": torch.view_as_complex,
    "ListType": torch.Tensor.tolist,
    "IntType": int,
}


def _run(name: str, overload: str, arguments: Any, forms: list[str], *inputs: torch.Tensor) -> Any:
    values = (_READERS.get(form, torch.Tensor.item)(item) for item, form in zip(inputs, forms, strict=False))

    def fill(argument: Any) -> Any:
        if isinstance(argument, list):
            return [fill(item) for item in argument]
        return next(values) if argument is DYNAMIC else argument

    operator = _overload(name, overload)
    filled = {argument: fill(value) for argument, value in arguments.items()}
    # Normalisations change these without a new version, by which the graph's own inputs are known to have changed.
    running = {key: filled[key] for key in ("running_mean", "running_var") if filled.get(key) is not None}
    filled |= {key: tensor.detach().clone() for key, tensor in running.items()}
    keywords = {formal.name for formal in operator._schema.arguments if formal.kwarg_only}
    results = operator(
        *(value for key, value in filled.items() if key not in keywords),
        **{key: value for key, value in filled.items() if key in keywords},
    )
    for key, tensor in running.items():
        tensor.detach().copy_(filled[key])
    tensors = (item if isinstance(item, torch.Tensor) else torch.tensor(item) for item in tree_leaves(results))
    return [torch.view_as_real(item.resolve_conj()) if item.is_complex() else item for item in tensors]
