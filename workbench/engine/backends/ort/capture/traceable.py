"""One subgraph as a module that ORTModule can trace. Its weights and operators keep their names in the model."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import sympy
import torch
from torch import Tensor, nn
from torch.fx.node import map_aggregate
from torch.nn import functional

from workbench.engine.backends.ort.capture import rules
from workbench.engine.backends.ort.capture.ops import Op, Value, Values
from workbench.engine.backends.ort.capture.partition import Part
from workbench.engine.backends.ort.kernels import compiler_ops
from workbench.engine.compiler.effects import without_dropout
from workbench.engine.compiler.graph import Size, found_in, named_arguments


class Layout:
    """How a subgraph gets its values. Weights are its own; other tensors and changing numbers are passed by name."""

    def __init__(self, part: Part, weight_names: Mapping[Value, str], modules: Mapping[str, str]) -> None:
        self.part = part
        self.modules = modules
        """The name in this model of each `Op.module`, as several layers may share a graph."""
        self.device = next(value.device for value in part.inputs if value.device)
        self.weights = {value: weight_names[value] for value in part.inputs if value in weight_names}
        self.passed: dict[str, Value | Size] = {}
        self.axes: dict[str, dict[int, str]] = {}
        """The dynamic dimensions of each passed tensor. Those that Dynamo knows to be equal have one name."""
        self.dimensions: dict[sympy.Expr, tuple[Value, int]] = {}
        """The first tensor, and its dimension, from which each dynamic size can be read."""
        symbols: dict[sympy.Expr, str] = {}
        for value in part.inputs:
            if value not in self.weights:
                name = self._pass(value.name, value)
                dynamic = {index: size for index, size in enumerate(value.shape) if not isinstance(size, int)}
                self.axes[name] = {i: symbols.setdefault(size, f"{name}_dim{i}") for i, size in dynamic.items()}
                self._note_dimensions(value)
        for op in part.ops:
            for size in found_in((op.args, op.kwargs), Size):
                if not self._can_read(size.formula) and size not in self.passed.values():
                    self._pass("size", size)
            for value in op.results:
                self._note_dimensions(value)

    def _pass(self, name: str, item: Value | Size) -> str:
        name = name if name.isidentifier() and name != "self" else "input"
        name = f"{name}_{len(self.passed)}" if name in self.passed else name
        self.passed[name] = item
        return name

    def _note_dimensions(self, value: Value) -> None:
        for index, size in enumerate(value.shape):
            if not isinstance(size, int):
                self.dimensions.setdefault(size, (value, index))

    def _can_read(self, formula: sympy.Expr) -> bool:
        is_compound = formula.is_Add or formula.is_Mul
        return (
            formula.is_Integer or formula in self.dimensions or (is_compound and all(map(self._can_read, formula.args)))
        )

    def values(self) -> list[Value]:
        return [*self.part.inputs, *(value for op in self.part.ops for value in op.results)]

    def symbols(self) -> set[sympy.Symbol]:
        """Return the dynamic sizes that the subgraph depends on."""
        formulas = [*self.dimensions, *(item.formula for item in self.passed.values() if isinstance(item, Size))]
        return {symbol for formula in formulas for symbol in formula.free_symbols}

    def input_symbols(self) -> set[sympy.Symbol]:
        """Return the dynamic sizes that can be read before the first operator."""
        return {size for size, (value, _) in self.dimensions.items() if size.is_Symbol and value in self.part.inputs}

    def shapes(self, values: Values) -> tuple[Any, ...]:
        """Return all that `blank_arguments` needs to know of a call."""
        return tuple(
            item.evaluate(values) if isinstance(item, Size) else getattr(values[item], "shape", ())
            for item in self.passed.values()
        )

    def blank_arguments(self, shapes: tuple[Any, ...]) -> dict[str, Any]:
        return {
            name: shape if isinstance(item, Size) else torch.empty(shape, dtype=item.dtype, device=self.device)
            for (name, item), shape in zip(self.passed.items(), shapes, strict=True)
        }

    def blank_results(self, **passed: Tensor) -> tuple[Tensor, ...]:
        return tuple(torch.empty([0] * len(value.shape), dtype=value.dtype) for value in self.part.outputs)

    def arguments(self, values: Values) -> dict[str, Tensor]:
        """Return the keyword arguments of one call."""
        found = {}
        for name, item in self.passed.items():
            if isinstance(item, Size):
                found[name] = torch.tensor(item.evaluate(values), device=self.device)
            elif item.kind == "float":
                found[name] = torch.tensor(values[item], dtype=torch.float64, device=self.device)
            else:
                found[name] = values[item]
        return found


class _Loss(nn.CrossEntropyLoss):
    """ORT looks for sparse labels, and for padding, only in the calls of submodules of these two types."""

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        return functional.cross_entropy(*args, **kwargs)

    _slow_forward = forward  # which would add this stand-in's name to its nodes'


class _Embedding(nn.Embedding):
    def __init__(self, padding_idx: int) -> None:
        super().__init__(padding_idx + 1, 1, padding_idx, device="meta")
        del self.weight

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        return functional.embedding(*args, **kwargs)

    _slow_forward = forward


class Traceable(nn.Module):
    """Runs a subgraph in PyTorch, in a way that a trace can follow."""

    def __init__(
        self, layout: Layout, weights: Mapping[Value, Tensor], *, dropout: bool, every_loss: bool = False
    ) -> None:
        """With `every_loss`, ORT may skip ignored labels even where the model has no submodule for its loss."""
        super().__init__()
        self._layout, self.drops = layout, dropout
        self.register_buffer("_device", torch.empty(0, device=layout.device), persistent=False)
        for value, name in layout.weights.items():
            *path, last = name.split(".")
            owner: Any = self
            for step in path:
                owner = owner._modules.setdefault(step, nn.Module())
            owner._parameters[last] = weights[value]
        self._stand_ins, self._stand_in_keys = nn.ModuleDict(), dict[Op, str]()
        for index, op in enumerate(layout.part.ops):
            if stand_in := _stand_in(op, every_loss):
                self._stand_ins[str(index)], self._stand_in_keys[op] = stand_in, str(index)

    def forward(self, **passed: Tensor) -> tuple[Tensor, ...]:
        layout, values, kept = self._layout, self.start(passed), self.kept()
        last_use = {value: op for op in layout.part.ops for value in op.inputs}
        for op in layout.part.ops:
            with scope(layout.modules.get(op.module, op.module)), op.autocasting():
                op.store(self.run(op, values), values)
            for value in op.inputs:
                if last_use[value] is op and value not in kept:
                    del values[value]
        return tuple(values[value] for value in layout.part.outputs)

    def start(self, passed: Mapping[str, Tensor]) -> Values:
        values: Values = {value: self.get_parameter(name) for value, name in self._layout.weights.items()}
        return values | {item: passed[name] for name, item in self._layout.passed.items()}

    def kept(self) -> set[Value]:
        """The outputs, and the tensors from which sizes are read."""
        return {*self._layout.part.outputs, *(value for value, _ in self._layout.dimensions.values())}

    def run(self, op: Op, values: Values) -> Any:
        fill = partial(self.fill, op, values)
        if op in self._stand_in_keys:
            named = map_aggregate(named_arguments(op), fill)
            rest = {name: value for name, value in named.items() if name != "input"}
            return self._stand_ins[self._stand_in_keys[op]](named["input"], **rest)
        return self.call(op, *map_aggregate((op.args, op.kwargs), fill))

    def call(self, op: Op, args: Any, kwargs: Any) -> Any:
        if not self.drops and rules.drops(op):
            args, kwargs = without_dropout(op.node, args, kwargs)  # type: ignore[arg-type]
        if op.function in compiler_ops.NAMES and torch.jit.is_tracing():
            return compiler_ops.traced(op.function, args)
        return args[0].detach() if op.name == "_get_data_attr" else op.function(*args, **kwargs)

    def fill(self, op: Op, values: Values, item: Any) -> Any:
        if isinstance(item, Size):
            if item in values:
                return values[item] if torch.jit.is_tracing() else int(values[item])
            return self.size(item.formula, values)
        if not isinstance(item, Value):
            return item
        if item.kind == "float":
            return values[item].to(op.results[0].dtype)
        return values[item].detach() if item.requires_grad and not op.grad_enabled else values[item]

    def size(self, formula: sympy.Expr, values: Values) -> Any:
        """A size that is read from a tensor is part of the trace. A Python number would be frozen."""
        if formula.is_Integer:
            return int(formula)
        value, index = self._layout.dimensions.get(formula, (None, 0))
        if value in values:
            return values[value].size(index)
        first, *rest = (self.size(part, values) for part in formula.args)
        return sum(rest, first) if formula.is_Add else math.prod(rest, start=first)


def _stand_in(op: Op, every_loss: bool) -> nn.Module | None:
    if op.function is functional.embedding:
        padding = named_arguments(op)["padding_idx"]
        return _Embedding(padding) if isinstance(padding, int) and padding >= 0 else None
    if op.function is functional.cross_entropy and (every_loss or issubclass(op.module_type, nn.CrossEntropyLoss)):
        call = named_arguments(op)
        is_plain = call["reduction"] != "none" and not call["label_smoothing"] and call["weight"] is None
        if is_plain and isinstance(call["ignore_index"], int) and len(call["target"].shape) == 1:
            return _Loss(ignore_index=call["ignore_index"])
    return None


@contextmanager
def scope(module: str) -> Iterator[None]:
    """Name the traced nodes as if that module had been called."""
    state = torch._C._get_tracing_state()
    steps = module.split(".") if state and module else []
    for step in steps:
        state.push_scope(f"Module::{step}")
    try:
        yield
    finally:
        for _ in steps:
            state.pop_scope()
