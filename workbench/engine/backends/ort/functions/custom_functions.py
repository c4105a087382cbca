"""Records each use of a custom autograd Function as one call, with the trace paused inside it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import BuiltinMethodType
from typing import Any

import torch
from onnxruntime.training.ortmodule._custom_autograd_function_exporter import register_high_priority_handler
from onnxruntime.training.ortmodule._runtime_inspector import FlagAndPrintDensity
from torch.autograd.function import Function, FunctionMeta, _SingleLevelFunction
from torch.utils.checkpoint import CheckpointFunction

from workbench.engine.backends.ort.context import Setup, current_setup
from workbench.engine.backends.ort.export.trace_notes import add_note, note_at_definition
from workbench.engine.backends.ort.functions import calls, reentrant_checkpoint
from workbench.engine.backends.ort.functions.arguments import is_size, take_apart
from workbench.engine.backends.ort.randomness import random_state
from workbench.engine.overlays import replaced

_tracer: Any = torch._C  # Its stubs lack the functions that link a tensor to its traced value.


class _Use:
    """One `apply` of a Function, with all of its arguments but the tensors."""

    def __init__(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], inputs: list[Any]) -> None:
        self.function = function
        self.arguments = take_apart((args, kwargs), inputs)
        self.sizes = [tensor.dim() == 0 and is_size(_tracer._get_value_trace(tensor)) for tensor in inputs]
        self.autocast = [
            (device, torch.get_autocast_dtype(device), torch.is_autocast_enabled(device))
            for device in {tensor.device.type for tensor in inputs} & {"cpu", "cuda"}
        ]

    def apply(self, tensors: tuple[torch.Tensor, ...]) -> Any:
        values = (tensor.item() if size else tensor for tensor, size in zip(tensors, self.sizes, strict=True))
        args, kwargs = self.arguments(values)
        with ExitStack() as stack:
            for device, dtype, enabled in self.autocast:
                if enabled or torch.is_autocast_enabled(device):
                    stack.enter_context(torch.autocast(device, dtype, enabled, cache_enabled=False))
            return plain_apply(self.function, *args, **kwargs)

    def __call__(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        outputs: list[torch.Tensor] = []
        take_apart(self.apply(tensors), outputs)
        return outputs


class _Recorded(torch.autograd.Function):
    """What the tracer sees in place of the user's Function: flat tensors in and out, and nothing within."""

    @staticmethod
    def forward(ctx: Any, call: calls.Call, ranks: list[int], outputs: list[torch.Tensor], *inputs: Any) -> Any:
        fresh = tuple(outputs)
        outputs.clear()
        return fresh


class _Used(torch.autograd.Function):
    """A use that the exporter drops only at its end. It fails on a Function's tuple of results if nothing reads one."""

    @staticmethod
    def forward(ctx: Any, result: torch.Tensor) -> torch.Tensor:
        return result.detach()

    @staticmethod
    def symbolic(g: Any, result: Any) -> Any:
        return g.op("Identity", result)


@register_high_priority_handler(f"{__name__}._Recorded")
def _export(g: Any, node: Any, call: calls.Call, ranks: list[int], outputs: Any, *inputs: Any, **_: Any) -> Any:
    setup = current_setup()
    assert setup is not None
    return calls.export(g, setup, call, inputs, ranks)


@contextmanager
def recording_functions(setup: Setup) -> Iterator[None]:
    """Within the trace, record every Function that is applied."""
    calls.calls_of(setup).clear()
    keep_functions = setup.switches["enable_custom_autograd_function"]

    def apply(function: Any, *args: Any, **kwargs: Any) -> Any:
        if not torch.jit.is_tracing() or current_setup() is not setup:
            return plain_apply(function, *args, **kwargs)
        if hasattr(function, "symbolic"):  # its author's own ONNX form, which stock ORTModule uses too
            _note_symbolic(setup, function)
            return plain_apply(function, *args, **kwargs)
        if function is FlagAndPrintDensity and not setup.switches["print_input_density"]:  # a mark that never runs
            return plain_apply(function, *args, **kwargs)
        if setup.training and not torch.is_grad_enabled():  # `grad_mode` sees operators, but not Functions
            args = tuple(item.detach() if torch.is_tensor(item) and item.is_floating_point() else item for item in args)
        if function is CheckpointFunction:
            if not (keep_functions and setup.switches["allow_autograd_checkpoint"]):
                return reentrant_checkpoint.trace_through(setup, *args)
            reentrant_checkpoint.check_self_contained(args[0])
        return _record(setup, function, args, kwargs) if keep_functions else plain_apply(function, *args, **kwargs)

    with applying_with(apply, setup.module):
        yield


