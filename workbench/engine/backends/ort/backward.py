"""The autograd Function through which a training graph runs.

Upstream faults: with `create_graph=True` ORT returns gradients that count as constants, so a gradient penalty does
nothing. A second backward fails on a missing attribute. And backward reads the caller's tensors where they lie, with no
check that they still hold what forward saw. A weight that only unused results depend on gets zeros, and so decays.
"""

import sys
import traceback
import weakref
from collections import OrderedDict
from collections.abc import Iterable
from itertools import compress
from typing import Any

import onnx
import torch

from workbench.engine.backends.ort import randomness
from workbench.engine.backends.ort.export.source import MACHINERY, in_library
from workbench.engine.backends.ort.functions.call_kernels import running
from workbench.engine.backends.ort.functions.calls import calls_of
from workbench.engine.backends.ort.mends.graph import backward_nodes, values_reached_by_gradient

_IN_PYTORCH = "call `model.module(...)` for that pass, which runs in PyTorch on the same weights"
_TOO_LATE = (
    "{} would miss the gradient from what ORT has already computed of this tensor. Call it in forward, right where "
    f"the tensor is made, or {_IN_PYTORCH}."
)
_SHARES_MEMORY = {"Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Cast", "Expand", "Transpose"}
"""A Transpose does once the session has fused it into a product."""


def checked_function(manager: Any, stock: Any) -> type[torch.autograd.Function]:
    """Return `stock`, ORT's Function for this manager, with eager's behaviour or an error in place of each fault."""

    class ORTModuleFunction(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *inputs: torch.Tensor) -> Any:
            ctx.run = _Run(manager, inputs)
            outputs = stock.forward(ctx, *inputs)
            # Upstream fault: ORT marks the outputs that backward reads one by one, so that only the last is checked.
            read = manager._graph_info.module_output_indices_requires_save_for_backward
            ctx.save_for_backward(*(outputs[index] for index in read if index < len(outputs)))
            return outputs

        @staticmethod
        def backward(ctx: Any, *gradients: torch.Tensor | None) -> Any:
            if torch.is_grad_enabled():
                raise RuntimeError(
                    "ORTModule cannot differentiate its own backward, which create_graph=True asks for. For a "
                    f"gradient penalty or another second derivative, {_IN_PYTORCH}."
                )
            if ctx.run is None:
                raise RuntimeError(
                    "Trying to backward through the graph a second time, but ORTModule has freed its intermediate "
                    "values. Pass retain_graph=True to the earlier backward."
                )
            if hasattr(ctx.run_info, "state"):
                ctx.run.check_first_backward()
            else:
                ctx.run_info = ctx.run.repeat()
            if not torch._C._autograd._get_current_graph_task_keep_graph():
                ctx.run = None
            results = stock.backward(ctx, *gradients)
            used = tuple(gradient is not None for gradient in gradients)
            if all(used):
                return results
            return tuple(
                result if keep else None for result, keep in zip(results, _reached(manager, used), strict=True)
            )

    return ORTModuleFunction


def _reached(manager: Any, used: tuple[bool, ...]) -> list[bool]:
    """For each input, whether one of the results that are used depends on it."""
    known = vars(manager._execution_agent).setdefault("reached", {})
    if used not in known:
        graph = manager._graph_transition_manager._post_export_processed_model_info._post_export_processed_model.graph
        reached = values_reached_by_gradient(graph, [value.name for value in compress(graph.output, used)])
        known[used] = [value.name in reached for value in manager._onnx_models.optimized_model.graph.input]
    return known[used]


class _NoHooks(OrderedDict[int, Any]):
    """Those of a result that the graph itself goes on from. A library's, as in DeepSpeed, only time backward."""

    def __setitem__(self, key: int, hook: Any) -> None:
        files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
        if not in_library(next((file for file in files if not file.startswith(MACHINERY)), "")):
            raise RuntimeError(_TOO_LATE.format("register_hook"))
        super().__setitem__(key, hook)


def refuse_hooks(result: torch.Tensor, graph: Any) -> None:
    """Make `register_hook` and `retain_grad` errors for a result of `graph`, which is ORT's node in autograd."""
    held = weakref.ref(result)

    def check(gradients: Any) -> None:
        if getattr(held(), "retains_grad", False):
            raise RuntimeError(_TOO_LATE.format("retain_grad"))

    graph.register_prehook(check)
    result._backward_hooks = _NoHooks()
    result.grad_fn._register_hook_dict(result)  # type: ignore[union-attr]


