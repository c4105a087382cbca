"""What this machine has, read without importing torch."""

import contextlib
import json
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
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
_LIST_GPUS = """
import json, torch
found = map(torch.cuda.get_device_properties, range(torch.cuda.device_count() * torch.cuda.is_available()))
print(json.dumps([(gpu.name, gpu.total_memory) for gpu in found]))
"""


def describe(device: str) -> Environment:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    cpu = re.search(r"^model name\s*:\s*(.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    gpu: dict[str, Any] = {}
    with _gpu(device) as (nvml, handle):
        if handle is not None:
            gpu["gpu"] = nvml.nvmlDeviceGetName(handle)
            versions["nvidia-driver"] = nvml.nvmlSystemGetDriverVersion()
            gpu["gpu_capability"] = nvml.nvmlDeviceGetCudaComputeCapability(handle)
            gpu["gpu_is_exclusive"] = nvml.nvmlDeviceGetComputeMode(handle) == nvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
    if device.startswith("cuda") and (rocm := torch_build("hip")):
        versions["rocm"] = rocm
        with contextlib.suppress(IndexError):
            gpu["gpu"] = amd_gpus()[int(device.partition(":")[2] or 0)][0]
    return Environment(
        platform=platform.platform(),
        cpu=cpu[1] if cpu else platform.machine(),
        cores=len(os.sched_getaffinity(0)),
        memory_bytes=psutil.virtual_memory().total,
        versions=versions,
        **gpu,
    )


def torch_build(kind: str) -> str | None:
    """The version of `cuda` or `hip` that torch is built for."""
    try:
        text = Path(str(metadata.distribution("torch").locate_file("torch/version.py"))).read_text()
    except (metadata.PackageNotFoundError, OSError):
        return None
    found = re.search(rf"^{kind}\b[^=\n]*= *['\"]([^'\"]+)", text, re.MULTILINE)
    return found[1] if found else None


@cache
def amd_gpus() -> list[tuple[str, int]]:
    """The name and memory of each GPU that a ROCm build of torch can use. Only torch can tell, in another process."""
    with contextlib.suppress(subprocess.SubprocessError):
        command = [sys.executable, "-P", "-c", _LIST_GPUS]
        printed = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
        return [(name, memory_bytes) for name, memory_bytes in json.loads(printed.splitlines()[-1])]
    return []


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
    if not device.startswith("cuda") or torch_build("hip"):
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


def compiled_kernels() -> set[Path]:
    """The files in which NVIDIA's driver keeps the kernels that it has compiled for this card."""
    folder = Path(os.environ.get("CUDA_CACHE_PATH") or os.path.expanduser("~/.nv/ComputeCache"))
    return {Path(parent, name) for parent, _, names in os.walk(folder) for name in names}


def has_gpu_driver() -> bool:
    return any(Path(path).exists() for path in ("/proc/driver/nvidia", "/dev/nvidiactl", "/dev/dxg", "/dev/kfd"))
