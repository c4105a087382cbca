"""Makes a configured ORTModule."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path

import torch
from onnxruntime.training.ortmodule import ORTModule

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.watch.advice import Adviser, cure
from workbench.engine.backends.ort.watch.graphs import Graphs
from workbench.engine.backends.ort.wrapped import Wrapped, build
from workbench.engine.parity.periodic import Checked, check_interval
from workbench.errors import InputError
from workbench.experiment.switches import SWITCHES, resolve

_ONLY_FOR_A_TRACE = ("enable_custom_autograd_function", "fallback_policy", "fallback_retry")


def wrap(
    module: torch.nn.Module,
    switches: Mapping[str, object],
    graph_dir: Path | None,
    profile_prefix: Path | None,
    check_every: int | None,
) -> torch.nn.Module:
    """Return an ORTModule whose training and inference managers both follow the switches."""
    _check_module(module)
    check_interval(check_every)
    effective = resolve(switches, os.environ, _likely_device(module))
    for item in effective.values():
        if item.source == "default" and item.detail:
            warnings.warn(f"{item.detail}.", stacklevel=4)
    values = {name: item.value for name, item in effective.items()}
    for name in _ONLY_FOR_A_TRACE if values["capture"] != "trace" else ():
        if effective[name].source == "explicit" and values[name] != SWITCHES[name].default:
            text = f"{name} has no effect under capture=guarded, where PyTorch runs whatever ORT cannot."
            warnings.warn(f"{text} For ORTModule's plain trace, add recipe='stock'.", stacklevel=4)
    if values["loss_as_submodule"] and values["capture"] == "trace":
        from workbench.engine.backends.ort.export.loss_submodule import apply_loss_submodule

        apply_loss_submodule(module)
    wrapped = _watched(Setup(module, values, True, _absolute(graph_dir), _absolute(profile_prefix)), Adviser())
    if check_every:
        # The last writes gradients past autograd, where the check could not keep them from the optimizer.
        off = {"save_onnx": False, "ortmodule_cache_dir": "", "enable_mem_efficient_grad_management": False}
        spare = _watched(Setup(module, values | off, True), Adviser(quiet=True))
        always = bool(values["enable_mem_efficient_grad_management"])
        wrapped.run_through(Checked(module, module, wrapped._run, spare._run, check_every, cure(values), always))
    return wrapped


def _watched(training: Setup, adviser: Adviser) -> Wrapped:
    wrapped = build(training, Setup(training.module, training.switches, False))
    if training.switches["capture"] == "trace":
        wrapped.run_through(Graphs(training.module, wrapped._torch_module._execution_manager, adviser))
    else:
        from workbench.engine.backends.ort.capture.guarded import Guarded

        training.capture = Guarded(training.module, training.switches, training.graph_dir, training.profile_prefix)
        wrapped.run_through(training.capture)
    return wrapped


def _check_module(module: object) -> None:
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"ORTModule wraps a torch.nn.Module, not a {type(module).__name__}.")
    if isinstance(module, ORTModule):
        raise InputError("This is already an ORTModule. Wrap the original, which is its attribute `module`.")
    if any(map(torch.nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
        raise InputError("The module has lazy layers with no weights yet. Call it once on a batch, then wrap it.")
    if any(isinstance(submodule, torch.nn.DataParallel) for submodule in module.modules()):
        raise InputError(
            "ORTModule cannot run torch.nn.DataParallel. Pass the plain module, and for several devices put "
            "DistributedDataParallel around the wrapped one."
        )


def _likely_device(module: torch.nn.Module) -> str:
    """A module may be wrapped first and moved to the GPU afterwards."""
    if any(parameter.device.type == "ort" for parameter in module.parameters()):
        return "cpu"
    device = next((parameter.device for parameter in module.parameters() if parameter.is_cuda), None)
    return str(device) if device else "cuda" if torch.cuda.is_available() else "cpu"


def _absolute(path: Path | None) -> Path | None:
    return None if path is None else Path(path).absolute()
