"""Whether CUDA can be used, and if not, why."""

import re

from workbench.doctor.cuda_libraries import INSTALL_FIX
from workbench.doctor.diagnosis import Check
from workbench.doctor.inventory import CLASHING_WHEELS, CPU_BUILD, GPU_BUILD, Machine, read_machine
from workbench.errors import InputError, did_you_mean

NEWEST_COMPILED_CAPABILITY = (8, 9)
"""ORT's provider holds machine code up to sm_86, which sm_89 also runs. Newer cards compile its PTX on first use."""


def choose_device(requested: str, machine: Machine | None = None) -> tuple[str, str]:
    """Return the device for "auto", "cpu" or "cuda[:N]", and the reason in words. Refuses one that is unusable."""
    name = device_name(requested)
    if name == "cpu":
        return "cpu", "The CPU was asked for."
    machine = machine or read_machine()
    fault = next((check for check in cuda_checks(machine, name) if not check.ok), None)
    if fault is None:
        return "cuda" if name == "auto" else name, f"CUDA is usable: {machine.gpus[_index(name)].name}."
    if name == "auto":
        advice = f" {fault.fix}" if machine.gpus or machine.torch_rocm else ""
        return "cpu", f"Using the CPU: {fault.detail}.{advice}"
    raise InputError(f"Cannot use {name}: {fault.detail}. {fault.fix}")


def check_precision(precision: str, device: str, machine: Machine | None = None) -> None:
    """Refuse a precision that a usable device lacks."""
    if not device.startswith("cuda"):
        if precision == "tf32":
            raise InputError("The precision tf32 exists only on NVIDIA GPUs, and this runs on the CPU. Use fp32.")
    elif instead := {"tf32": "fp32", "bf16": "fp16"}.get(precision):
        gpu = (machine or read_machine()).gpus[_index(device)]
        if gpu.capability < (8, 0):
            raise InputError(f"The precision {precision} needs an Ampere or newer GPU, not {gpu.name}. Use {instead}.")


def device_name(requested: str) -> str:
    """Return a device's name in its plain spelling, or refuse it."""
    name = str(requested).strip().lower()
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,3})?", name):
        hint = " Did you mean 'cuda'?" if name.startswith("gpu") else did_you_mean(name[:40], ("auto", "cpu", "cuda"))
        raise InputError(f"There is no device '{name[:40]}'.{hint} Use auto, cpu, cuda or cuda:N.")
    return f"cuda:{_index(name)}" if ":" in name else name


def cuda_checks(machine: Machine, device: str) -> list[Check]:
    """Return what CUDA needs, the most basic first."""
    if machine.torch_rocm:
        detail = (
            f"torch is a ROCm build ({machine.torch_rocm}), but the packages of ORTModule 1.19.2 that the workbench "
            "supports have no ROCMExecutionProvider, so ORT cannot use an AMD GPU"
        )
        return [Check(name="rocm", ok=False, detail=detail, fix="Use --device cpu, or a machine with an NVIDIA GPU.")]
    return [_gpu(machine, _index(device)), _ort_build(machine), _torch_build(machine), _libraries(machine)]


def clash_check(machine: Machine) -> Check:
    """Return whether wheels for CUDA 11 are installed that take the place of torch's own."""
    found = " ".join(name for name in CLASHING_WHEELS if name in machine.versions)
    if not found or not machine.torch_cuda:
        return Check(name="cuda_clash", ok=True, detail="no wheel for CUDA 11 takes the place of one of torch's")
    fix = f"Run: pip uninstall -y {found}, then install the extra `cuda` again."
    if machine.torch_cuda.startswith("12.") and "curand" in found:  # both own one file, which the first step removes
        fix += " Then reinstall torch's nvidia-curand-cu12, at the version that `pip list` shows."
    return Check(name="cuda_clash", ok=False, detail=f"torch can load {found} in place of its own", fix=fix)


def _index(device: str) -> int:
    return int(device.partition(":")[2] or 0)


def _gpu(machine: Machine, index: int) -> Check:
    if machine.driver_error:
        detail = f"no working NVIDIA driver was found ({machine.driver_error})"
        return Check(
            name="gpu", ok=False, detail=detail, fix="Install the driver if there is a GPU, or use --device cpu."
        )
    if index >= len(machine.gpus):
        detail = f"the NVIDIA driver shows {len(machine.gpus)} GPUs to this process, so there is no cuda:{index}"
        return Check(name="gpu", ok=False, detail=detail, fix="GPUs count from 0. Check CUDA_VISIBLE_DEVICES too.")
    gpu = machine.gpus[index]
    detail = f"{gpu.name}, {gpu.memory_bytes / 2**30:.0f} GiB, sm_{gpu.capability[0]}{gpu.capability[1]}"
    detail += f", driver {machine.driver}"
    if gpu.capability > NEWEST_COMPILED_CAPABILITY:
        detail += "; the driver compiles ORT's kernels for this card on first use, which can take minutes"
    return Check(name="gpu", ok=True, detail=detail)


def _ort_build(machine: Machine) -> Check:
    if machine.python != (3, 11):
        detail = f"ORT's GPU build needs Python 3.11, and this is {machine.python[0]}.{machine.python[1]}"
        return Check(name="ort_cuda", ok=False, detail=detail, fix="Install the workbench under Python 3.11.")
    if GPU_BUILD not in machine.versions or CPU_BUILD in machine.versions:
        fix = f"Run: pip uninstall -y {CPU_BUILD} && pip install --force-reinstall --no-deps {GPU_BUILD}==1.19.2"
        return Check(name="ort_cuda", ok=False, detail="ORT's GPU build is not the one installed", fix=fix)
    return Check(name="ort_cuda", ok=True, detail=f"{GPU_BUILD} is built for CUDA 11.8")


def _torch_build(machine: Machine) -> Check:
    torch = f"torch {machine.versions.get('torch', '')}".strip()
    if not machine.torch_cuda:
        fix = "Install a CUDA build of torch; pytorch.org gives the command."
        return Check(name="torch_cuda", ok=False, detail=f"{torch} is built without CUDA", fix=fix)
    detail = f"{torch} is built for CUDA {machine.torch_cuda}"
    if 0 < machine.driver_cuda < int(machine.torch_cuda.split(".")[0]):
        detail += f", but driver {machine.driver} runs only up to CUDA {machine.driver_cuda}"
        fix = f"Update the driver, or install a build of torch for CUDA {machine.driver_cuda}."
        return Check(name="torch_cuda", ok=False, detail=detail, fix=fix)
    return Check(name="torch_cuda", ok=True, detail=detail)


def _libraries(machine: Machine) -> Check:
    if missing := [name for name, path in machine.libraries.items() if path is None]:
        detail = f"ORT's CUDA provider needs {', '.join(missing)}, which cannot be found"
        return Check(name="cuda_libraries", ok=False, detail=detail, fix=INSTALL_FIX)
    return Check(name="cuda_libraries", ok=True, detail=", ".join(map(str, machine.libraries.values())))
