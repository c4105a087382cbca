"""Whether torch can use a GPU, and if not, why. ONNX Runtime has no say in it."""

import re

from workbench.doctor.diagnosis import Check
from workbench.doctor.inventory import Machine, read_machine
from workbench.errors import InputError, did_you_mean


def choose_device(requested: str, machine: Machine | None = None) -> tuple[str, str]:
    """Return the device for "auto", "cpu" or "cuda[:N]", and the reason in words. Refuses one that is unusable."""
    name = device_name(requested)
    if name == "cpu":
        return "cpu", "The CPU was asked for."
    machine = machine or read_machine()
    fault = next((check for check in gpu_checks(machine, name) if not check.ok), None)
    if fault is None:
        reason = f"{'ROCm' if machine.torch_rocm else 'CUDA'} is usable: {machine.gpus[gpu_index(name)].name}."
        return "cuda" if name == "auto" else name, reason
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
        machine = machine or read_machine()
        gpu = machine.gpus[gpu_index(device)]
        if precision == "tf32" if machine.torch_rocm else gpu.capability < (8, 0):
            raise InputError(f"The precision {precision} needs an Ampere or newer GPU, not {gpu.name}. Use {instead}.")


def device_name(requested: str) -> str:
    """Return a device's name in its plain spelling, or refuse it."""
    name = str(requested).strip().lower()
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]{1,3})?", name):
        hint = " Did you mean 'cuda'?" if name.startswith("gpu") else did_you_mean(name[:40], ("auto", "cpu", "cuda"))
        raise InputError(f"There is no device '{name[:40]}'.{hint} Use auto, cpu, cuda or cuda:N.")
    return f"cuda:{gpu_index(name)}" if ":" in name else name


def gpu_checks(machine: Machine, device: str) -> list[Check]:
    """Return what torch needs to use a GPU, the most basic first."""
    index = gpu_index(device)
    if machine.torch_rocm:
        return [_amd_gpu(machine, index)]
    return [_nvidia_gpu(machine, index), _torch_build(machine, index)]


def gpu_index(device: str) -> int:
    return int(device.partition(":")[2] or 0)


def _amd_gpu(machine: Machine, index: int) -> Check:
    if index >= len(machine.gpus):
        detail = f"torch for ROCm {machine.torch_rocm} can use {len(machine.gpus)} GPUs, so there is no cuda:{index}"
        fix = "GPUs count from 0. Check HIP_VISIBLE_DEVICES, and that you may open /dev/kfd."
        return Check(name="gpu", ok=False, detail=detail, fix=fix)
    gpu = machine.gpus[index]
    return Check(
        name="gpu", ok=True, detail=f"{gpu.name}, {gpu.memory_bytes / 2**30:.0f} GiB, ROCm {machine.torch_rocm}"
    )


def _nvidia_gpu(machine: Machine, index: int) -> Check:
    if machine.driver_error:
        detail = f"no working NVIDIA driver was found ({machine.driver_error})"
        return Check(
            name="gpu", ok=False, detail=detail, fix="Install the driver if there is a GPU, or use --device cpu."
        )
    if index >= len(machine.gpus):
        detail = f"the NVIDIA driver shows {len(machine.gpus)} GPUs to this process, so there is no cuda:{index}"
        return Check(name="gpu", ok=False, detail=detail, fix="GPUs count from 0. Check CUDA_VISIBLE_DEVICES too.")
    gpu = machine.gpus[index]
    if gpu.compute_mode == "prohibited":
        detail = f"the compute mode of {gpu.name} admits no process"
        return Check(name="gpu", ok=False, detail=detail, fix="Choose another GPU, or ask for `nvidia-smi -c DEFAULT`.")
    detail = f"{gpu.name}, {gpu.memory_bytes / 2**30:.0f} GiB, sm_{gpu.capability[0]}{gpu.capability[1]}"
    detail += f", driver {machine.driver}"
    if gpu.compute_mode == "exclusive":
        detail += "; it is in exclusive-process mode, so the variants will run in turn, which widens the intervals"
    return Check(name="gpu", ok=True, detail=detail)


def _torch_build(machine: Machine, index: int) -> Check:
    torch = f"torch {machine.versions.get('torch', '')}".strip()
    if not machine.torch_cuda:
        fix = "Install a CUDA build of torch; pytorch.org gives the command."
        return Check(name="torch_cuda", ok=False, detail=f"{torch} is built without CUDA", fix=fix)
    detail, major = f"{torch} is built for CUDA {machine.torch_cuda}", int(machine.torch_cuda.split(".")[0])
    if 0 < machine.driver_cuda < major:
        detail += f", but driver {machine.driver} runs only up to CUDA {machine.driver_cuda}"
        fix = f"Update the driver, or install a build of torch for CUDA {machine.driver_cuda}."
        return Check(name="torch_cuda", ok=False, detail=detail, fix=fix)
    if major >= 13 and index < len(machine.gpus) and machine.gpus[index].capability < (7, 5):
        detail += f", which has dropped cards as old as {machine.gpus[index].name}"
        return Check(name="torch_cuda", ok=False, detail=detail, fix="Install a build of torch for CUDA 12.")
    return Check(name="torch_cuda", ok=True, detail=detail)
