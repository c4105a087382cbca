"""Upstream fault: ORT's dropout has a generator of its own, which `torch.set_rng_state` and `fork_rng` do not reach."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import onnx
import onnxruntime
import torch
from onnx import numpy_helper


def has_dropout(model: onnx.ModelProto) -> bool:
    """Whether this exported graph drops anything. As in eager, dropout that is off must draw no number."""
    constants = {node.output[0]: node.attribute[0].t for node in model.graph.node if node.op_type == "Constant"}
    constants |= {tensor.name: tensor for tensor in model.graph.initializer}
    return any(
        len(node.input) == 3
        and all(name not in constants or numpy_helper.to_array(constants[name]).any() for name in node.input[1:])
        for node in model.graph.node
        if node.op_type == "Dropout"
    )


def seeded(run: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
    """Have each run of a graph take its seed from the generator that eager's dropout would use."""

    def seed_and_run(*args: Any) -> Any:
        onnxruntime.set_seed(_draw(device))
        return run(*args)

    return seed_and_run


def _draw(device: torch.device) -> int:
    if device.type != "cuda":
        return int(torch.empty((), dtype=torch.int64, device="cpu").random_())
    # Reading a number from the GPU would wait for it, so move its generator on as a kernel would.
    generator = torch.cuda.default_generators[device.index]
    generator.set_offset(offset := generator.get_offset() + 4)
    return hash((generator.initial_seed(), offset)) % 2**63


def random_state(device: torch.device) -> list[torch.Tensor]:
    """Return the state of the generators that a step on this device may draw from."""
    return [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]


@contextmanager
def drawing_from(state: list[torch.Tensor], device: torch.device) -> Iterator[None]:
    """Within a block, draw from this `random_state`. Afterwards the generators are as they were."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.set_rng_state(state[0])
        if device.type == "cuda":
            torch.cuda.set_rng_state(state[1], device)
        yield
