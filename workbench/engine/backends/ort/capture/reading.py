"""Turns a graph from TorchDynamo into `ops`, from the example value that Dynamo keeps with each node."""

import operator
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import fx
from torch._subclasses import FakeTensor

from workbench.engine.backends.ort.capture import rules
from workbench.engine.backends.ort.capture.ops import Graph, Op, Size, Value, Values, found_in, leaves

_FRAME = re.compile(r'File "(.+)", line (\d+)')
_TORCH = torch.__path__[0] + "/"
_ORT_TYPES = (
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
)
_NO_EXAMPLE = object()


def read(captured: fx.GraphModule, module_names: Mapping[int, str], keep_checkpoints: bool) -> Graph:
    """Call this in the gradient mode in which the graph starts. `module_names` are by `id`.

    With `keep_checkpoints`, a reentrant checkpoint stays one operator, which PyTorch runs and recomputes.
    """
    reader = _Reader(module_names, keep_checkpoints)
    inputs = [reader.add_input(node) for node in captured.graph.find_nodes(op="placeholder")]
    outputs = reader.add_graph(captured)
    ops = rules.without_idle(reader.ops, outputs)
    return Graph(inputs, reader.symbols, reader.constants, ops, outputs, reader.grad_enabled)


def _call_method(name: str, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(owner, name)(*args, **kwargs)


class _Reader:
    def __init__(self, module_names: Mapping[int, str], keep_checkpoints: bool) -> None:
        self.symbols: dict[Any, tuple[int, int | None]] = {}
        self.constants: Values = {}
        self.ops: list[Op] = []
        self.grad_enabled = torch.is_grad_enabled()
        self._autocast: tuple[tuple[Any, ...], ...] = ()
        self._module_names, self._keep_checkpoints = module_names, keep_checkpoints
        self._meaning: dict[fx.Node, Any] = {}
        self._inputs = 0

    def add_input(self, node: fx.Node) -> Value:
        example = node.meta.get("example_value")
        name = re.sub(r"^(l_)?(kwargs_|_*stack\d+_(?=.))?|(dict_)?(modules|parameters|buffers)_|_+$", "", node.name)
        value = self._meaning[node] = _value(name, example)
        sizes = {None: _formula(example)} if isinstance(example, torch.SymInt) else dict(enumerate(value.shape))
        for dimension, size in sizes.items():
            if getattr(size, "is_Symbol", False):
                self.symbols.setdefault(size, (self._inputs, dimension))
        if isinstance(example, torch.SymInt):
            self._meaning[node] = self._known(example, otherwise=value)
        self._inputs += 1
        return value

    def add_graph(self, captured: fx.GraphModule) -> Any:
        """Return what the graph returns."""
        for node in captured.graph.nodes:
            args, kwargs = fx.map_arg((node.args, node.kwargs), self._meaning.__getitem__)
            if node.op == "output":
                return args[0]
            if node.op == "get_attr":
                held = operator.attrgetter(node.target)(captured)
                value = self._meaning[node] = _value(node.name, node.meta.get("example_value", held))
                self.constants[value] = held
            elif node.op != "placeholder":
                self._meaning[node] = self._add_call(captured, node, args, dict(kwargs))
        raise AssertionError("Every graph ends in its output.")

    def _add_call(self, captured: fx.GraphModule, node: fx.Node, args: Any, kwargs: dict[str, Any]) -> Any:
        target: Any = node.target
        example = node.meta.get("example_value", _NO_EXAMPLE)
        if target is torch._C._set_grad_enabled:
            self.grad_enabled = args[0]
        elif target is torch.amp._enter_autocast:
            self._autocast = (*self._autocast, args)
        elif target is torch.amp._exit_autocast:
            self._autocast = self._autocast[:-1]
        elif target is operator.getitem and isinstance(args[0], tuple | list) and not found_in(args[1], (Value, Size)):
            return args[0][args[1]]
        elif getattr(target, "__name__", "") == rules.CHECKPOINT and not (
            self._keep_checkpoints and kwargs.get("use_reentrant")
        ):
            # As under a trace, the block is ordinary code: what ORT keeps for backward, only ORT can recompute.
            block = self.constants[args[0]]
            self._meaning.update(zip(block.graph.find_nodes(op="placeholder"), args[1:], strict=True))
            return self.add_graph(block)
        elif (known := self._known(example, otherwise=_NO_EXAMPLE)) is not _NO_EXAMPLE:
            return known
        elif target is not torch._C._log_api_usage_once:
            if node.op == "call_module":
                target = captured.get_submodule(target)
            return self._add_op(node, target, args, kwargs, example)
        return None

    def _known(self, example: Any, otherwise: Any) -> Any:
        """A number, or a shape, that no operator needs to compute."""
        if isinstance(example, torch.Size):
            sizes = tuple(self._known(size, _NO_EXAMPLE) for size in example)
            return otherwise if _NO_EXAMPLE in sizes else sizes
        for symbolic, plain in ((torch.SymInt, int), (torch.SymFloat, float), (torch.SymBool, bool)):
            if isinstance(example, symbolic):
                formula = example.node.expr
                if not formula.free_symbols:
                    return plain(formula)
                return Size(formula) if plain is int and formula.free_symbols <= self.symbols.keys() else otherwise
        return example if type(example) is int else otherwise

    def _add_op(self, node: fx.Node, target: Any, args: Any, kwargs: dict[str, Any], example: Any) -> Any:
        name = target if isinstance(target, str) else getattr(target, "__name__", type(target).__name__)
        function = partial(_call_method, target) if isinstance(target, str) else target
        if name in ("cat", "concat") and args and isinstance(args[0], tuple | list):
            # ORT takes no empty tensor, and a key-value cache starts as one.
            parts = [part for part in args[0] if 0 not in part.shape or part.dtype != example.dtype]
            args = (parts or args[0], *args[1:])
        op = Op(name, function, args, kwargs, self.grad_enabled, self._autocast)
        for key, (_, kind) in node.meta.get("nn_module_stack", {}).items():
            identity = key.partition("@")[0]
            if identity.isdigit() and int(identity) in self._module_names:
                op.module, op.module_type = self._module_names[int(identity)], kind
        for file, line in _FRAME.findall(node.meta.get("stack_trace") or ""):
            if not file.startswith(_TORCH):
                op.file, op.line = file, int(line)
        op.writes, op.updates = rules.written_by(op), rules.updated_by(op)
        self.ops.append(op)

        def describe(part: Any) -> Any:
            if isinstance(part, tuple | list):
                return tuple(map(describe, part))
            if part is None:
                return None
            value = _value(node.name, part)
            value.op = op
            op.results.append(value)
            return value

        if example is None or (example is _NO_EXAMPLE and not node.users):
            return None
        if isinstance(example, torch.Tensor) and op.writes and _storage(example) == op.writes[0].storage:
            return op.writes[0]
        has_tensors = any(isinstance(leaf, torch.Tensor) for leaf in leaves(example))
        result = describe(example if has_tensors or not isinstance(example, tuple | list) else _NO_EXAMPLE)
        if name == "_get_data_attr":
            result.storage = op.inputs[0].storage
        return result


def _value(name: str, example: Any) -> Value:
    if not isinstance(example, torch.Tensor):
        return Value(name, "float" if isinstance(example, torch.SymFloat) else "other")
    value = Value(name, dtype=example.dtype, device=example.device, requires_grad=example.requires_grad)
    is_plain = type(example) in (FakeTensor, torch.Tensor) and not torch._C._functorch.is_functorch_wrapped_tensor(
        example
    )
    if is_plain and example.layout == torch.strided and not example.is_nested:
        value.storage, value.shape = _storage(example), tuple(map(_formula, example.shape))
        if example.dtype in _ORT_TYPES and 0 not in value.shape:
            value.kind = "tensor"
    return value


def _storage(example: torch.Tensor) -> object:
    return example.untyped_storage()._cdata if torch._C._has_storage(example) else object()


def _formula(size: Any) -> Any:
    formula = size.node.expr if isinstance(size, torch.SymInt) else size
    return formula if getattr(formula, "free_symbols", None) else int(formula)
