"""`workbench.enable`: puts a module's training steps under a backend, and leaves the object as it is."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from workbench.engine.backends import backend_named
from workbench.engine.layer_checkpoints import enable_checkpointing
from workbench.engine.parity.periodic import Checked, check_interval
from workbench.errors import InputError
from workbench.experiment.switches.recipes import for_training
from workbench.experiment.switches.variant import check_variant

_CURE = "Turn the switches off one at a time to find the cause, or use backend='eager' without any."


def enable(module: nn.Module, backend: str, check_every: int | None, switches: Mapping[str, Any]) -> None:
    if not isinstance(module, nn.Module):
        raise InputError(f"enable takes a torch.nn.Module, not a {type(module).__name__}.")
    checked = for_training(check_variant(backend, switches))
    check_interval(check_every)
    if backend == "ort":
        from workbench.engine.backends import ort

        run: Any = ort.wrap(module, checked, check_every=check_every)
    else:
        if checked.get("gradient_checkpointing"):
            enable_checkpointing(module)
        loaded: Any = backend_named(backend)(module, checked)
        run = loaded.model
        if check_every and run is not module:
            run = Checked(module, module, run, loaded.capture_type(module, loaded.values), check_every, _CURE)
    # This is where `module.compile()` puts its function. Copies and pickles of the module leave it out.
    vars(module)["_compiled_call_impl"] = None if run is module else Enabled(module, run)


class Enabled:
    """Stands in for the module's `_call_impl`. Calls without gradients, as in `generate`, are left to PyTorch."""

    def __init__(self, module: nn.Module, run: Callable[..., Any]) -> None:
        self._module, self.run = module, run

    @torch.compiler.disable(recursive=False)
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not torch.is_grad_enabled():
            return self._module._call_impl(*args, **kwargs)
        vars(self._module)["_compiled_call_impl"] = None  # The backend calls the module in its turn.
        try:
            return self.run(*args, **kwargs)
        finally:
            vars(self._module)["_compiled_call_impl"] = self
