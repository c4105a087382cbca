"""One traced call of a layer, and its copy for an equal layer. `equal_layers` says when a call may be copied."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from types import MethodType
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch._dynamo import guards, variables
from torch._dynamo.source import NNModuleSource
from torch._dynamo.variables import builder
from torch._guards import ChainedSource, Guard, Source
from torch._subclasses.fake_tensor import FakeTensor, in_kernel_invocation_manager
from torch.utils._pytree import tree_leaves

PLAIN = (bool, int, float, str, type(None))
_BOOKKEEPING = frozenset(vars(nn.Module()))


class DifferentError(Exception):
    """The layer has to be traced."""


@dataclass(eq=False)
class Pattern:
    """One traced call of a layer."""

    output: Any
    layer: Any
    depth: int
    """How many modules' calls were around it."""
    arguments: list[Any]
    bounds: tuple[fx.Node, fx.Node]
    new_inputs: list[Source]
    result: Any

    @cached_property
    def _root(self) -> Source:
        return _bare(self.layer.source)

    @cached_property
    def _nodes(self) -> list[fx.Node]:
        start, end = self.bounds
        return [node for node in self.output.graph.nodes if node.op != "placeholder" and start < node <= end]

    @cached_property
    def _blocks(self) -> dict[fx.Node, fx.Graph]:
        """The graphs of its checkpointed blocks, by the node that fetches each."""
        calls = (node for node in self._nodes if node.target is torch.ops.higher_order.tag_activation_checkpoint)
        return {(body := call.all_input_nodes[0]): self.output.nn_modules[body.target].graph for call in calls}

    @cached_property
    def _guards(self) -> list[Guard]:
        return [guard for guard in self.output.guards if any(map(self._owns, _sources(guard)))]

    @cached_property
    def _words_read(self) -> set[str]:
        sources = [
            *self.output.variable_tracker_cache,
            *(source for guard in self._guards for source in _sources(guard)),
        ]
        paths = " ".join(source.name.replace(self._root.name, " ") for source in sources if self._owns(source))
        return {*re.findall(r"\w+", paths), *_BOOKKEEPING}

    @cached_property
    def _can_be_copied(self) -> bool:
        inside = set(self._nodes)
        outside = {used for node in inside for used in node.all_input_nodes} - inside
        inputs = [node.meta["grapharg"].source for node in outside if node.op == "placeholder"]
        inputs += [source for source in self.output.input_source_to_var if self._owns(source)]
        in_blocks = (node for block in self._blocks.values() for node in block.nodes)
        calls = [*(inside - self._blocks.keys()), *(n for n in in_blocks if n.op not in ("placeholder", "output"))]
        examples = [leaf for node in calls for leaf in tree_leaves(example_of(node)) if isinstance(leaf, Tensor)]
        made = [storage_of(example_of(node)) for node in self._made(self.result, inside)]
        return (
            all(node.op in ("call_function", "call_method") and "unbacked_bindings" not in node.meta for node in calls)
            and all(source in self.new_inputs for source in inputs if self._owns(source))
            and all(type(example) is FakeTensor and example.layout == torch.strided for example in examples)
            and len(set(made)) == len(made)
            and not any(storage_of(example_of(node)) in made for node in outside)
        )

    def _made(self, result: Any, inside: set[fx.Node]) -> Iterator[fx.Node]:
        """The nodes of the tensors that the layer makes and returns."""
        if type(result) is variables.TupleVariable:
            for item in result.items:
                yield from self._made(item, inside)
        elif type(result) is variables.TensorVariable and result.proxy.node in inside:
            if not isinstance(offset := example_of(result.proxy.node).storage_offset(), int) or offset:
                raise DifferentError
            yield result.proxy.node
        elif type(result) is not variables.ConstantVariable and not any(result is item for item in self.arguments):
            raise DifferentError

    def _owns(self, source: Any) -> bool:
        if source is None or self._root.name not in source.name:  # much quicker than comparing sources
            return False
        while source != self._root and isinstance(source, ChainedSource):
            source = source.base
        return bool(source == self._root)

    def copy_for(self, layer: Any, tx: Any, arguments: list[Any]) -> Any:
        """Add this call to the graph again, for another layer, and return its result."""
        if not self._can_be_copied:
            raise DifferentError
        output, parts = self.output, dict[int, tuple[Any, Any]]()
        self._pair(self.layer.value, layer.value, parts)
        if len({id(theirs) for _, theirs in parts.values()}) < len(parts):
            raise DifferentError
        tracked = output.side_effects.id_to_variable
        for ours, theirs in parts.values():
            seen = [tracked[id(part)] for part in (ours, theirs) if id(part) in tracked]
            is_foreign = id(ours) in tracked and not self._owns(seen[0].source)
            if ours is not theirs and (is_foreign or any(map(output.side_effects.is_modified, seen))):
                raise DifferentError
        move = _Moved({self._root: _bare(layer.source)})
        copied_guards = [self._moved(guard, move) for guard in self._guards]
        nodes = {ours.proxy.node: theirs.proxy.node for ours, theirs in zip(self.arguments, arguments, strict=True)}
        for source in filter(self._owns, self.new_inputs):
            weight = builder.VariableBuilder(tx, move[source])(output.resolve_source_value(move[source]))
            nodes[output.input_source_to_var[source].as_proxy().node] = weight.as_proxy().node
        if any(form_of(example_of(ours)) != form_of(example_of(theirs)) for ours, theirs in nodes.items()):
            raise DifferentError
        guards.install_guard(*filter(None, copied_guards))
        output.guard_on_key_order.update([move[source] for source in output.guard_on_key_order if self._owns(source)])
        modules = {str(key): str(id(theirs)) for key, (_, theirs) in parts.items()}
        return self._result(self.result, tx, self._copy_nodes(tx, nodes, modules), arguments)

    def _pair(self, ours: Any, theirs: Any, parts: dict[int, tuple[Any, Any]]) -> None:
        """Raise unless the two are equal, and collect the parts that correspond."""
        if type(ours) is not type(theirs) or (type(ours) in PLAIN and repr(ours) != repr(theirs)):
            raise DifferentError
        if type(ours) in PLAIN:
            return
        if type(ours) is not tuple:  # Python shares equal tuples as it likes.
            if id(ours) in parts:
                if parts[id(ours)][1] is not theirs:
                    raise DifferentError
                return
            parts[id(ours)] = ours, theirs
        if ours is theirs:
            return
        if isinstance(ours, nn.Module) or type(ours) in (Tensor, nn.Parameter):
            self._pair(tuple(vars(ours)), tuple(vars(theirs)), parts)
            for (name, value), other in zip(vars(ours).items(), vars(theirs).values(), strict=True):
                if name in self._words_read:
                    self._pair(value, other, parts)
        elif type(ours) is partial:
            self._pair((ours.func, ours.args, ours.keywords), (theirs.func, theirs.args, theirs.keywords), parts)
        elif type(ours) is MethodType:
            self._pair((ours.__func__, ours.__self__), (theirs.__func__, theirs.__self__), parts)
        elif type(ours).__module__ in ("builtins", "collections") and isinstance(ours, list | tuple | set | dict):
            if len(ours) != len(theirs):
                raise DifferentError
            items = (ours.items(), theirs.items()) if isinstance(ours, dict) else (ours, theirs)
            for value, other in zip(*items, strict=True):
                self._pair(value, other, parts)
        else:
            raise DifferentError

    def _moved(self, guard: Guard, move: "_Moved") -> Guard | None:
        """A guard takes the value that it expects from its source. A tensor gets its own as it becomes an input."""
        check: Any = guard.create_fn
        name = guard.create_fn_name()
        if name == "DUPLICATE_INPUT":
            first, second = (move[source] for source in _sources(guard))
            if self.output.resolve_source_value(first) is not self.output.resolve_source_value(second):
                raise DifferentError
            return Guard(first, partial(check, source_b=second)) if first != second else None
        if name == "TENSOR_MATCH" and guard.originating_source in self.new_inputs:
            return None
        if isinstance(check, partial) and any(type(item) not in PLAIN for item in check.keywords.values()):
            raise DifferentError
        return Guard(move[guard.originating_source], check, user_stack=guard.user_stack)

    def _copy_nodes(self, tx: Any, nodes: dict[fx.Node, fx.Node], modules: dict[str, str]) -> Any:
        inside = set(self._nodes)
        outside = {used for node in inside for used in node.all_input_nodes} - inside
        examples = _Examples(tx.fake_mode, [(example_of(node), example_of(nodes.get(node, node))) for node in outside])
        for node in self._made(self.result, inside):
            examples.add_result(example_of(node))

        def copy_all(originals: Iterable[fx.Node], create_node: Callable[..., fx.Node]) -> None:
            for node in originals:
                target = node.target
                if node in self._blocks:
                    copy_all(self._blocks[node].nodes, (block := fx.Graph()).create_node)
                    target = self.output.install_subgraph("wrap_body", fx.GraphModule(nn.Module(), block))
                args, kwargs = fx.map_arg((node.args, node.kwargs), lambda used: nodes.get(used, used))
                copy = nodes[node] = create_node(node.op, target, args, kwargs, re.sub(r"_\d+$", "", node.name))
                copy.meta.update(node.meta)
                if "example_value" in node.meta:
                    copy.meta["example_value"] = examples.like(example_of(node))
                stack = copy.meta["nn_module_stack"] = dict(tx.nn_module_stack)
                for key, named in list(node.meta.get("nn_module_stack", {}).items())[self.depth :]:
                    identity, *calls = key.partition("@")
                    stack[modules.get(identity, identity) + "".join(calls)] = named

        copy_all(self._nodes, self.output.current_tracer.create_node)
        return nodes

    def _result(self, result: Any, tx: Any, nodes: dict[fx.Node, fx.Node], arguments: list[Any]) -> Any:
        if type(result) is variables.TupleVariable:
            return variables.TupleVariable([self._result(item, tx, nodes, arguments) for item in result.items])
        for ours, theirs in zip(self.arguments, arguments, strict=True):
            if result is ours:
                return theirs
        if type(result) is variables.ConstantVariable:
            return variables.ConstantVariable.create(result.value)
        proxy = fx.Proxy(nodes[result.proxy.node], self.output.current_tracer)
        return builder.construct_tensor_variable(variables.TensorVariable, tx, proxy, example_of(proxy.node), None, {})


