"""What this machine has, read without importing torch."""

import contextlib
import os
import platform
import re
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from workbench.experiment.record import Environment

_PACKAGES = (
    "ort-workbench",
    "torch",
    "onnxruntime-training",
    "onnxruntime-training-cpu",
    "onnx",
    "transformers",
    "numpy",
)


def describe(device: str) -> Environment:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    cpu = re.search(r"^model name\s*:\s*(.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    gpu = None
    with _gpu(device) as (nvml, handle):
        if handle is not None:
            gpu = nvml.nvmlDeviceGetName(handle)
            versions["nvidia-driver"] = nvml.nvmlSystemGetDriverVersion()
    return Environment(
        platform=platform.platform(),
        cpu=cpu[1] if cpu else platform.machine(),
        cores=len(os.sched_getaffinity(0)),
        memory_bytes=psutil.virtual_memory().total,
        gpu=gpu,
        versions=versions,
    )


def available_bytes() -> int:
    """Host memory that new processes can take, within the container's limit if there is one."""
    available = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError, KeyError):
        group = Path("/sys/fs/cgroup")
        used = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        available = min(available, int((group / "memory.max").read_text()) - int(used["anon"]) - int(used["shmem"]))
    return max(available, 0)


def available_gpu_bytes(device: str) -> int | None:
    free = None
    with _gpu(device) as (nvml, handle):
        if handle is not None:
            free = int(nvml.nvmlDeviceGetMemoryInfo(handle).free)
    return free


def gpu_processes(device: str) -> int:
    """How many processes compute on the GPU now."""
    count = 0
    with _gpu(device) as (nvml, handle):
        if handle is not None:
            count = len(nvml.nvmlDeviceGetComputeRunningProcesses(handle))
    return count


def own_gpu_bytes() -> int | None:
    """What the driver charges to this process. Inside a container it may not recognise the process."""
    total = 0
    with _gpu("cuda") as (nvml, handle):
        for index in range(0 if handle is None else nvml.nvmlDeviceGetCount()):
            processes = nvml.nvmlDeviceGetComputeRunningProcesses(nvml.nvmlDeviceGetHandleByIndex(index))
            total += sum(process.usedGpuMemory or 0 for process in processes if process.pid == os.getpid())
    return total or None


@contextlib.contextmanager
def _gpu(device: str) -> Iterator[tuple[Any, Any]]:
    """NVML and its handle for a CUDA device; no handle for any other, or when NVML cannot tell."""
    if not device.startswith("cuda"):
        yield None, None
        return
    import pynvml

    handle = None
    with contextlib.suppress(pynvml.NVMLError, IndexError):
        pynvml.nvmlInit()
        name = device.partition(":")[2] or "0"
        if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
            name = visible.split(",")[int(name)].strip()
        by_index = name.isdigit()
        handle = pynvml.nvmlDeviceGetHandleByIndex(int(name)) if by_index else pynvml.nvmlDeviceGetHandleByUUID(name)
    with contextlib.suppress(pynvml.NVMLError):
        yield pynvml, handle


def has_nvidia_driver() -> bool:
    return any(Path(path).exists() for path in ("/proc/driver/nvidia", "/dev/nvidiactl", "/dev/dxg"))
