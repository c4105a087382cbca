"""What is installed and plugged in, read from package metadata and the driver, without importing torch."""

import os
import platform
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from workbench.doctor.cuda_libraries import find_libraries
from workbench.machine import amd_gpus, torch_build

GPU_BUILD, CPU_BUILD = "onnxruntime-training", "onnxruntime-training-cpu"
PACKAGES = ("ort-workbench", "torch", "onnx", "transformers", "numpy", "gradio")
CLASHING_WHEELS = ("nvidia-cuda-nvrtc-cu11", "nvidia-curand-cu11")
INFERENCE_BUILDS = ("onnxruntime", "onnxruntime-gpu", "onnxruntime-rocm", "onnxruntime-openvino")


@dataclass(frozen=True)
class Gpu:
    """One GPU."""

    name: str
    uuid: str = ""
    memory_bytes: int = 0
    capability: tuple[int, int] = (0, 0)
    """NVIDIA's compute capability."""
    compute_mode: str = "shared"
    """Or `exclusive`, for one process at a time, or `prohibited`."""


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
    has_ortmodule: bool = True
    has_rocm_provider: bool = False


def read_machine() -> Machine:
    """Look at this machine. Starts no CUDA context, so a fork may follow."""
    versions = {}
    for name in (*PACKAGES, GPU_BUILD, CPU_BUILD, *INFERENCE_BUILDS, *CLASHING_WHEELS):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    if rocm := torch_build("hip"):
        driver, driver_cuda, driver_error = "", 0, ""
        gpus = tuple(Gpu(name, memory_bytes=memory_bytes) for name, memory_bytes in amd_gpus())
    else:
        driver, driver_cuda, driver_error, gpus = _ask_driver()
        gpus = visible_gpus(gpus, os.environ.get("CUDA_VISIBLE_DEVICES"))
    return Machine(
        python=sys.version_info[:2],
        system=platform.system(),
        architecture=platform.machine(),
        versions=versions,
        torch_cuda=torch_build("cuda"),
        torch_rocm=rocm,
        driver=driver,
        driver_cuda=driver_cuda,
        driver_error=driver_error,
        gpus=gpus,
        libraries=find_libraries(),
        has_ortmodule=_in_onnxruntime("training/ortmodule"),
        has_rocm_provider=_in_onnxruntime("capi/libonnxruntime_providers_rocm.so"),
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


def _in_onnxruntime(part: str) -> bool:
    """Whether the package that `import onnxruntime` would find has this file or folder."""
    try:
        spec = find_spec("onnxruntime")
    except ImportError:
        return False
    return any(Path(folder, part).exists() for folder in (spec and spec.submodule_search_locations) or ())


def _ask_driver() -> tuple[str, int, str, tuple[Gpu, ...]]:
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        return "", 0, str(error), ()
    modes = {pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS: "exclusive", pynvml.NVML_COMPUTEMODE_PROHIBITED: "prohibited"}
    try:
        gpus = []
        for handle in map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount())):
            memory_bytes = 0
            with suppress(pynvml.NVMLError):  # not told for a GPU that is split with MIG
                memory_bytes = pynvml.nvmlDeviceGetMemoryInfo(handle).total
            capability = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
            mode = "shared"
            with suppress(pynvml.NVMLError):  # not told under WSL
                mode = modes.get(pynvml.nvmlDeviceGetComputeMode(handle), mode)
            name, uuid = pynvml.nvmlDeviceGetName(handle), pynvml.nvmlDeviceGetUUID(handle)
            gpus.append(Gpu(name, uuid, memory_bytes, capability, mode))
        return pynvml.nvmlSystemGetDriverVersion(), pynvml.nvmlSystemGetCudaDriverVersion() // 1000, "", tuple(gpus)
    except pynvml.NVMLError as error:
        return "", 0, str(error), ()
    finally:
        pynvml.nvmlShutdown()
