"""Has TorchDynamo trace equal layers once. Each further one gets a copy of those nodes, and of those guards.

The graph and the guards come out as if every layer had been traced, so a later change to any one layer is noticed.
torch's own `nested_compile_region` is no substitute: it guards only the first layer, and fails at a graph break.

A layer is traced as usual unless all of this holds:

- it equals the traced layer in every part, but for its tensors' values and for attributes that were not read;
- its arguments have the same form, and are tensors, constants, tuples, or the very same objects;
- whatever existed before the first of the layers is as the traced one found it, and as that one left it.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import fx
from torch._dynamo import variables
from torch._dynamo.side_effects import SideEffects
from torch._dynamo.variables import base
from torch._guards import TracingContext

from workbench.engine.compiler.layer_pattern import PLAIN, DifferentError, Pattern, example_of, form_of, storage_of

_MOST_PATTERNS = 4
"""For one class and form of call. Some models alternate between kinds of layer."""
_clock = itertools.count(1)
_Module: Any = variables.UnspecializedNNModuleVariable


@dataclass(eq=False)
class _Run:
    """Calls of layers of one class, among which nothing older than the first has changed for good."""

    start: fx.Node
    began: int = field(default_factory=lambda: next(_clock))
    patterns: dict[Hashable, list[Pattern]] = field(default_factory=lambda: defaultdict(list))
    assigned: dict[tuple[Any, str], Any] = field(default_factory=dict)
    """The attributes of older objects that have been assigned since, each with the assignment before."""
    open_calls: int = 0

    def assignments(self, effects: Any) -> Hashable | None:
        """Libraries set a global around a layer's work, and put it back. `None` if one now holds something new."""
        now = {(item, name): effects.store_attr_mutations[item][name] for item, name in self.assigned}
        changed = {place: value for place, value in now.items() if value is not self.assigned[place]}
        if any(value.source is None and type(value) is not variables.ConstantVariable for value in changed.values()):
            return None
        return tuple((id(item), name, _argument(value, self, [])) for (item, name), value in changed.items())


def install(is_ours: Callable[[], bool]) -> None:
    """Patch Dynamo, for the captures in which `is_ours` holds."""
    trace, create = _Module.call_function, base.MutationType.__init__
    change, assign = SideEffects.mutation, SideEffects.store_attr

    def call_function(layer: Any, tx: Any, args: Any, kwargs: Any) -> Any:
        stock = partial(trace, layer, tx, args, kwargs)
        is_layer = is_ours() and layer.source and tx.output.current_tracer.parent is None and layer.value._modules
        return _call(layer, tx, (*args, *kwargs.values()), tuple(kwargs), stock) if is_layer else stock()

    def created(mutation_type: Any, kind: Any) -> None:
        create(mutation_type, kind)
        mutation_type.made_at = next(_clock) if kind is base.SourceType.New else 0

    def changed(effects: Any, item: Any) -> None:
        for kind, run in _runs_after(item):
            if run.open_calls or not isinstance(item, variables.IteratorVariable):  # That is the loop over the layers.
                del _runs()[kind]
        change(effects, item)

    def assigned(effects: Any, item: Any, name: str, *args: Any, **kwargs: Any) -> None:
        for _, run in _runs_after(item):
            run.assigned.setdefault((item, name), effects.store_attr_mutations.get(item, {}).get(name))
        if isinstance(item, variables.TensorVariable):  # A copy of the tensor would lack this attribute.
            _runs().clear()
        assign(effects, item, name, *args, **kwargs)

    _Module.call_function, base.MutationType.__init__ = call_function, created  # type: ignore[assignment,method-assign]
    SideEffects.mutation, SideEffects.store_attr = changed, assigned  # type: ignore[assignment,method-assign]


def _runs() -> dict[type, _Run]:
    """By class. They last for one attempt of Dynamo's at one frame."""
    context = TracingContext.try_get()
    return vars(context).setdefault("runs_of_layers", {}) if context else {}


def _runs_after(item: Any) -> list[tuple[type, _Run]]:
    return [(kind, run) for kind, run in _runs().items() if run.began > getattr(item.mutation_type, "made_at", 0)]


def _call(layer: Any, tx: Any, args: Any, names: tuple[str, ...], trace: Callable[[], Any]) -> Any:
    output, kind, effects = tx.output, type(layer.value), tx.output.side_effects
    if is_first := (kind not in _runs() or _runs()[kind].assignments(effects) is None):
        _runs()[kind] = _Run(_last(output.graph))
    run = _runs()[kind]

    def describe() -> tuple[Hashable, list[Any]]:
        tensors: list[Any] = []
        forms = tuple(_argument(item, run, tensors) for item in args)
        modes = [torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device) for device in ("cpu", "cuda")]
        counts = len(output.random_calls), len(effects.tensor_hooks)
        return (names, forms, run.assignments(effects), counts, torch.is_grad_enabled(), *modes), tensors

    key, tensors = describe()
    for pattern in run.patterns[key][-_MOST_PATTERNS:]:
        with suppress(DifferentError):
            return pattern.copy_for(layer, tx, tensors)
    start, known = _last(output.graph), len(output.input_source_to_var)
    run.open_calls += 1
    try:
        result = trace()
    finally:
        run.open_calls -= 1
    # Never the first: it cannot tell its own weight from one that all layers read, which later is an input already.
    if not is_first and _runs().get(kind) is run and describe()[0] == key:
        inputs = list(output.input_source_to_var)[known:]
        bounds, depth = (start, _last(output.graph)), len(tx.nn_module_stack)
        run.patterns[key].append(Pattern(output, layer, depth, tensors, bounds, inputs, result))
    return result


def _argument(item: Any, run: _Run, leaves: list[Any]) -> Hashable:
    """Equal for arguments that are traced alike. Looks at none that Dynamo has not, which would add a guard."""
    if item.source is not None:
        return item.source
    if type(item) is variables.TupleVariable:
        return tuple(_argument(part, run, leaves) for part in item.items)
    if type(item) is variables.ConstantVariable and type(item.value) in PLAIN:
        return repr(item.value)
    if type(item) is variables.SymNodeVariable:
        return "size", str(item.sym_num)
    if type(item) is not variables.TensorVariable:
        return object()
    leaves.append(item)
    node, nodes = item.proxy.node, [leaf.proxy.node for leaf in leaves]
    # An older tensor may also be within the layer's reach by way of an attribute, and so cannot be replaced.
    is_recent = node.op != "placeholder" and node > run.start
    storages = [storage_of(example_of(each)) for each in nodes]
    return nodes.index(node) if is_recent else node, storages.index(storages[-1]), form_of(example_of(node))


def _last(graph: fx.Graph) -> fx.Node:
    return graph._root.prev
