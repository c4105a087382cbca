"""Makes ORT's FusedAdam and FP16_Optimizer work.

Upstream faults: both need a CUDA extension that no longer compiles, and FusedAdam makes a CUDA tensor it never uses.

FP16_Optimizer warns of an optimizer that it does not know, and returns it unchanged. Its patch for Megatron clips
2-norms only if it is given the model-parallel rank and group.
"""

import importlib
import importlib.util
import sys
from collections.abc import Iterable
from functools import cache, partial, wraps
from types import ModuleType
from typing import Any

import torch

from workbench.engine.backends.ort.optimizers import fused_ops
from workbench.engine.overlays import Overlay

_EXTENSIONS = "onnxruntime.training.ortmodule.torch_cpp_extensions"


def install() -> None:
    """Mend `onnxruntime.training.optim`, once ORTModule is imported."""
    vars(sys.modules[_EXTENSIONS])["fused_ops"] = fused_ops
    _mend(importlib.import_module("onnxruntime.training.optim.fused_adam"))


def fused_adam(weights: Iterable[torch.Tensor], **settings: Any) -> torch.optim.Optimizer:
    """Return ORT's FusedAdam without importing ORTModule, which would patch torch under an eager baseline too."""
    if _EXTENSIONS in sys.modules:
        return importlib.import_module("onnxruntime.training.optim").FusedAdam(weights, **settings)
    sys.modules[_EXTENSIONS] = Overlay(ModuleType(_EXTENSIONS), fused_ops=fused_ops)  # type: ignore[assignment]
    try:
        return _outside_its_package().FusedAdam(weights, **settings)
    finally:
        del sys.modules[_EXTENSIONS]


@cache
def _outside_its_package() -> Any:
    """Import ORT's file under another name, since the package around it imports ORTModule."""
    package = sys.modules[f"{__name__}.ort"] = ModuleType(f"{__name__}.ort")
    root = importlib.util.find_spec("onnxruntime")
    assert root is not None
    package.__path__ = [f"{folder}/training/optim" for folder in root.submodule_search_locations or ()]
    _mend(module := importlib.import_module(f"{package.__name__}.fused_adam"))
    return module


def _mend(module: Any) -> None:
    module.torch = Overlay(torch, cuda=Overlay(torch.cuda, IntTensor=partial(torch.tensor, dtype=torch.int32)))
    step = module.FusedAdam.step

    @wraps(step)
    def counted_step(optimizer: Any, closure: Any = None) -> Any:
        """Upstream fault: it writes through `.data`, so `enable_grad_acc_optimization` keeps the old weights."""
        loss = step(optimizer, closure)
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        torch.autograd.graph.increment_version([weight for weight in weights if weight.grad is not None])
        return loss

    module.FusedAdam.step = counted_step