class _Moved(dict[Source, Source]):
    """For each source within one layer, the same within another."""

    def __missing__(self, source: Source) -> Source:
        within = {name: self[part] for name, part in vars(source).items() if isinstance(part, Source)}
        moved = self[source] = replace(source, **within) if within else source
        return moved


class _Examples:
    """Makes the fake tensors of copied nodes. They share memory among themselves as the originals do."""

    def __init__(self, mode: Any, given: list[tuple[Any, Any]]) -> None:
        self._mode = mode
        tensors = [(ours, theirs) for ours, theirs in given if isinstance(ours, Tensor)]
        self._copies = {id(ours): theirs for ours, theirs in tensors}
        self._bases = {storage_of(ours): theirs for ours, theirs in tensors}

    def add_result(self, example: Tensor) -> None:
        """The model may go on to change a result in place, which autograd forbids in a leaf."""
        with self._mode, torch.enable_grad():
            made = torch.empty_strided(example.shape, example.stride(), dtype=example.dtype, device=example.device)
            if example.requires_grad:
                made.add_(made.new_empty((), requires_grad=True))
        self._copies[id(example)] = self._bases[storage_of(example)] = made

    def like(self, example: Any) -> Any:
        if isinstance(example, tuple | list) and not isinstance(example, torch.Size):
            return type(example)([self.like(part) for part in example])
        if not isinstance(example, Tensor):
            return example
        if id(example) not in self._copies:
            device, memory = example.device, self._bases.get(storage_of(example))
            with in_kernel_invocation_manager(self._mode), torch.no_grad():
                meta = torch.empty(0, dtype=example.dtype, device="meta")
                storage = (meta if memory is None else memory).untyped_storage()
                meta.set_(storage, example.storage_offset(), example.shape, example.stride())
            made = self._copies[id(example)] = FakeTensor(self._mode, meta, device, requires_grad=example.requires_grad)
            self._bases.setdefault(storage_of(example), made)
        return self._copies[id(example)]


def _bare(source: Any) -> Any:
    return _bare(source.base) if isinstance(source, NNModuleSource) else source


def _sources(guard: Guard) -> list[Source]:
    other = getattr(guard.create_fn, "keywords", {}).get("source_b")
    return [guard.originating_source, *([other] if other else [])]


def example_of(node: fx.Node) -> Any:
    return node.meta.get("example_value")


def storage_of(example: Any) -> object:
    is_dense = isinstance(example, Tensor) and torch._C._has_storage(example)
    return example.untyped_storage()._cdata if is_dense else None


def form_of(example: Tensor) -> Hashable:
    layout = (example.stride(), example.storage_offset()) if example.layout == torch.strided else example.layout
    return example.dtype, example.device, example.requires_grad, str((example.shape, layout))
