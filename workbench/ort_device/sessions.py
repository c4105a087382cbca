"""Runs a few lines of ONNX on `ort` tensors, through a session that is made once.

The graphs fix no shape and take numbers as inputs, so neither a new batch size nor a new learning rate makes another.
"""

import time
from collections.abc import Sequence
from functools import cache

import onnx
import onnx.parser
import onnxruntime
import torch
from onnxruntime.capi.onnxruntime_pybind11_state import OrtValue, OrtValueVector
from torch import Tensor

from workbench.ort_device import call_counts, tensors

_NAMES = ("a", "b", "c", "d")
_FATAL = 4  # What ORT refuses goes to PyTorch, whose message is the one that users know.
_RUN_OPTIONS = onnxruntime.RunOptions()
_RUN_OPTIONS.log_severity_level = _FATAL


def run(nodes: str, inputs: Sequence[Tensor | float], into: Tensor | None = None) -> Tensor:
    """Compute `y` from the float32 inputs `a`, `b`, `c` and `d`, as a new tensor or in the memory of `into`."""
    session = session_for(nodes, len(inputs), torch.get_num_threads())
    feeds, fetches = OrtValueVector(), OrtValueVector()
    for item in inputs:
        feeds.push_back(tensors.to_value(item) if isinstance(item, Tensor) else _number(item))
    if into is not None:
        fetches.push_back(tensors.to_value(into))

    began = time.perf_counter()
    session.run_with_ortvaluevector(_RUN_OPTIONS, _NAMES[: len(inputs)], feeds, ["y"], fetches, [tensors.ORT_DEVICE])
    call_counts.count_ort(time.perf_counter() - began)
    return tensors.from_value(fetches[0]) if into is None else into


@cache
def session_for(nodes: str, input_count: int, threads: int) -> onnxruntime.InferenceSession:
    inputs = ", ".join(f"float[] {name}" for name in _NAMES[:input_count])
    header = '<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} operator ({inputs}) => (float[] y) {{ {nodes} }}")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = _FATAL
    options.intra_op_num_threads = threads
    # Each session has its own threads and would have its own arena. Idle ones must hold neither cores nor memory.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=[])


def _number(number: float) -> OrtValue:
    return tensors.to_value(torch.scalar_tensor(number, dtype=torch.float32, device="cpu"))
