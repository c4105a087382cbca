"""Turns a graph from TorchDynamo into the flat form, from the example value that Dynamo keeps with each node."""

import itertools
import operator
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import fx
from torch._subclasses import FakeTensor
from torch.utils._pytree import tree_leaves

from workbench.engine.compiler import effects
from workbench.engine.compiler.graph import Form, Origin, Size, element, form, found_in, name_of, shape

_FRAME = re.compile(r'File "(.+)", line (\d+)')
_TORCH = torch.__path__[0] + "/"
_USUAL_TYPES = (
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
)
_NO_EXAMPLE = object()


def flatten(captured: fx.GraphModule, module_names: Mapping[int, str]) -> fx.Graph:
    """Call this in the gradient mode in which the graph starts. `module_names` are by `id`.

    n = x.size(0)
    _set_grad_enabled(False)     ->     y = x.view(Size(s0), -1)    # Origin(grad_enabled=False)
    y = x.view(n, -1)
    """
    reader = _Reader(module_names)
    for node in captured.graph.find_nodes(op="placeholder"):
        reader.add_input(node)
    outputs = reader.add_graph(captured)
    reader.graph.output(outputs).meta.update(form=Form("none"), origin=reader.modes)
    return without_idle(reader.graph)


def without_idle(graph: fx.Graph) -> fx.Graph:
    """Remove the operators that only give a result, which nothing reads."""
    for node in reversed(graph.nodes):
        if not node.users and effects.is_pure(node):
            graph.erase_node(node)
    return graph


