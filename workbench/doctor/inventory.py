"""What is installed and plugged in, read from package metadata and the driver, without importing torch."""

import os
import platform
import re
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path

from workbench.doctor.cuda_libraries import find_libraries

GPU_BUILD, CPU_BUILD = "onnxruntime-training", "onnxruntime-training-cpu"
PACKAGES = ("ort-workbench", "torch", "onnx", "transformers", "numpy", "gradio")
CLASHING_WHEELS = ("nvidia-cuda-nvrtc-cu11", "nvidia-curand-cu11")
INFERENCE_BUILDS = ("onnxruntime", "onnxruntime-gpu", "onnxruntime-rocm", "onnxruntime-openvino")


@dataclass(frozen=True)
class Gpu:
    """One NVIDIA GPU."""

    name: str
    uuid: str = ""
    memory_bytes: int = 0
    capability: tuple[int, int] = (0, 0)


@dataclass(frozen=True)
class Machine:
    """The facts from which every check is derived."""

    python: tuple[int, int]
    system: str
    architecture: str
    versions: dict[str, str]
    """By distribution; those not installed are left out."""
    torch_cuda: str | None = None
    torch_rocm: str | None = None
    driver: str = ""
    driver_cuda: int = 0
    """The newest major version of CUDA that the driver runs."""
    driver_error: str = ""
    gpus: tuple[Gpu, ...] = ()
    """Those that CUDA_VISIBLE_DEVICES leaves visible."""
    libraries: dict[str, Path | None] = field(default_factory=dict)


def read_machine() -> Machine:
    """Look at this machine. Starts no CUDA context, so a fork may follow."""
    versions = {}
    for name in (*PACKAGES, GPU_BUILD, CPU_BUILD, *INFERENCE_BUILDS, *CLASHING_WHEELS):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    driver, driver_cuda, driver_error, gpus = _ask_driver()
    return Machine(
        python=sys.version_info[:2],
        system=platform.system(),
        architecture=platform.machine(),
        versions=versions,
        torch_cuda=_torch_build("cuda"),
        torch_rocm=_torch_build("hip"),
        driver=driver,
        driver_cuda=driver_cuda,
        driver_error=driver_error,
        gpus=visible_gpus(gpus, os.environ.get("CUDA_VISIBLE_DEVICES")),
        libraries=find_libraries(),
    )


def visible_gpus(gpus: tuple[Gpu, ...], setting: str | None) -> tuple[Gpu, ...]:
    """Apply CUDA_VISIBLE_DEVICES as CUDA does: indices or UUID prefixes, up to the first that is not valid."""
    if setting is None:
        return gpus
    visible = []
    for entry in (entry.strip() for entry in setting.split(",")):
        if entry.isdecimal() and int(entry) < len(gpus):
            visible.append(gpus[int(entry)])
        elif entry.startswith("MIG-") and gpus:
            visible.append(Gpu("a MIG instance", entry, capability=gpus[0].capability))
        elif entry.startswith("GPU-") and (found := [gpu for gpu in gpus if gpu.uuid.startswith(entry)]):
            visible.append(found[0])
        else:
            break
    return tuple(visible)


def _torch_build(kind: str) -> str | None:
    try:
        text = Path(str(metadata.distribution("torch").locate_file("torch/version.py"))).read_text()
    except (metadata.PackageNotFoundError, OSError):
        return None
    found = re.search(rf"^{kind}\b[^=\n]*= *['\"]([^'\"]+)", text, re.MULTILINE)
    return found[1] if found else None


def _ask_driver() -> tuple[str, int, str, tuple[Gpu, ...]]:
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        return "", 0, str(error), ()
    try:
        gpus = []
        for handle in map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount())):
            memory_bytes = 0
            with suppress(pynvml.NVMLError):  # not told for a GPU that is split with MIG
                memory_bytes = pynvml.nvmlDeviceGetMemoryInfo(handle).total
            capability = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
            gpus.append(
                Gpu(pynvml.nvmlDeviceGetName(handle), pynvml.nvmlDeviceGetUUID(handle), memory_bytes, capability)
            )
        return pynvml.nvmlSystemGetDriverVersion(), pynvml.nvmlSystemGetCudaDriverVersion() // 1000, "", tuple(gpus)
    except pynvml.NVMLError as error:
        return "", 0, str(error), ()
    finally:
        pynvml.nvmlShutdown()
