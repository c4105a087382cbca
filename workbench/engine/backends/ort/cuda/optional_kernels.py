"""Triton, module by module.

Upstream fault: ORT reads its switches when it is imported, and from then on they hold for the whole process.
"""

import importlib
import json
import sys
from functools import cache
from pathlib import Path
from typing import Any

import onnx
from onnxruntime.capi import _pybind_state
from onnxruntime.training.ortmodule.graph_optimizer_registry import GraphOptimizerRegistry

from workbench.engine.backends.ort.context import Setup, current_setup
from workbench.engine.backends.ort.environment import ort_environment
from workbench.engine.backends.ort.kernels import callbacks
from workbench.engine.overlays import replaced

_TRITON = "onnxruntime.training.ort_triton"
_NO_FUSION = json.dumps({"ops": {}, "initializer": "scalar", "min_nodes": 2})


def use_triton(model: onnx.ModelProto, setup: Setup) -> None:
    """Start Triton if the switches ask for it, and apply ORT's rewrite for it."""
    if setup.switches["enable_triton"]:
        _start_triton().triton_op_executor._DEBUG_MODE = setup.switches["triton_debug"]
        if setup.training:
            _import_unregistered(f"{_TRITON}.kernel._slice_scel").optimize_graph_for_slice_scel(model.graph)


def _import_unregistered(name: str) -> Any:
    """Import one of ORT's modules without letting it register its rewrite for every model."""
    with replaced(GraphOptimizerRegistry, "_OPTIMIZER_FUNCS", {}), ort_environment({}):
        return importlib.import_module(name)


@cache
def _start_triton() -> Any:
    triton = _import_unregistered(_TRITON)
    _restore_triton_math()
    # Upstream fault: ORT releases these after the interpreter has gone, which aborts the process if it frees them.
    functions = _fusion_config, triton.call_triton_by_name, triton.call_triton_by_onnx
    _pybind_state.register_triton_op_executor(*map(callbacks.keep_alive, functions))
    return triton


def _restore_triton_math() -> None:
    """Upstream fault: ORT generates calls of `tl.math.pow` and `tl.math.tanh`, which Triton 3 has moved."""
    math = importlib.import_module("triton.language.math")
    libdevice = importlib.import_module("triton.language.extra.libdevice")
    for name in ("pow", "tanh"):
        vars(math).setdefault(name, getattr(libdevice, name))


def _fusion_config() -> str:
    """ORT asks this whenever any session is made, since the executor cannot be unregistered."""
    setup = current_setup()
    if setup is None or not setup.switches["enable_triton"]:
        return _NO_FUSION
    path = setup.switches["triton_config_file"]
    with ort_environment({"ORTMODULE_TRITON_CONFIG_FILE": str(Path(path).expanduser())} if path else {}):
        return sys.modules[_TRITON].get_config()