def _record(setup: Setup, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    inputs: list[torch.Tensor] = []
    outputs: list[torch.Tensor] = []
    use = _Use(function, args, kwargs, inputs)
    if not inputs:  # a PythonOp must have one
        inputs.append(torch.zeros(()))
        use.sizes.append(False)
    with trace_paused():
        before = random_state(inputs[0].device)
        versions = [(buffer, buffer._version) for buffer in setup.module.buffers() if not buffer.is_inference()]
        result = take_apart(use.apply(tuple(inputs)), outputs)
        setup.changed_by_calls.update(id(buffer) for buffer, version in versions if buffer._version != version)
        # A Function may return its input, or one tensor twice. The trace needs a tensor of its own for each output.
        changed = {index: tensor for index, tensor in enumerate(outputs) if any(tensor is item for item in inputs)}
        outputs = [tensor.clone() for tensor in outputs]
        call = calls.Call(
            f"{function.__module__}.{function.__qualname__}",
            use,
            tuple(tensor.dtype for tensor in inputs),
            tuple(tensor.dtype for tensor in outputs),
            tuple(tuple(tensor.shape) for tensor in outputs),
            is_users=True,
            input_devices=tuple(tensor.device for tensor in inputs),
            draws=not all(map(torch.equal, before, random_state(inputs[0].device))),
        )
    if not outputs:
        return result(iter(()))
    traced = plain_apply(_Recorded, call, [tensor.dim() for tensor in inputs], outputs, *inputs)
    plain_apply(_Used, traced[0])
    for index, tensor in changed.items():  # by mark_dirty: later uses of the input mean the output
        _tracer._set_value_trace(tensor, _tracer._get_value_trace(traced[index]))
    return result(iter(traced))


def _note_symbolic(setup: Setup, function: Any) -> None:
    if setup.training and not function.__module__.startswith(("onnxruntime.", "workbench.")):
        text = f"{function.__name__} has a `symbolic`, so ORT differentiates that and never runs its backward"
        add_note(setup, note_at_definition("other", text, function.symbolic))


@contextmanager
def trace_paused() -> Iterator[None]:
    """Within a block, run tensor code that the trace does not see."""
    state = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    try:
        yield
    finally:
        torch._C._set_tracing_state(state)  # type: ignore[attr-defined]


def plain_apply(function: Any, *args: Any, **kwargs: Any) -> Any:
    return super(_SingleLevelFunction, function).apply(*args, **kwargs)


@contextmanager
def applying_with(apply: Callable[..., Any], model: torch.nn.Module) -> Iterator[None]:
    """Within a block, `SomeFunction.apply(...)` calls `apply(SomeFunction, ...)`."""
    with ExitStack() as stack:
        if not isinstance(Function.apply, BuiltinMethodType):  # It is Python, and looks up its base's on each call.
            stack.enter_context(replaced(_SingleLevelFunction, "apply", classmethod(apply)))
        else:  # It is compiled, so a reference such as `swish = Swish.apply` has to be replaced too.
            kept = list(_kept_references(model))
            stack.enter_context(replaced(Function, "apply", classmethod(apply)))
            for owner, name, function in kept:
                stack.enter_context(replaced(owner, name, function.apply))
        yield


def _kept_references(model: torch.nn.Module) -> Iterator[tuple[object, str, Any]]:
    """Each global, and each attribute of the model's modules and their classes, that is some Function's `apply`."""
    classes = {base for module in model.modules() for base in type(module).__mro__}
    for owner in [*sys.modules.values(), *model.modules(), *classes]:
        with suppress(AttributeError):  # sys.modules may hold any object.
            # Not vars(), which would make a lazy module load.
            names = vars(owner) if isinstance(owner, type) else object.__getattribute__(owner, "__dict__")
            for name, value in list(names.items()):
                is_apply = type(value) is BuiltinMethodType and value.__name__ == "apply"
                if is_apply and isinstance(value.__self__, FunctionMeta):
                    yield owner, name, value.__self__
