"""Gives each call a graph that was traced for a call like it.

Upstream fault: ORTModule keeps its first graph, whatever the arguments are later and whatever becomes of the module.
"""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from workbench.engine.backends.ort import hooks
from workbench.engine.backends.ort.context import FrozenSize, Setup, setting_up
from workbench.engine.backends.ort.export.static_shapes import batch_shapes
from workbench.engine.backends.ort.watch import advice
from workbench.engine.backends.ort.watch.state import State
from workbench.engine.backends.ort.wrapped import wants_gradients

KEPT = 4
"""How many graphs are kept for training, and as many for evaluation. Each holds on to memory of its own."""


@dataclass(eq=False)
class _Graph:
    manager: Any
    call: object
    state: State
    sizes: "Sizes | None"


class Graphs:
    """Stands between a wrapped module and its managers, of which it makes one for each graph."""

    def __init__(self, module: torch.nn.Module, managers: Any, adviser: advice.Adviser) -> None:
        self._module, self._managers, self._adviser = module, managers, adviser
        self._graphs: dict[bool, list[_Graph]] = {True: [], False: []}
        self._used: set[bool] = set()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        training = wants_gradients(self._module, args, kwargs)
        manager = self._managers(training)
        if manager._fallback_manager.is_pending():
            return manager.forward(*args, **kwargs)
        call = _describe(args), _describe(kwargs), _autocast("cpu"), _autocast("cuda")
        graphs = self._graphs[training]
        graph = self._find([graph for graph in graphs if graph.call == call], args, kwargs)
        if graph is None:
            return self._run_new(training, call, args, kwargs)
        if graph is not graphs[0]:
            graphs.insert(0, graphs.pop(graphs.index(graph)))
        if graph.manager is not manager:
            self._use(graph.manager)
        return self._run(graph.manager, args, kwargs)

    def _find(self, graphs: list[_Graph], args: Any, kwargs: Any) -> _Graph | None:
        if graphs and graphs[0].sizes is None and graphs[0].state.holds():
            return graphs[0]
        unchanged = [graph for graph in graphs if graph.state.holds()] or self._equal_in_value(graphs)
        misfit, trace = None, cache(lambda: trace_sizes(unchanged[0].manager.setup, args, kwargs))
        for graph in unchanged:
            if graph.sizes is None or not (misfit := graph.sizes.misfit(_shape(args, kwargs), trace)):
                return graph
        if misfit:
            self._adviser.size_changed(misfit)
        return None

    def _equal_in_value(self, graphs: list[_Graph]) -> list[_Graph]:
        """Return the graphs that still serve, because whatever was replaced since was replaced by its like."""
        equal, changed = [], []
        for graph in graphs:
            old, now = graph.state, State(graph.manager.setup)
            if now.summary == old.summary:
                graph.state = now
                # Upstream fault: ORT would go on reading a buffer that has been replaced.
                graph.manager._graph_transition_manager._post_export_processed_model_info._buffer_for_ort_runs = None
                equal.append(graph)
            else:
                changed += [item for item in old.places.items() if now.summary.get(item[0]) != old.summary[item[0]]]
        if changed and not equal:
            self._adviser.value_changed(*changed[0])
        return equal

    def _run_new(self, training: bool, call: object, args: Any, kwargs: Any) -> Any:
        manager, graphs = self._managers(training), self._graphs[training]
        if training in self._used:
            self._use(manager := manager.sibling())
        self._used.add(training)
        result = self._run(manager, args, kwargs)
        setup = manager.setup
        if manager._execution_agent is not None:  # else PyTorch has taken over
            by_shape = setup.frozen_sizes and not setup.switches["use_static_shape"]
            sizes = Sizes(setup.frozen_sizes, _shape(args, kwargs)) if by_shape else None
            graphs.insert(0, _Graph(manager, call, State(setup), sizes))
            self._adviser.traced(setup.trace_notes)
            if len(graphs) > KEPT:
                del graphs[KEPT:]
                self._adviser.graph_dropped(KEPT)
        return result

    def _use(self, manager: Any) -> None:
        if manager.setup.training:
            self._managers._training_manager, manager._fallback_manager.setup = manager, manager.setup
        else:
            self._managers._inference_manager = manager

    def _run(self, manager: Any, args: Any, kwargs: Any) -> Any:
        try:
            return manager.forward(*args, **kwargs)
        except Exception as error:
            advice.explain(error, manager.setup, partial(self._module, *args, **kwargs))
            raise

    def __getstate__(self) -> dict[str, Any]:
        """A copy's managers have no graphs."""
        return vars(self) | {"_graphs": {True: [], False: []}, "_used": set()}


def _describe(value: Any) -> object:
    """Return all that a graph fixes of an argument. Numbers and the sizes of tensors, unless 0, are its inputs."""
    if isinstance(value, torch.Tensor):
        return value.dtype, value.ndim, value.requires_grad, value.device, not value.numel()
    if isinstance(value, tuple | list):
        return [_describe(item) for item in value]
    if isinstance(value, dict | Mapping):
        return {key: _describe(item) for key, item in value.items()}
    return value if isinstance(value, str | bool) else type(value)


def _autocast(device: str) -> torch.dtype | None:
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None


def _shape(args: Any, kwargs: Any) -> tuple[int, ...]:
    return tuple(size for shape in batch_shapes(args, kwargs) for size in shape)


class Sizes:
    """What one graph froze, and the shapes for which that is known to hold or not. A shape here is all of a batch's."""

    def __init__(self, frozen: list[FrozenSize], shape: tuple[int, ...]) -> None:
        self._frozen = frozen
        self._lines = {size[:2] for size in frozen}
        self._low = self._high = shape
        self._tried: dict[tuple[int, ...], FrozenSize | None] = {}

    def misfit(self, shape: tuple[int, ...], trace: Callable[[], list[FrozenSize]]) -> FrozenSize | None:
        """Return a frozen value that is wrong for this shape. Calls `trace` only if that is not known yet."""
        if all(low <= size <= high for low, size, high in zip(self._low, shape, self._high, strict=True)):
            return None
        if shape not in self._tried:
            now = [size for size in trace() if size[:2] in self._lines]
            if now == self._frozen:  # Sizes grow with the batch's, so these stay the same for any shape in between.
                self._low, self._high = tuple(map(min, self._low, shape)), tuple(map(max, self._high, shape))
            pairs = zip(self._frozen, [*now, *[()] * len(self._frozen)], strict=False)
            self._tried[shape] = next((old for old, new in pairs if old[:3] != new[:3]), None)
        return self._tried[shape]


def trace_sizes(traced: Setup, args: Any, kwargs: Any) -> list[FrozenSize]:
    """Return the sizes that an export of this call would freeze. It takes about as long as a forward pass."""
    setup = Setup(traced.module, traced.switches, traced.training)
    leaves, structure = tree_flatten((args, kwargs))
    tensors = [leaf.detach().clone() for leaf in leaves if isinstance(leaf, torch.Tensor)]

    class Call(torch.nn.Module):
        def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
            remaining = iter(inputs)
            filled = [next(remaining) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
            args, kwargs = tree_unflatten(filled, structure)
            setup.module(*args, **kwargs)
            return torch.zeros(())

    call = Call()
    call.add_module("module", setup.module)  # so that the tracer takes its weights for inputs
    with setting_up(setup), torch.no_grad(), ExitStack() as stack:
        for step in (*hooks.AROUND_EXPORT, *hooks.AROUND_TRACE):
            stack.enter_context(step(setup))
        torch.jit._get_trace_graph(call, tuple(tensors), strict=False)
    return setup.frozen_sizes
