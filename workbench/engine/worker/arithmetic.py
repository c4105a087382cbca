"""How much arithmetic a training step needs, and how fast this machine does arithmetic at best."""

import contextlib
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode, conv_flop_count

from workbench.engine.worker.clock import clock_for
from workbench.engine.worker.training import Training
from workbench.engine.workloads import Batch
from workbench.experiment.samples import Arithmetic

aten = torch.ops.aten
_MOST_STEPS = 4
_COUNT_FOR_S = 0.5
_SIDES = (256, 512, 1024, 2048, 4096, 8192)
_LONG_ENOUGH_MS = 8.0


def measure(training: Training) -> Arithmetic:
    """Runs the plain module on the next batches. That moves its buffers and the random state, but no weight."""

    def forward(batch: Batch) -> Tensor:
        with torch.autocast(training.device.type, training.autocast) if training.autocast else contextlib.nullcontext():
            return training.workload.loss(training.module, batch)

    steps = needed = recomputed = 0
    end = time.monotonic() + _COUNT_FOR_S
    while steps == 0 or (steps < _MOST_STEPS and time.monotonic() < end):  # Batches can differ in size.
        for batch in training.next_batches():
            flops = count_flops(partial(forward, batch), training.device)
            needed, recomputed = needed + flops[0], recomputed + flops[1]
        training.optimizer.zero_grad()
        steps += 1
    dtype = training.autocast or next(p.dtype for p in training.parameters.values() if p.requires_grad)
    # Where a CPU has no unit for 16 bits, a backend may be faster by computing in float32.
    rate = max(product_rate(training.device, each) for each in {dtype, torch.promote_types(dtype, torch.float32)})
    return Arithmetic(step_flops=needed / steps, recomputed_flops=recomputed / steps, flops_per_s=rate)


def count_flops(forward: Callable[[], Tensor], device: torch.device) -> tuple[int, int]:
    """The matrix and convolution arithmetic that forward and backward need, and what checkpointing repeats of it."""
    formulas = {
        aten.convolution_backward: _conv_backward,
        aten.mkldnn_rnn_layer: partial(_recurrent, 1),
        aten.mkldnn_rnn_layer_backward: partial(_recurrent, 2),
    }
    # The counter has no formula for the CPU's fused attention.
    attention = sdpa_kernel(SDPBackend.MATH) if device.type == "cpu" else contextlib.nullcontext()
    with attention, FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        loss = forward()
        with _Recomputation(counter) as repeated:
            loss.backward()
    return counter.get_total_flops() - repeated.flops, repeated.flops


def product_rate(device: torch.device, dtype: torch.dtype) -> float:
    """Operations a second in the fastest of a few square matrix products, grown until one takes long enough to time."""
    clock, best = clock_for(device), 0.0
    for side in _SIDES:
        matrix = torch.ones(side, side, dtype=dtype, device=device)
        result, times_ms = torch.empty_like(matrix), []
        for other in (matrix, matrix.T) * 3:  # Some kernels are fast in only one layout.
            clock.start()
            torch.mm(matrix, other, out=result)
            times_ms.append(sum(clock.stop()))
        best = max(best, 2 * side**3 / min(times_ms) * 1000)
        if min(times_ms) > _LONG_ENOUGH_MS:
            break
    return best


class _Recomputation(TorchDispatchMode):
    """Backward runs with gradients off, except where it repeats a checkpointed part of forward."""

    def __init__(self, counter: FlopCounterMode) -> None:
        super().__init__()
        self._counter, self.flops = counter, 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        before, repeats = self._counter.get_total_flops(), torch.is_grad_enabled()
        result = func(*args, **(kwargs or {}))
        self.flops += repeats * (self._counter.get_total_flops() - before)
        return result


def _recurrent(passes: int, inputs: list[int], of_input: list[int], of_state: list[int], *_: Any, **__: Any) -> int:
    """Each time step of each sequence meets the two weight matrices of these shapes."""
    return 2 * passes * math.prod(inputs[:-1]) * (math.prod(of_input) + math.prod(of_state))


def _conv_backward(grad: list[int], inputs: list[int], weight: list[int], *rest: Any, **_: Any) -> int:
    """Each gradient costs what forward does. torch's own formula counts the weight's once for every group."""
    transposed, wanted = rest[4], rest[7]
    return conv_flop_count(inputs, weight, grad, transposed) * sum(wanted[:2])
