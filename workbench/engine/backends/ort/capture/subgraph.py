"""One subgraph under ORT."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensorMode

from workbench.engine.backends.ort.backward import refuse_hooks
from workbench.engine.backends.ort.capture import identity, rules
from workbench.engine.backends.ort.capture.ops import Value, Values
from workbench.engine.backends.ort.capture.share import Counting
from workbench.engine.backends.ort.capture.subgraph_check import FaultError, compare
from workbench.engine.backends.ort.capture.traceable import Layout, Traceable
from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.randomness import random_state
from workbench.engine.backends.ort.wrapped import build
from workbench.engine.compiler.flops import place
from workbench.engine.compiler.rewrite import OUT_OF_MEMORY, release_memory
from workbench.engine.parity.calls import Call
from workbench.engine.parity.reference import Reference, coarse_eps
from workbench.errors import InputError

Shapes = tuple[torch.Size | int, ...]
"""For each argument of a subgraph: its shape, or the number that it is."""
_Form = tuple[bool, tuple[int, ...] | None]
"""Whether an output has a gradient in PyTorch, and its order in memory unless it is contiguous."""

# These keep state from one step to the next, or write gradients past autograd, so a check must not use them.
_STATEFUL = ("enable_grad_acc_optimization", "enable_mem_efficient_grad_management")
FOR_CHECKS = dict.fromkeys(_STATEFUL, False) | {
    **dict.fromkeys(("enable_cpu_mem_arena", "allow_spinning", "save_onnx"), False),
    **dict.fromkeys(("print_input_density", "print_memory_stat_by_step"), False),
    "log_level": "FATAL",
}


class _Session:
    """An ORTModule for one subgraph."""

    def __init__(
        self,
        module: Traceable,
        layout: Layout,
        known_as: str | None,
        switches: Mapping[str, Any],
        trains: bool,
        *paths: Any,
    ) -> None:
        self._trains, self._recomputes = trains, trains and _is_checkpointed(layout)
        # Each session's arena would keep its block's activations' worth of memory.
        switches = {**switches, "enable_cpu_mem_arena": False} if self._recomputes else switches
        setups = [Setup(module, switches, True, *paths), Setup(module, switches, False)]
        for setup in setups:
            setup.input_axes, setup.blank_results, setup.subgraph = layout.axes, layout.blank_results, known_as
        self._wrapped: Any = build(*setups)
        self.manager = self._wrapped._torch_module._execution_manager(trains)

    def __call__(self, **arguments: Tensor) -> Any:
        with torch.set_grad_enabled(self._trains):
            outputs = self.manager.forward(**arguments)
        # ORT would keep the inputs, and so the activations before them, until the next step.
        held = self.manager._graph_transition_manager._post_export_processed_model_info._buffer_for_ort_runs
        held.update(dict.fromkeys(held.keys() & arguments.keys()))
        if self._recomputes and self.manager.unfinished is None:
            # Without its activations, backward runs forward again, with the same random numbers.
            for node in {output.grad_fn for output in outputs if hasattr(output.grad_fn, "run_info")}:
                del node.run_info.state
        return outputs


class Subgraph:
    """It is built on its first run. That run is checked against PyTorch, as is the first in which a size differs."""

    def __init__(
        self,
        layout: Layout,
        switches: Mapping[str, Any],
        in_training: bool,
        written: frozenset[object] = frozenset(),
        graph_dir: Path | None = None,
        profile_prefix: Path | None = None,
    ) -> None:
        """`written` holds the storages that any operator of the whole graph changes in place."""
        self.layout, self._switches, self._paths = layout, switches, (graph_dir, profile_prefix)
        part = layout.part
        self._drops = any(map(rules.drops, part.ops))
        self._differentiable = any(value.requires_grad for value in part.outputs)
        # ORT's graphs for evaluation leave out dropout and the running statistics.
        self._trains = in_training or self._differentiable or self._drops or any(op.updates for op in part.ops)
        # What the model copies, such as a queue of negatives, it may change in a later graph.
        copies = (op for op in part.ops if op.name in ("clone", "contiguous"))
        changing = written | ({op.inputs[0].storage for op in copies if op.inputs[0].storage != op.results[0].storage})
        self._overwritten = [name for name, item in layout.passed.items() if getattr(item, "storage", None) in changing]
        makers = [value.op.name if value.op else "" for value in part.outputs]
        self._copied = [v.storage in written or name == "clone" for v, name in zip(part.outputs, makers, strict=True)]
        self._continued = {value for op in part.ops if any(r.requires_grad for r in op.results) for value in op.inputs}
        self._session: _Session | None = None
        self._spare: tuple[_Session, dict[Value, Tensor]] | None = None
        self._first_sizes: dict[Any, int] = {}
        """The dynamic sizes that have had one value so far."""
        self._forms: list[_Form] = []
        on_cuda = [op.name for op in part.ops if layout.device.type == "cuda"]
        self._reference = Reference(coarse_eps((value.dtype for value in layout.values()), on_cuda))
        self._flops: dict[Shapes, int] = {}
        self._checked_flops = 0
        self.checked_ns: list[tuple[int, int]] = []
        """When each check began and ended, so that a profile can leave it out."""

    @property
    def manager(self) -> Any:
        assert self._session is not None
        return self._session.manager

    def run(self, values: Values) -> Shapes:
        """Add the outputs to `values`. On a `FaultError`, nothing has changed."""
        arguments = self.layout.arguments(values)
        if self._session is None or any(values[symbol] != size for symbol, size in self._first_sizes.items()):
            self.check(values)
        assert self._session is not None
        if self._differentiable:  # backward may read an input whose copy ORT has optimised away
            arguments |= {name: arguments[name].clone() for name in self._overwritten}
        with _faults():
            outputs = self._session(**arguments)
        taken = {tensor.data_ptr() for tensor in (*arguments.values(), *map(values.get, self.layout.weights))}  # type: ignore[union-attr]
        node = next((output.grad_fn for output in outputs if output.grad_fn), None)
        with torch.set_grad_enabled(self._differentiable):
            for value, output, copied, (differentiable, order) in zip(
                self.layout.part.outputs, outputs, self._copied, self._forms, strict=True
            ):
                output = output if differentiable else output.detach()
                # ORT may return an input, or one tensor twice, where the model has made a copy to change in place.
                output = output.clone() if copied or output.data_ptr() in taken else output
                taken.add(output.data_ptr())
                values[value] = output if order is None else _in_order(output, order)
                if output.requires_grad and value in self._continued:
                    refuse_hooks(values[value], node)
        return self.layout.shapes(values)

    def check(self, values: Values) -> None:
        """Raise `FaultError` unless ORT builds and runs the subgraph, with PyTorch's results and gradients.

        The outcome depends on the weights and the batch, so it is never stored.
        """
        began, is_first, device = time.time_ns(), self._session is None, self.layout.device
        arguments, weights = self.layout.arguments(values), {value: values[value] for value in self.layout.weights}
        has_hooks = any(weight._backward_hooks for weight in weights.values())
        backward_shows = has_hooks or any(self._switches[name] for name in _STATEFUL)
        needs_spare = self._drops or backward_shows
        with torch.random.fork_rng([device] * (device.type == "cuda")), torch.enable_grad(), _faults():
            session = self._session or self._build(weights, self._switches, True, *self._paths)
            forms = self._compare(None if needs_spare else session, arguments, weights)
            if is_first and backward_shows:
                session(**{name: tensor.clone() for name, tensor in arguments.items()})
            elif is_first and needs_spare:
                Call(session, (), arguments, _by_place(weights), [f"[{n}]" for n, form in enumerate(forms) if form[0]])
        if is_first:
            self._session, self._forms = session, forms
            self._flops[self.layout.shapes(values)] = session.manager.setup.flops = self._checked_flops
            self._first_sizes = {symbol: values[symbol] for symbol in self.layout.symbols()}
        self._first_sizes = {symbol: size for symbol, size in self._first_sizes.items() if values[symbol] == size}
        if not self._first_sizes:
            self._spare = None
        release_memory()
        self.checked_ns.append((began, time.time_ns()))

    def _compare(
        self, session: _Session | None, arguments: dict[str, Tensor], weights: Mapping[Value, Tensor]
    ) -> list[_Form]:
        """Without a session, a second one stands in that has no dropout and leaves the real weights alone."""
        expected = self._in_pytorch(arguments, weights)
        if session is None and self._spare is None:
            stand_ins = _stand_ins(weights)
            self._spare = self._build(stand_ins, {**self._switches, **FOR_CHECKS}, False), stand_ins
        run, leaves = (session, weights) if session else self._spare  # type: ignore[misc]
        actual = Call(run, (), arguments, _by_place(leaves), expected.roots)
        compare(actual, expected, partial(self._in_pytorch, arguments, weights), self._reference)
        return [(name in expected.roots, order) for name, (_, order) in expected.forms.items()]

    def _build(
        self, weights: Mapping[Value, Tensor], switches: Mapping[str, Any], dropout: bool, *paths: Any
    ) -> _Session:
        module = Traceable(self.layout, weights, dropout=dropout, every_loss=switches["loss_as_submodule"])
        is_stored = switches["ortmodule_cache_dir"]
        known_as = identity.digest(self.layout, dropout and self._drops) if is_stored else None
        return _Session(module, self.layout, known_as, switches, self._trains, *paths)

    def _in_pytorch(self, arguments: dict[str, Tensor], weights: Mapping[Value, Tensor]) -> Call:
        stand_ins, state = _stand_ins(weights), random_state(self.layout.device)
        module = Traceable(self.layout, stand_ins, dropout=False)

        def counted(**inputs: Tensor) -> Any:
            with Counting() as counting, counting.at(place("")):
                outputs = module(**inputs)
            self._checked_flops = counting.flops.total()
            return outputs

        outcome = Call(module if self._checked_flops else counted, (), arguments, _by_place(stand_ins))
        if not all(map(torch.equal, state, random_state(self.layout.device))):
            raise FaultError("it draws random numbers")
        return outcome

    def flops(self, shapes: Shapes) -> int:
        """Return the arithmetic of a forward pass on arguments of these shapes, without doing it."""
        if shapes not in self._flops:
            layout = self.layout
            with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
                weights = {
                    value: torch.empty(value.shape, dtype=value.dtype, device=value.device) for value in layout.weights
                }
                module = Traceable(layout, _stand_ins(weights), dropout=False)
                arguments = layout.blank_arguments(shapes)
                with Counting() as counting:
                    module(**arguments)
            self._flops[shapes] = counting.flops.total()
        return self._flops[shapes]


def _is_checkpointed(layout: Layout) -> bool:
    """Running statistics must move only once, so a block that has any keeps its activations."""
    ops = layout.part.ops
    return ops[0].checkpoint is not None and not any(op.updates for op in ops)


def _stand_ins(weights: Mapping[Value, Tensor]) -> dict[Value, Tensor]:
    """Weights on the same memory, without the hooks and gradients of the real ones."""
    return {value: nn.Parameter(weight.detach(), weight.requires_grad) for value, weight in weights.items()}


def _by_place(weights: Mapping[Value, Tensor]) -> dict[str, Tensor]:
    return {str(place): weight for place, weight in enumerate(weights.values())}


def _in_order(tensor: Tensor, order: tuple[int, ...]) -> Tensor:
    """ORT's outputs are contiguous, but the model's next `view` may count on PyTorch's layout."""
    return tensor.permute(order).contiguous().permute([order.index(index) for index in range(len(order))])


@contextmanager
def _faults() -> Iterator[None]:
    """Any error may come from ORT or the exporter. Lack of memory and refused switches are not the subgraph's fault."""
    try:
        yield
    except (InputError, MemoryError, FaultError):
        raise
    except Exception as error:
        if OUT_OF_MEMORY.search(str(error)):
            raise
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        causes = [line for line in lines if re.match(r"[\w.]+(Error|Exception): ", line)]
        cause = (causes[-1:] or lines or [type(error).__name__])[0]
        raise FaultError(
            f"ORT fails on it ({re.sub(r'/onnxruntime_src/.*?[)] ', '', cause)[:200].rstrip('.')})"
        ) from error
