"""Turns the values of switches into ORT's own option objects."""

import operator
from collections.abc import Iterable
from functools import reduce
from pathlib import Path
from typing import Any

from onnxruntime.capi._pybind_state import PropagateCastOpsStrategy
from onnxruntime.training.ortmodule import DebugOptions, LogLevel
from onnxruntime.training.ortmodule._fallback import _FallbackPolicy
from onnxruntime.training.ortmodule.options import _SkipCheck

from workbench.engine.backends.ort.context import Setup
from workbench.engine.backends.ort.export import saved_graphs
from workbench.experiment.switches import SWITCHES

SPINNING = "session.intra_op.allow_spinning"


def fallback_policy(names: Iterable[str]) -> Any:
    """Return ORT's flags for these policies."""
    return reduce(operator.or_, (_FallbackPolicy[name] for name in names))


def debug_options(setup: Setup) -> DebugOptions:
    """Return the log level, and where the graphs are saved."""
    level = LogLevel[setup.switches["log_level"]]
    if setup.graph_dir:
        setup.graph_dir.mkdir(parents=True, exist_ok=True)
        return DebugOptions(level, True, saved_graphs.PREFIX, str(setup.graph_dir))
    if setup.switches["save_onnx"]:
        return DebugOptions(level, True, setup.switches["onnx_prefix"], str(saved_graphs.users_folder(setup)))
    return DebugOptions(level)


def set_runtime_options(options: Any, setup: Setup) -> None:
    """Set every field of a `_RuntimeOptions` that a switch names."""
    switches = setup.switches
    for name in vars(options).keys() & switches.keys():
        is_path = SWITCHES[name].type == "path" and switches[name]
        setattr(options, name, str(Path(switches[name]).expanduser().absolute()) if is_path else switches[name])
    options.propagate_cast_ops_strategy = PropagateCastOpsStrategy.__members__[switches["propagate_cast_ops_strategy"]]
    options.propagate_cast_ops_allow = list(switches["propagate_cast_ops_allow"])
    options.fallback_policy = fallback_policy(switches["fallback_policy"])
    options.skip_check = reduce(operator.or_, (_SkipCheck[name] for name in switches["skip_check"]))
    options.use_static_shape = False  # see static_shapes


def set_session_options(options: Any, setup: Setup) -> None:
    """Set the session's options. With every switch at its default, nothing changes."""
    switches = setup.switches
    options.intra_op_num_threads = switches["intra_op_num_threads"]
    options.enable_cpu_mem_arena = switches["enable_cpu_mem_arena"]
    # The second switch keeps values from one step to the next, which the planned block does not outlive.
    options.enable_mem_pattern = switches["enable_mem_pattern"] and not switches["enable_grad_acc_optimization"]
    if not switches["allow_spinning"]:
        options.add_session_config_entry(SPINNING, "0")
    if setup.training and switches["use_memory_efficient_gradient"]:
        # Upstream fault: once backward no longer reads a layer norm's input, ORT fuses the layer with the Add before
        # it, into a kernel that leaves out the statistics that backward does read.
        options.add_session_config_entry("optimization.disable_specified_optimizers", "SkipLayerNormFusion")
    # Upstream fault: LogLevel.FATAL is 5, one more than a session accepts.
    options.log_severity_level = min(options.log_severity_level, 4)
    if switches["log_level"] == "WARNING":  # A session's warnings ask for nothing, as one for each unused constant.
        options.log_severity_level = 3
    if setup.profile_prefix:
        setup.profile_prefix.parent.mkdir(parents=True, exist_ok=True)
        options.enable_profiling = True
        options.profile_file_prefix = str(setup.profile_prefix)
