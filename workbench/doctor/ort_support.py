"""Whether the `ort` backend can run on a device that torch can use, and what to know of it there."""

from workbench.doctor.cuda_libraries import INSTALL_FIX
from workbench.doctor.devices import gpu_index
from workbench.doctor.diagnosis import Check
from workbench.doctor.installation import onnxruntime_check
from workbench.doctor.inventory import CLASHING_WHEELS, CPU_BUILD, GPU_BUILD, Machine, read_machine
from workbench.experiment.record import NO_TENSOR_CORES_FROM

NEWEST_COMPILED_CAPABILITY = (8, 9)
"""ORT's provider holds machine code up to sm_86, which sm_89 also runs. Newer cards compile its PTX on first use."""
WITHOUT_ORT = ("eager", "eager:recipe=fast", "compile:recipe=fast")
"""The variants to offer where ORT cannot run."""
ROCM_IS_UNTESTED = "ORT's ROCm provider is used as you installed it, and is untested with the workbench."


def ort_obstacle(device: str, machine: Machine | None = None) -> str:
    """Return why ORT cannot run on this device and how to change that, or nothing if it can."""
    machine = machine or read_machine()
    if not machine.has_ortmodule:
        fix = onnxruntime_check(machine).fix or "`ort-workbench doctor` tells more."
        return f"onnxruntime with ORTModule cannot be imported. {fix.removesuffix('.')}."
    faults = [check for check in provider_checks(machine, device) if not check.ok] if device.startswith("cuda") else []
    return f"{faults[0].detail}. {faults[0].fix.removesuffix('.')}." if faults else ""


def ort_refusal(name: str, device: str, machine: Machine | None = None) -> str:
    """Return why the variant `name` of `ort` cannot run on this device, with the choices, or nothing if it can."""
    machine = machine or read_machine()
    if not (obstacle := ort_obstacle(device, machine)):
        return ""
    on_cpu = " Or use --device cpu, where ORT runs." * machine.has_ortmodule
    return f"{name} cannot run on {device}: {obstacle} Or compare without ORT: {', '.join(WITHOUT_ORT)}.{on_cpu}"


def provider_checks(machine: Machine, device: str) -> list[Check]:
    """Return what ORT needs on a GPU, the most basic first."""
    if machine.torch_rocm:
        if machine.has_rocm_provider:
            return [Check(name="ort_rocm", ok=True, detail=ROCM_IS_UNTESTED)]
        fix = "Install a build of onnxruntime-training 1.19.2 for ROCm, which is untested with the workbench."
        return [Check(name="ort_rocm", ok=False, detail="this build of ORT has no ROCMExecutionProvider", fix=fix)]
    build = _cuda_build(machine, gpu_index(device))
    return [build, _libraries(machine)] if build.ok else [build]


def clash_check(machine: Machine) -> Check:
    """Return whether wheels for CUDA 11 are installed that take the place of torch's own."""
    found = " ".join(name for name in CLASHING_WHEELS if name in machine.versions)
    if not found or not machine.torch_cuda:
        return Check(name="cuda_clash", ok=True, detail="no wheel for CUDA 11 takes the place of one of torch's")
    fix = f"Run: pip uninstall -y {found}, then install the extra `cuda` again."
    if machine.torch_cuda.startswith("12.") and "curand" in found:  # both own one file, which the first step removes
        fix += " Then reinstall torch's nvidia-curand-cu12, at the version that `pip list` shows."
    return Check(name="cuda_clash", ok=False, detail=f"torch can load {found} in place of its own", fix=fix)


def _cuda_build(machine: Machine, index: int) -> Check:
    if machine.python != (3, 11):
        detail = f"ORT's GPU build needs Python 3.11, and this is {machine.python[0]}.{machine.python[1]}"
        return Check(name="ort_cuda", ok=False, detail=detail, fix="Install the workbench under Python 3.11.")
    if GPU_BUILD not in machine.versions or CPU_BUILD in machine.versions:
        fix = f"Run: pip uninstall -y {CPU_BUILD} && pip install --force-reinstall --no-deps {GPU_BUILD}==1.19.2"
        return Check(name="ort_cuda", ok=False, detail="ORT's GPU build is not the one installed", fix=fix)
    detail = f"{GPU_BUILD} is built for CUDA 11.8"
    capability = machine.gpus[index].capability if index < len(machine.gpus) else (0, 0)
    if capability > NEWEST_COMPILED_CAPABILITY:
        detail += "; the driver compiles its kernels for this card on first use, which can take minutes"
    if capability >= NO_TENSOR_CORES_FROM:
        detail += "; its cuBLAS 11 has no tensor-core code for this card, so expect slow matrix products under ort"
    return Check(name="ort_cuda", ok=True, detail=detail)


def _libraries(machine: Machine) -> Check:
    if missing := [name for name, path in machine.libraries.items() if path is None]:
        detail = f"ORT's CUDA provider needs {', '.join(missing)}, which cannot be found"
        return Check(name="cuda_libraries", ok=False, detail=detail, fix=INSTALL_FIX)
    return Check(name="cuda_libraries", ok=True, detail=", ".join(map(str, machine.libraries.values())))
