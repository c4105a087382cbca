"""Reads the state of a wrapped module back from ORT's live objects."""

from pathlib import Path
from typing import Any

import torch

from workbench.engine.backends.ort import managers, settings
from workbench.engine.backends.ort.capture import share
from workbench.engine.backends.ort.cuda import provider
from workbench.errors import InputError
from workbench.experiment.observations import STAGES, OrtReport, Stage


def graph_files(wrapped: torch.nn.Module) -> dict[Stage, Path]:
    """Return the graphs that exist under `graph_dir`."""
    setup = _training_manager(wrapped).setup
    if setup.capture:
        setup.capture.sessions.write_graphs(setup.capture.calls.subgraphs())
    folder = setup.graph_dir
    files = {stage: folder / f"{stage}.onnx" for stage in STAGES} if folder else {}
    return {stage: file for stage, file in files.items() if file.exists()}


def end_profiling(wrapped: torch.nn.Module) -> Path:
    """Stop ORT's profiler and return its file."""
    manager = _training_manager(wrapped)
    if manager.setup.profile_prefix is None or not _running(manager):
        raise InputError("There is no profile: wrap the module with a profile_prefix and run a training step first.")
    if capture := manager.setup.capture:
        return Path(capture.sessions.end_profiling(capture.calls.subgraphs()))
    return Path(manager._execution_agent._inference_session.end_profiling())


def report(wrapped: torch.nn.Module) -> OrtReport:
    """Return the evidence from the training manager, and for a guarded module from those of its subgraphs."""
    manager = _training_manager(wrapped)
    setup, running = manager.setup, _running(manager)
    setups = [each.setup for each in running] if setup.capture else [setup]
    densities = [each.label_density for each in setups if each.label_density is not None]
    session = _manager_settings(manager) | (_session_settings(running[0]._execution_agent) if running else {})
    return OrtReport(
        mends=tuple({mend.name: mend for each in setups for mend in each.mends}.values()),
        trace_notes=tuple(setup.trace_notes),
        session=session | {"capture": setup.switches["capture"]},
        label_density=min(densities, default=None),
        has_loss_submodule=any(
            isinstance(module, torch.nn.CrossEntropyLoss) for each in setups for module in each.module.modules()
        ),
        recompute_log="\n".join(each.recompute_log for each in setups if each.recompute_log),
        **(
            setup.capture.calls.fields() | setup.capture.summary()
            if setup.capture
            else share.of_trace(setup, bool(running))
        ),
    )


def checks_made(wrapped: torch.nn.Module) -> int:
    capture = capture_of(wrapped)
    return capture.sessions.checks_made() if capture else 0


def capture_of(wrapped: torch.nn.Module) -> Any:
    return _training_manager(wrapped).setup.capture


def _running(manager: managers.Training) -> list[Any]:
    """The managers whose sessions have run the training steps."""
    if capture := manager.setup.capture:
        return [subgraph.manager for subgraph in capture.calls.subgraphs()]
    return [] if manager._execution_agent is None else [manager]


def _training_manager(wrapped: Any) -> managers.Training:
    inner = vars(wrapped).get("_torch_module")
    manager = inner._execution_manager(True) if hasattr(inner, "_execution_manager") else None
    if not isinstance(manager, managers.Training):
        raise InputError("This module did not come from workbench.wrap.")
    return manager


def _manager_settings(manager: Any) -> dict[str, str]:
    """Switches that show in the graph are left out: that they were set is no evidence that they did anything."""
    options, fallback = manager._runtime_options, manager._fallback_manager
    return {
        "skip_check": options.skip_check.name,
        "fallback_policy": fallback.policy.name,
        "fallback_retry": str(fallback.retry),
        "log_level": manager._debug_options.logging.log_level.name,
        "deepcopy_before_model_export": str(options.deepcopy_before_model_export),
        "export_cache": str(bool(options.ortmodule_cache_dir)),
        "print_memory_stat_by_step": str(manager._runtime_inspector.memory_ob._print_memory_stats_by_step),
    }


def _session_settings(agent: Any) -> dict[str, str]:
    session = agent._inference_session
    options = session.get_session_options()
    names = ("intra_op_num_threads", "enable_cpu_mem_arena", "enable_mem_pattern", "enable_mem_reuse")
    found = {name: str(getattr(options, name)) for name in names}
    found["execution_order"] = options.execution_order.name
    found["providers"] = ",".join(session.get_providers())
    try:
        found["allow_spinning"] = str(options.get_session_config_entry(settings.SPINNING) != "0")
    except RuntimeError:  # never set
        found["allow_spinning"] = "True"
    if cuda := session.get_provider_options().get(provider.name()):
        found |= {
            name: value for name, value in cuda.items() if name.startswith(("cudnn_conv", "tunable_op", "use_tf32"))
        }
        found["external_allocator"] = str(cuda.get("gpu_external_alloc", "0") != "0")
    return found
