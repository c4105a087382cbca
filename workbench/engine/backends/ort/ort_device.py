"""Lets ORTModule take and return tensors on the `ort` device, with no copy.

Upstream fault: ORTModule still has its branches for that device, but the functions that they call left with ORT's
eager mode. These stand in for them. Nothing of the device is loaded until one is called.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from onnxruntime.capi import _pybind_state
from onnxruntime.training.ortmodule import _utils


def install() -> None:
    """Supply the missing functions."""
    cpu = _pybind_state.OrtDevice(_pybind_state.OrtDevice.cpu(), _pybind_state.OrtDevice.default_memory(), 0)
    vars(_pybind_state).update(
        aten_ort_tensor_to_ort_value=_to_value,
        to_aten_ort_device_tensor=_to_tensor,
        get_ort_device=lambda index: cpu,
        get_ort_device_provider_info=lambda index: {"CPUExecutionProvider": {}},
    )
    _utils._ortvalue_from_torch_tensor = partial(_keeping_bool, _utils._ortvalue_from_torch_tensor)


def _to_value(tensor: torch.Tensor) -> Any:
    from workbench.ort_device import tensors

    return tensors.to_value(tensor)


def _to_tensor(value: Any) -> torch.Tensor:
    from workbench.ort_device import tensors

    # `value` keeps its whole vector alive, and so every other gradient. One of its own shares just the memory.
    alone = _pybind_state.OrtValueVector()
    alone.push_back(value)
    return tensors.from_value(alone[0])


def _keeping_bool(stock: Callable[[torch.Tensor], Any], tensor: torch.Tensor) -> Any:
    """Upstream fault: in evaluation, a bool tensor on this device reaches the graph as uint8."""
    return _to_value(tensor) if tensor.device.type == "ort" else stock(tensor)