class _Reader:
    def __init__(self, module_names: Mapping[int, str]) -> None:
        self.graph, self.modes = fx.Graph(), Origin(torch.is_grad_enabled())
        self._module_names = module_names
        self._symbols: set[Any] = set()
        self._meaning: dict[fx.Node, Any] = {}
        self._checkpoints = itertools.count()

    def add_input(self, node: fx.Node) -> None:
        example = node.meta.get("example_value")
        name = re.sub(r"^(l_)?(kwargs_|_*stack\d+_(?=.))?|(dict_)?(modules|parameters|buffers)_|_+$", "", node.name)
        added = self._meaning[node] = self.graph.create_node("placeholder", name, name=name or "input")
        is_size = isinstance(example, torch.SymInt)
        added.meta.update(form=Form("size", (_formula(example),)) if is_size else _form(example), origin=self.modes)
        self._symbols.update(size for size in shape(added) if getattr(size, "is_Symbol", False))
        if is_size:
            self._meaning[node] = self._known(example, otherwise=added)

    def add_graph(self, captured: fx.GraphModule) -> Any:
        """Return what the graph returns."""
        for node in captured.graph.nodes:
            args, kwargs = fx.map_arg((node.args, node.kwargs), self._meaning.__getitem__)
            if node.op == "output":
                return args[0]
            if node.op == "get_attr":
                held = operator.attrgetter(node.target)(captured)
                added = self._meaning[node] = self.graph.create_node("get_attr", node.name)
                added.meta.update(form=_form(node.meta.get("example_value", held)), origin=self.modes, constant=held)
            elif node.op != "placeholder":
                self._meaning[node] = self._add_call(captured, node, args, dict(kwargs))
        raise AssertionError("Every graph ends in its output.")

    def _add_call(self, captured: fx.GraphModule, node: fx.Node, args: Any, kwargs: dict[str, Any]) -> Any:
        target: Any = node.target
        example = node.meta.get("example_value", _NO_EXAMPLE)
        if target is torch._C._set_grad_enabled:
            self.modes = replace(self.modes, grad_enabled=args[0])
        elif target is torch.amp._enter_autocast:
            self.modes = replace(self.modes, autocast=(*self.modes.autocast, args))
        elif target is torch.amp._exit_autocast:
            self.modes = replace(self.modes, autocast=self.modes.autocast[:-1])
        elif (
            target is operator.getitem and isinstance(args[0], tuple | list) and not found_in(args[1], (fx.Node, Size))
        ):
            return args[0][args[1]]
        elif getattr(target, "__name__", "") == "tag_activation_checkpoint":
            return self._add_block(args[0].meta["constant"], args[1:], bool(kwargs.get("use_reentrant")))
        elif (known := self._known(example, otherwise=_NO_EXAMPLE)) is not _NO_EXAMPLE:
            return known
        elif target is not torch._C._log_api_usage_once:
            if node.op == "call_module":
                target = captured.get_submodule(target)
            return self._add_op(node, target, args, kwargs, example)
        return None

    def _add_block(self, block: fx.GraphModule, args: Any, is_reentrant: bool) -> Any:
        before = self.modes
        if before.checkpoint is None:
            self.modes = replace(before, checkpoint=next(self._checkpoints), is_reentrant=is_reentrant)
        self._meaning.update(zip(block.graph.find_nodes(op="placeholder"), args, strict=True))
        results, self.modes = self.add_graph(block), before
        return results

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
                return Size(formula) if plain is int and formula.free_symbols <= self._symbols else otherwise
        return example if type(example) is int else otherwise

    def _add_op(self, node: fx.Node, target: Any, args: Any, kwargs: dict[str, Any], example: Any) -> Any:
        kind = "call_method" if isinstance(target, str) else "call_function"
        added = self.graph.create_node(kind, target, tuple(args), kwargs, node.name)
        if name_of(added) in ("cat", "concat") and args and isinstance(args[0], tuple | list):
            # A key-value cache starts as an empty tensor, of another rank than what is added to it.
            parts = [part for part in args[0] if 0 not in shape(part) or form(part).dtype != example.dtype]
            added.update_arg(0, parts or args[0])
            if len(parts) == 1 and form(parts[0]).dtype == example.dtype and "out" not in kwargs:
                self.graph.erase_node(added)
                added = self.graph.call_method("clone", (parts[0],), {"memory_format": torch.contiguous_format})
        gives_nothing = example is None or (example is _NO_EXAMPLE and not node.users)
        added.meta.update(form=Form("none") if gives_nothing else _form(example), origin=self._origin(node))
        if name_of(added) == "_get_data_attr":
            added.meta["form"] = replace(form(added), storage=form(args[0]).storage)
        if (written := effects.written_by(added)) and form(added).storage == form(written[0]).storage:
            added.meta["form"] = Form("none")
            return written[0]
        return None if gives_nothing else self._taken_apart(added)

    def _taken_apart(self, node: fx.Node) -> Any:
        if form(node).kind != "tuple":
            return node
        parts = []
        for index, part in enumerate(form(node).parts):
            if part:
                added = self.graph.create_node("call_function", element, (node, index), name=node.name)
                added.meta.update(node.meta, form=part)
            parts.append(part and self._taken_apart(added))
        return tuple(parts)

    def _origin(self, node: fx.Node) -> Origin:
        found: dict[str, Any] = {}
        for key, (_, kind) in node.meta.get("nn_module_stack", {}).items():
            identity = key.partition("@")[0]
            if identity.isdigit() and int(identity) in self._module_names:
                found.update(module=self._module_names[int(identity)], module_type=kind)
        for file, line in _FRAME.findall(node.meta.get("stack_trace") or ""):
            if not file.startswith(_TORCH):
                found.update(file=file, line=int(line))
        return replace(self.modes, **found)


def _form(example: Any) -> Form:
    if isinstance(example, tuple | list) and any(
        isinstance(leaf, torch.Tensor) for leaf in tree_leaves(tuple(example))
    ):
        parts = tuple(None if part is None else _form(part) for part in example)
        return replace(next(part for part in parts if part and part.dtype), kind="tuple", parts=parts)
    if not isinstance(example, torch.Tensor):
        return Form("float" if isinstance(example, torch.SymFloat) else "other")
    found = Form(dtype=example.dtype, device=example.device, requires_grad=example.requires_grad)
    is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor(example)
    if (
        type(example) not in (FakeTensor, torch.Tensor)
        or example.layout != torch.strided
        or is_wrapped
        or example.is_nested
    ):
        return found
    sizes = tuple(map(_formula, example.shape))
    kind = "tensor" if example.dtype in _USUAL_TYPES and 0 not in sizes else "other"
    storage = example.untyped_storage()._cdata if torch._C._has_storage(example) else object()
    strides = [step.node.hint or 0 if isinstance(step, torch.SymInt) else step for step in example.stride()]
    order = tuple(sorted(range(len(sizes)), key=lambda axis: -strides[axis]))
    return replace(found, kind=kind, shape=sizes, storage=storage, order=order)


def _formula(size: Any) -> Any:
    formula = size.node.expr if isinstance(size, torch.SymInt) else size
    return formula if getattr(formula, "free_symbols", None) else int(formula)
