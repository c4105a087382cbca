"""Decides, during the export, whether ORT's label sparsity engages.

Upstream faults: ORT's own hook is handed the embedding optimizer's flag, returns None in place of a list when that is
off, fails on a loss called with keywords, and marks graphs for evaluation, where nothing removes the mark.
"""

from functools import partial
from typing import Any

import torch
from onnxruntime.training.ortmodule._runtime_inspector import FlagAndPrintDensity
from torch.utils.hooks import RemovableHandle

from workbench.engine.backends.ort.context import Setup

SPARSE_BELOW = 0.9


def watch_labels(setup: Setup, inspector: Any, flattened: torch.nn.Module) -> list[RemovableHandle]:
    """Hook every cross-entropy submodule, to record its labels' density and to mark them if they are sparse."""
    # Read only where they matter, since a switch that is read becomes part of a stored export's key.
    switches = ("enable_label_sparse_optimizer", "enable_custom_autograd_function")

    def hook(name: str, loss: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        labels = args[1] if len(args) > 1 else kwargs.get("target")
        if not isinstance(labels, torch.Tensor) or labels.is_floating_point() or int(labels.numel()) == 0:
            return None
        density = int((labels != loss.ignore_index).sum()) / int(labels.numel())
        setup.label_density = density if setup.label_density is None else min(density, setup.label_density)
        if density >= SPARSE_BELOW or not (setup.training and all(setup.switches[name] for name in switches)):
            return None
        inspector._sceloss_module_to_ignore_density_map[name] = 100 * density
        marked = FlagAndPrintDensity.apply(labels, loss.ignore_index, "label")
        return ((args[0], marked, *args[2:]), kwargs) if len(args) > 1 else (args, kwargs | {"target": marked})

    return [
        module.register_forward_pre_hook(partial(hook, name), with_kwargs=True)
        for name, module in flattened.named_modules()
        if isinstance(module, torch.nn.CrossEntropyLoss)
    ]
