"""Upstream fault: the export puts every submodule in the mode of the graph, training or evaluation."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from onnxruntime.training.ortmodule._io import _FlattenedModule

from workbench.engine.backends.ort.context import Setup
from workbench.engine.overlays import replaced
from workbench.experiment.observations import Mend


@contextmanager
def keeping_modes(setup: Setup) -> Iterator[None]:
    """Within the export, leave each submodule in its own mode."""
    if names := list(_in_other_mode(setup.module, "", setup.training)):
        which = names[0] + (f" and {len(names) - 1} more submodules" if len(names) > 1 else "")
        forced = "training" if setup.training else "eval"
        setup.add_mend(Mend(name="submodule_mode", text=f"Stock ORTModule would put {which} in {forced} mode."))
    # In eval mode, torch's transformer layers would take a fused path that has no gradient and no export.
    fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with replaced(_FlattenedModule, "train", lambda module, mode=True: module):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)


def _in_other_mode(module: torch.nn.Module, name: str, training: bool) -> Iterator[str]:
    """Yield the submodules whose mode matters. One with a `train` of its own may keep its modes under stock too."""
    if type(module).train is not torch.nn.Module.train:
        return
    if module.training != training and _depends_on_mode(module):
        yield name or "the model"
    for child_name, child in module.named_children():
        yield from _in_other_mode(child, f"{name}.{child_name}".lstrip("."), training)


def _depends_on_mode(module: torch.nn.Module) -> bool:
    if isinstance(module, torch.nn.modules.dropout._DropoutNd):
        return module.p > 0
    rates = (value for name, value in vars(module).items() if "drop" in name and isinstance(value, float))
    return bool(getattr(module, "track_running_stats", False)) or any(rate > 0 for rate in rates)
