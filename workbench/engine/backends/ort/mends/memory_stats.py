"""Makes `print_memory_stat_by_step` work, and the search for recompute plans quick.

Upstream faults: ORT prints nothing without CUDA, nothing at the default log level, and raises when two forward passes
come before one backward.
"""

from typing import Any

import psutil
import sympy
import torch
from onnxruntime.training.ortmodule import _runtime_inspector
from onnxruntime.training.ortmodule._runtime_inspector import MemoryObserver, Phase

from workbench.engine.overlays import replaced

_EVERY_STEP_UNTIL = 10


class PrintingObserver(MemoryObserver):
    """ORT's observer, which the training manager calls before and after forward and backward."""

    def find_memory_optimization_opportunity(self, *args: Any) -> None:
        """Upstream fault: each plan's saving is a polynomial, on which `simplify` spends up to a second of set-up."""
        with replaced(_runtime_inspector, "simplify", sympy.factor_terms):
            super().find_memory_optimization_opportunity(*args)

    def inspect_memory(self, cur_phase: Phase) -> None:
        if not self._print_memory_stats_by_step or self._rank != 0:
            return
        step = self._current_step
        if step < _EVERY_STEP_UNTIL or step.bit_count() == 1:
            sizes = ", ".join(f"{name} {size / 2**20:,.1f} MiB" for name, size in _sizes(self._m).items())
            print(f"ORTModule memory, step {step}, {cur_phase.name.lower()}: {sizes}", flush=True)
        if cur_phase == self._last_phase:
            self._increase_step()


def _sizes(module: torch.nn.Module) -> dict[str, int]:
    parameters = list(module.parameters())
    sizes = {"resident": psutil.Process().memory_info().rss}
    if device := next((parameter.device for parameter in parameters if parameter.is_cuda), None):
        sizes["GPU allocated"] = torch.cuda.memory_allocated(device)
        sizes["GPU peak"] = torch.cuda.max_memory_allocated(device)
        sizes["GPU reserved"] = torch.cuda.memory_reserved(device)
    sizes["weights"] = sum(parameter.nbytes for parameter in parameters)
    sizes["gradients"] = sum(parameter.nbytes for parameter in parameters if parameter.grad is not None)
    return sizes
