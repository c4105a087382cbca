"""`torch.compile`, with its default compiler."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from workbench.engine.backends.eager import Eager, Interpreted
from workbench.engine.compiler.graph import form, inputs_of, shape
from workbench.engine.compiler.passes.codegen import to_module
from workbench.engine.compiler.rewrite import Rewrite

_raising_errors = torch._dynamo.config._make_closure_patcher(suppress_errors=False)


class Compiled(Interpreted):
    """Compiles each rewritten graph anew, so that Dynamo guards whatever the compiler assumes of the kept tokens."""

    def varies(self, tensor: torch.Tensor) -> list[int]:
        """Kernels for fixed sizes are quicker, so only token sequences are expected to change."""
        return axes if len(axes := super().varies(tensor)) > 1 else []

    def shows_modules(self) -> bool:
        return False

    def prepare(self, rewrite: Rewrite, spans: bool) -> Callable[..., Any]:
        compiled = torch.compile(to_module(rewrite.graph, torch.is_grad_enabled()))
        dynamic = [
            (at, axis)
            for at, node in enumerate(inputs_of(rewrite.graph))
            for axis, size in enumerate(shape(node))
            if form(node).kind == "tensor" and not isinstance(size, int)
        ]

        def run(*args: Any) -> Any:
            while dynamic:
                at, axis = dynamic.pop()
                torch._dynamo.maybe_mark_dynamic(args[at], axis)
            restore = _raising_errors()  # A missing C++ compiler must not pass for a slow backend.
            try:
                return compiled(*args)
            finally:
                restore()

        return run


class Compile(Eager):
    name, capture_type = "compile", Compiled

    def as_written(self) -> nn.Module:
        return torch.compile(self.module)  # type: ignore[return-value]

    def idle_reason(self) -> None:
        """A graph that no switch changes is still compiled."""
