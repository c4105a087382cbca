"""PyTorch's own autograd and kernels, one operator at a time."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import nn

from workbench.engine.backends.base import Backend
from workbench.engine.compiler.capture import Capture, Captured
from workbench.engine.compiler.passes.codegen import GRAPH_SPAN, to_module
from workbench.engine.compiler.rewrite import PASSES, Rewrite
from workbench.engine.parity.periodic import Checked
from workbench.experiment.observations import OrtReport
from workbench.experiment.switches import resolve

_CURE = "Turn the switches off one at a time to find the cause, or use backend='eager' without any."


class Interpreted(Capture):
    """Runs each rewritten graph in PyTorch. Other calls than training steps go to the module as it is."""

    def __init__(self, module: nn.Module, switches: Mapping[str, Any], dynamic: bool = True) -> None:
        super().__init__(module, switches, dynamic)
        self._prepared: dict[tuple[Rewrite, bool], Callable[..., Any]] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(*args, **kwargs) if self.trains() else self.module(*args, **kwargs)

    def run(self, captured: Captured, args: Sequence[Any]) -> Any:
        key = rewrite, _ = self.rewrite(captured, args), self.shows_modules()
        if key not in self._prepared:
            self._prepared[key] = self.prepare(*key)
        return rewrite.run(self._prepared[key], args, self.returns_no_tokens)

    def shows_modules(self) -> bool:
        return torch.autograd._profiler_enabled()

    def prepare(self, rewrite: Rewrite, spans: bool) -> Callable[..., Any]:
        graph = to_module(rewrite.graph, torch.is_grad_enabled(), spans).forward
        return torch.profiler.record_function(GRAPH_SPAN)(graph) if spans else graph


class _Through(nn.Module):
    def __init__(self, module: nn.Module, run: Callable[..., Any]) -> None:
        super().__init__()
        self.module, self._run = module, run

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._run(*args, **kwargs)


class Eager(Backend):
    name, capture_type = "eager", Interpreted

    def load(self) -> nn.Module:
        # What a recipe sets for the CPU acts on no other device, and the module may yet be moved.
        self.values = {name: item.value for name, item in resolve(self.switches, {}, "cpu", self.name).items()}
        is_rewritten = any(self.values[name] for name in (*PASSES, "loss_as_submodule"))
        self._capture = self.capture_type(self.module, self.values) if is_rewritten else None
        module = self.module
        model = _Through(module, self._capture) if self._capture else self.as_written()
        if not self.check_every or model is module:
            return model
        spare = self.capture_type(module, self.values)
        return _Through(module, Checked(module, module, model, spare, self.check_every, _CURE))

    def as_written(self) -> nn.Module:
        return self.module

    def setups_made(self) -> int:
        return len(self._capture.rewrites) if self._capture else 0

    def describe(self) -> OrtReport | None:
        return OrtReport(**self._capture.summary()) if self._capture else None

    def idle_reason(self) -> str | None:
        if not (report := self.describe()) or report.rewrites:
            return None
        if not self.module.training:
            return "It is in evaluation mode, as `from_pretrained` leaves it. Call `model.train()`."
        faults = "".join(f" A rewritten graph was given up, since {fault}." for fault in report.rewrite_faults[:1])
        return f"None of the switches found anything to change in its graph.{faults}"
