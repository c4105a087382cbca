"""Makes `enable_mem_pattern` work.

Upstream fault: to ORT, the results of forward are intermediate values. So from the second step on they lie in the one
planned block, which is freed after backward while the caller still holds them.
"""

from typing import Any

import torch
from onnxruntime.training.ortmodule._gradient_accumulation_manager import GradientAccumulationManager


class CopyingOutputs(GradientAccumulationManager):
    """ORT's class, through which the results of every forward pass."""

    def extract_outputs_and_maybe_update_cache(self, *args: Any) -> tuple[torch.Tensor, ...]:
        return tuple(output.clone() for output in super().extract_outputs_and_maybe_update_cache(*args))