class _Run:
    """What one forward pass started from."""

    def __init__(self, manager: Any, inputs: tuple[torch.Tensor, ...]) -> None:
        self._manager, self._agent, self._inputs = manager, manager._execution_agent, inputs
        self._versions = _versions(inputs)
        self._random_state = randomness.random_state(manager._device) if manager.may_draw else None
        if manager.unfinished is not None:
            manager.unfinished.add(self)

    def check_first_backward(self) -> None:
        """Raise if ORT's backward would not be that of this pass."""
        manager = self._manager
        if changed := self._changed():
            graph = manager._onnx_models.optimized_model.graph
            recomputes = manager._runtime_options.memory_optimizer_is_enabled()
            _refuse_changes(changed if recomputes else changed & _read_in_backward(graph))
        if manager.unfinished is not None and not manager.unfinished.finish(self):
            raise RuntimeError(
                "ORT recomputes dropout's masks in the order of the forward passes, so each must have its backward "
                "before the next. Call backward after each forward, or train without recompute."
            )

    def repeat(self) -> Any:
        """ORT's backward uses up the activations, so for another one run forward again, with the same draws."""
        manager, model = self._manager, self._manager._onnx_models.optimized_model
        _refuse_changes(self._changed())
        if manager.unfinished is not None or any(call.is_users for call in calls_of(manager.setup)):
            raise RuntimeError(
                "For a second backward after retain_graph=True, ORTModule has to run forward again, and this model's "
                "random numbers or custom autograd Functions might not repeat. Add the losses and call backward once, "
                f"or {_IN_PYTORCH}."
            )
        state = self._random_state or randomness.random_state(manager._device)
        with randomness.drawing_from(state, manager._device), running(manager.setup):
            accumulation = manager._gradient_accumulation_manager
            return manager.execution_session_run_forward(
                self._agent, model, manager._device, accumulation, *self._inputs
            )[1]

    def _changed(self) -> set[str]:
        if self._agent is not self._manager._execution_agent:
            raise RuntimeError(
                "ORTModule rebuilt its graph between this forward and its backward, as use_static_shape does for each "
                "new shape. Call backward before the next forward."
            )
        if (versions := _versions(self._inputs)) == self._versions:
            return set()
        inputs = self._manager._onnx_models.optimized_model.graph.input
        return {value.name for value, now, then in zip(inputs, versions, self._versions, strict=True) if now != then}


class Unfinished:
    """The forward passes that await their backward, in a graph that recomputes dropout.

    Upstream fault: the node that recomputes a mask only shares a seed with the one that drew it. Each counts its own
    runs, so one backward that is skipped or out of turn gives wrong masks from then on.
    """

    def __init__(self) -> None:
        self._runs: list[weakref.ref[_Run]] = []

    def add(self, run: _Run) -> None:
        self._runs.append(weakref.ref(run))

    def finish(self, run: _Run) -> bool:
        """Whether it is this pass's turn."""
        if not self._runs or self._runs[0]() is not run:
            return False
        del self._runs[0]
        return True

    def abandoned(self) -> bool:
        """Whether only a new session can bring the two counts together again."""
        return bool(self._runs) and all(run() is None for run in self._runs)


def _versions(tensors: Iterable[torch.Tensor]) -> list[int]:
    try:
        return [tensor._version for tensor in tensors]
    except RuntimeError:  # one was made in inference mode
        return [0 if tensor.is_inference() else tensor._version for tensor in tensors]


def _refuse_changes(names: set[str]) -> None:
    if names:
        raise RuntimeError(
            f"{min(names).removeprefix('_original_module.')} has been modified by an inplace operation since forward, "
            "and ORTModule needs it for the gradient. Change it after backward, or pass the model a clone."
        )


def _read_in_backward(graph: onnx.GraphProto) -> set[str]:
    """Return the values whose memory backward may read."""
    makers = {name: node for node in graph.node for name in node.output}
    backward = backward_nodes(graph)
    pending = [name for node in backward if node.op_type not in ("Shape", "Size", "YieldOp") for name in node.input]
    read: set[str] = set()
    while pending:
        read.add(name := pending.pop())
        if name in makers and makers[name].op_type in _SHARES_MEMORY:
            pending.append(makers[name].input[0])
    return read
