"""Writes each way of stopping a gradient into the trace as `detach`, which `mends.gradient_stops` then keeps.

Upstream faults: ORT traces with gradients off throughout, so a `no_grad` block leaves no mark. And the tracer takes
`.data` for a constant.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.mends.gradient_stops import STOPPED
from workbench.engine.overlays import replaced

_tracer: Any = torch._C  # Its stubs lack the functions that link a tensor to its traced value.
_IN_BETWEEN = ("workbench.engine.backends.ort.", "contextlib", "torch.overrides", "torch._tensor")
_READS_NO_VALUES = ("aten::size", "aten::numel", "aten::new_", "aten::zeros_like", "aten::ones_like")


@contextmanager
def following_grad_mode(setup: Setup) -> Iterator[None]:
    """Within the trace, show the model the gradient mode that it would have in eager. The real one stays off."""
    is_enabled, set_enabled = torch.is_grad_enabled, torch._C._set_grad_enabled
    enabled, block = setup.training, ExitStack()

    def set_mode(mode: bool) -> None:
        nonlocal enabled
        if mode:
            block.close()
        elif enabled and setup.training:
            block.enter_context(_Detaching(setup.module))
        enabled = mode
        set_enabled(False)

    def enable(manager: Any) -> None:
        """For real too, since a forward that asks for gradients may take one."""
        manager.prev = enabled
        set_mode(True)
        set_enabled(True)

    def enter_inference(manager: Any) -> None:
        manager.prev = enabled
        set_mode(not manager.mode)

    patches: list[tuple[Any, str, Callable[..., Any]]] = [
        (torch, "is_grad_enabled", lambda: enabled),
        (torch._C, "_set_grad_enabled", set_mode),
        (torch.enable_grad, "__enter__", enable),
        (torch.inference_mode, "__enter__", enter_inference),
        (torch.inference_mode, "__exit__", lambda manager, *_: set_mode(manager.prev)),
    ]
    with ExitStack() as stack:
        stack.callback(set_enabled, is_enabled())
        stack.callback(block.close)
        for owner, name, patch in patches:
            stack.enter_context(replaced(owner, name, _while_tracing(patch, getattr(owner, name))))
        yield


@contextmanager
def tracing_data(setup: Setup) -> Iterator[None]:
    """Within the trace, make `.data` a detached tensor that the tracer follows."""
    stock: Any = torch._C.TensorBase.data
    values = []

    def read(tensor: torch.Tensor) -> torch.Tensor:
        detached = tensor.detach()
        values.append(_tracer._get_value_trace(detached))
        return detached

    def report(*_: Any) -> None:
        if any(not use.user.kind().startswith(_READS_NO_VALUES) for value in values for use in value.uses()):
            setup.add_mend(STOPPED)
        values.clear()  # the tracer frees them once forward has returned

    data = property(_while_tracing(read, stock.__get__), stock.__set__)
    with replaced(torch.Tensor, "data", data), setup.module.register_forward_hook(report):
        yield


def _while_tracing(patch: Callable[..., Any], stock: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: patch(*args) if torch.jit.is_tracing() else stock(*args)


class _Detaching(TorchFunctionMode):
    """For the length of one `no_grad` block, hands each operator detached aliases of the tensors from outside it."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self._aliases: dict[int, tuple[torch.Tensor, torch.Tensor, int]] = {}
        self._without_gradient = WeakIdKeyDictionary(dict.fromkeys(module.buffers()))

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "")
        if not torch.jit.is_tracing() or name in ("__set__", "requires_grad_", "detach_"):
            return function(*args, **kwargs)
        if name == "__get__":  # an alias has its own `requires_grad` and `grad`
            return tree_map_only(torch.Tensor, self._alias, function(*args))
        args, kwargs = tree_map_only(torch.Tensor, self._alias, (args, kwargs))
        with warning_at_caller():
            result = function(*args, **kwargs)
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor):
                self._without_gradient[tensor] = None
        # An operator that works in place, or has nothing to do, returns the very tensor that it was given.
        return next((original for original, alias, _ in self._aliases.values() if alias is result), result)

    def __exit__(self, *exception: Any) -> None:
        """A tensor that the block changed in place has new values, but its gradient flows as before."""
        super().__exit__(*exception)
        for original, alias, version in self._aliases.values() if torch.jit.is_tracing() else ():
            if alias._version != version:
                zero = original - original.detach()
                _tracer._set_value_trace(original, _tracer._get_value_trace(alias + zero.where(zero == 0, 0)))

    def _alias(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor in self._without_gradient or not (tensor.is_floating_point() or tensor.is_complex()):
            return tensor
        if id(tensor) not in self._aliases:
            alias = tensor.detach()
            self._without_gradient[alias] = None
            self._aliases[id(tensor)] = tensor, alias, alias._version
        return self._aliases[id(tensor)][1]


@contextmanager
def warning_at_caller() -> Iterator[None]:
    """The tracer blames the innermost Python line for what it freezes. Within a block, blame the backend's caller."""
    with warnings.catch_warnings(record=True) as caught:
        yield
    for warning in caught:
        place, frame = (warning.filename, warning.lineno), sys._getframe()
        if warning.filename.startswith(str(Path(__file__).parents[1])):
            while frame.f_back and frame.f_globals.get("__name__", "").startswith(_IN_BETWEEN):
                frame = frame.f_back
            place = frame.f_code.co_filename, frame.f_lineno
        warnings.warn_explicit(warning.message, warning.category, *place)
