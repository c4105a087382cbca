"""Sets the exporter's process-wide registry as one module's switches ask, for the length of its export."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from onnxruntime.training import ortmodule
from onnxruntime.training.ortmodule import _custom_autograd_function as functions
from onnxruntime.training.ortmodule._custom_op_symbolic_registry import CustomOpSymbolicRegistry

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.export import half_types
from workbench.engine.backends.ort.mends import batch_norm, masked_rows, missing_operators
from workbench.engine.overlays import replaced
from workbench.experiment.switches.table import BY_ENV

_SYMBOLICS: dict[str, Any] = missing_operators.SYMBOLICS | {
    "aten::batch_norm": batch_norm.export_batch_norm,
    "aten::scaled_dot_product_attention": masked_rows.without_hidden_rows(half_types.export_attention),
}


@contextmanager
def symbolic(name: str, function: Callable[..., Any], opset: int) -> Iterator[None]:
    """Export the operator `name`, such as `aten::gelu`, with `function` within a block."""
    from torch.onnx._internal.torchscript_exporter.registration import registry

    group = registry.get_function_group(name)
    earlier = group._functions._overrides.get(opset) if group else None
    torch.onnx.register_custom_op_symbolic(name, function, opset)
    try:
        yield
    finally:
        torch.onnx.unregister_custom_op_symbolic(name, opset)
        if earlier:
            torch.onnx.register_custom_op_symbolic(name, earlier, opset)


@contextmanager
def registered_symbolics(setup: Setup) -> Iterator[None]:
    """Upstream fault: these settings are read from the environment or at import, so all modules share them."""
    switches, opset = setup.switches, setup.switches["onnx_opset_version"]

    def from_switches(variable: str, default: Any, warn: bool = True) -> Any:
        return type(default)(switches[BY_ENV[variable].name])

    with ExitStack() as stack:
        stack.enter_context(replaced(ortmodule, "_defined_from_envvar", from_switches))
        CustomOpSymbolicRegistry.register_all(opset)
        stack.callback(functions.enable_custom_autograd_support, functions.custom_autograd_function_enabler.state)
        functions.enable_custom_autograd_support(switches["enable_custom_autograd_function"])
        for name, function in _SYMBOLICS.items():
            stack.enter_context(symbolic(name, function, opset))
        yield
