"""Memory probes that see ORT's allocations as well as torch's."""

import ctypes
import gc
from collections.abc import Iterable

import torch
from torch import Tensor

from workbench import machine
from workbench.engine.worker import process_memory
from workbench.engine.worker.training import Training
from workbench.experiment.samples import MemoryPoint, Phase


class _Mallinfo(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_size_t)
        for name in "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost".split()  # noqa: SIM905
    ]


class HostMemory:
    """Peaks come from the kernel. Live bytes come from malloc, which serves torch and, with its arena off, ORT."""

    def restart_peak(self) -> None:
        process_memory.reset_peak()

    def peak_bytes(self) -> int:
        return process_memory.status_bytes("VmHWM")

    def driver_bytes(self) -> int | None:
        return None

    def live_bytes(self) -> int:
        mallinfo2 = ctypes.CDLL(None).mallinfo2
        mallinfo2.restype = _Mallinfo
        info = mallinfo2()
        return int(info.uordblks + info.hblkhd)


class CudaMemory(HostMemory):
    """torch's pool, from which ORT allocates too."""

    def restart_peak(self) -> None:
        # The peak starts from what the pool holds, which would include all that an export or a compilation left there.
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()

    def peak_bytes(self) -> int:
        return torch.cuda.max_memory_reserved()

    def driver_bytes(self) -> int | None:
        return machine.own_gpu_bytes()

    def live_bytes(self) -> int:
        return torch.cuda.memory_allocated()


def memory_of(device: torch.device) -> HostMemory:
    return CudaMemory() if device.type == "cuda" else HostMemory()


def timeline(training: Training) -> tuple[MemoryPoint, ...]:
    """Take one step, and split what is alive after each phase. Whatever the step added that is no gradient counts as
    activations."""
    memory = memory_of(training.device)
    _check_instrument(memory, training.device)
    module, optimizer = training.module, training.optimizer
    weights = _bytes([*module.parameters(), *module.buffers()])
    state = _bytes(value for values in optimizer.state.values() for value in values.values())
    batch = training.next_batches()[0]
    if training.backend.setups_made():  # It may need more set-up for this batch, which leaves garbage.
        training.backward(training.forward(batch))
        optimizer.zero_grad()
        gc.collect()
    start = memory.live_bytes()

    def point(phase: Phase) -> MemoryPoint:
        added = memory.live_bytes() - start
        gradients = _bytes(parameter.grad for parameter in module.parameters())
        return MemoryPoint(
            phase=phase,
            weights_bytes=weights,
            gradients_bytes=gradients,
            optimizer_bytes=state,
            activations_bytes=0 if phase == "start" else max(0, added - gradients),
        )

    points = [point("start")]
    loss = training.forward(batch)
    points.append(point("forward"))
    training.backward(loss)
    del loss
    points.append(point("backward"))
    training.update()
    points.append(point("optimizer"))
    optimizer.zero_grad()
    return tuple(points)


def _check_instrument(memory: HostMemory, device: torch.device) -> None:
    size = 8 << 20
    try:
        before = memory.live_bytes()
        known = torch.empty(size, dtype=torch.uint8, device=device)
        seen = memory.live_bytes() - before
    except AttributeError as error:
        raise RuntimeError("this needs glibc 2.33 or newer") from error
    if seen < 0.9 * known.numel():
        raise RuntimeError("torch does not allocate through glibc's malloc here (is LD_PRELOAD set?)")


def _bytes(tensors: Iterable[object]) -> int:
    dense = (t._values() if t.is_sparse else t for t in tensors if isinstance(t, Tensor))
    return sum(tensor.numel() * tensor.element_size() for tensor in dense)
