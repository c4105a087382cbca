"""The pieces of Python that one graph calls. A node names its call by number, which is the same in every process."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from onnxruntime.training.utils import pytorch_type_to_onnx_dtype
from torch.utils.weak import WeakIdKeyDictionary

from workbench.engine.backends.ort.context import Setup


@dataclass(frozen=True)
class Call:
    """A function from tensors to tensors, which PyTorch runs and differentiates."""

    name: str
    function: Callable[..., Sequence[torch.Tensor]]
    input_types: tuple[torch.dtype, ...]
    output_types: tuple[torch.dtype, ...]
    output_shapes: tuple[tuple[int, ...], ...]
    """As they were for the batch that was traced."""
    is_users: bool = False
    """Whether it is a custom Function, which may keep state, and no operator of torch."""
    input_devices: tuple[torch.device | None, ...] = ()
    """Where each input was when it was traced, if that is known. ORT puts them all on the device of the node."""


_tables = WeakIdKeyDictionary()


def calls_of(setup: Setup) -> list[Call]:
    """Return the calls of a set-up's graph. They live as long as the wrapped module does."""
    return _tables.setdefault(setup, [])


def register(setup: Setup, call: Call, input_ranks: Sequence[int]) -> dict[str, Any]:
    """Add a call to the table, and return the attributes of the PythonOp that stands for it."""
    calls = calls_of(setup)
    calls.append(call)
    return {
        "func_name": call.name,
        "comment": str(len(calls) - 1),  # the one free attribute that ORT copies to the gradient's node
        "input_convention": "d" * len(call.input_types),
        "input_tensor_types": [onnx_type(dtype) for dtype in call.input_types],
        "input_tensor_ranks": list(input_ranks),
        "output_tensor_types": [onnx_type(dtype) for dtype in call.output_types],
        "output_tensor_ranks": [len(shape) for shape in call.output_shapes],
        "training_mode": int(setup.training),
    }


def export(g: Any, setup: Setup, call: Call, inputs: Sequence[torch.Value], input_ranks: Sequence[int]) -> Any:
    """From a symbolic, add a call to the exporter's graph."""
    attributes = register(setup, call, input_ranks)
    typed = {f"{name}_{'s' if isinstance(value, str) else 'i'}": value for name, value in attributes.items()}
    return g.op("com.microsoft::PythonOp", *inputs, outputs=len(call.output_types), **typed)


def onnx_type(dtype: torch.dtype) -> int:
    """Return ONNX's number for an element type."""
    return int(pytorch_type_to_onnx_dtype(dtype))
