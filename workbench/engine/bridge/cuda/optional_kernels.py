"""Triton and the attention kernels, module by module.

Upstream fault: ORT reads these switches when it is imported, and from then on they hold for the whole process.
"""

import importlib
import json
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import onnx
import torch
from onnxruntime.capi import _pybind_state
from onnxruntime.training.ortmodule.graph_optimizer_registry import GraphOptimizerRegistry

from workbench.engine.bridge.context import Setup, current_setup
from workbench.engine.bridge.patching import ort_environment, replaced
from workbench.errors import InputError

_TRITON = "onnxruntime.training.ort_triton"
_NO_FUSION = json.dumps({"ops": {}, "initializer": "scalar", "min_nodes": 2})


def use_gpu_kernels(model: onnx.ModelProto, setup: Setup) -> None:
    """Apply ORT's own rewrites for the kernels that the switches ask for."""
    switches, rewrites = setup.switches, []
    if switches["enable_triton"]:
        _start_triton().triton_op_executor._DEBUG_MODE = switches["triton_debug"]
        rewrites.append(_import_unregistered(f"{_TRITON}.kernel._slice_scel").optimize_graph_for_slice_scel)
    if switches["use_flash_attention"]:
        rewrites.append(_flash_attention())
    if switches["use_efficient_attention"]:
        attention = _import_unregistered("onnxruntime.training.ortmodule.graph_optimizers._aten_attn")
        rewrites.append(attention.optimize_graph_for_aten_efficient_attention)
    if setup.training:
        for rewrite in rewrites:
            rewrite(model.graph)


def _import_unregistered(name: str) -> Any:
    """Import one of ORT's modules without letting it register its rewrite for every model."""
    with replaced(GraphOptimizerRegistry, "_OPTIMIZER_FUNCS", {}), ort_environment({}):
        return importlib.import_module(name)


@cache
def _start_triton() -> Any:
    triton = _import_unregistered(_TRITON)
    _restore_triton_math()
    _pybind_state.register_triton_op_executor(_fusion_config, triton.call_triton_by_name, triton.call_triton_by_onnx)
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


def _flash_attention() -> Callable[[onnx.GraphProto], None]:
    if torch.cuda.get_device_capability() < (8, 0):
        raise InputError("use_flash_attention needs an Ampere or newer GPU. Leave it out.")
    kernels = _import_unregistered(f"{_TRITON}.kernel._flash_attn")
    for kernel in (kernels.flash_attn_forward, kernels.flash_attn_backward):
        _start_triton().register_triton_kernel(kernel)
    return kernels.optimize_graph_for_flash_attention
