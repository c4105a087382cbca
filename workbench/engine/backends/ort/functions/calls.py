"""The pieces of Python that one graph calls. A node names its call by number, which is the same in every process."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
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
    draws: bool = False
    """Whether it draws random numbers."""


@dataclass(frozen=True)
class _InTurn:
    """A function with one more input and one more result, which only put it in its place among the draws."""

    function: Callable[..., Sequence[torch.Tensor]]

    def __call__(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        return [*self.function(*inputs[:-1]), inputs[-1]]


_tables = WeakIdKeyDictionary()
_last_turns = WeakIdKeyDictionary()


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
    if not call.draws:
        return _export(g, setup, call, inputs, input_ranks)
    in_turn = replace(
        call,
        function=_InTurn(call.function),
        input_types=(*call.input_types, torch.int64),
        output_types=(*call.output_types, torch.int64),
        output_shapes=(*call.output_shapes, (1,)),
        input_devices=(*(call.input_devices or [None] * len(inputs)), None),
    )
    turn = _last_turns.get(setup) or g.op("Constant", value_t=torch.zeros(1, dtype=torch.int64))
    *results, _last_turns[setup] = _export(g, setup, in_turn, [*inputs, turn], [*input_ranks, 1])
    _last_turns[setup].setType(turn.type().with_sizes([None]))
    return tuple(results) if len(results) > 1 else results[0]


def after_draws(g: Any, setup: Setup, value: torch.Value) -> Any:
    """From a symbolic, return the same value, but one that is ready only once every call has drawn.

    A turn's length is 1, which ORT cannot know. To read a shape neither copies nor waits for a GPU.
    """
    longer = g.op("Concat", g.op("Shape", value), g.op("Shape", _last_turns[setup]), axis_i=0)
    return g.op("Reshape", g.op("Reshape", value, longer), g.op("Shape", value))


@contextmanager
def taking_turns(setup: Setup) -> Iterator[None]:
    """Around one export."""
    try:
        yield
    finally:
        _last_turns.pop(setup, None)


def _export(g: Any, setup: Setup, call: Call, inputs: Sequence[torch.Value], input_ranks: Sequence[int]) -> Any:
    attributes = register(setup, call, input_ranks)
    typed = {f"{name}_{'s' if isinstance(value, str) else 'i'}": value for name, value in attributes.items()}
    return g.op("com.microsoft::PythonOp", *inputs, outputs=len(call.output_types), **typed)


def onnx_type(dtype: torch.dtype) -> int:
    """Return ONNX's number for an element type."""
    return int(pytorch_type_to_onnx_dtype(dtype))
