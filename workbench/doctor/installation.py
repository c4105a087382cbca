"""Checks of the platform and the installed packages."""

import re

from workbench.doctor.diagnosis import Check
from workbench.doctor.inventory import CPU_BUILD, GPU_BUILD, INFERENCE_BUILDS, PACKAGES, Machine

ORT_VERSION = "1.19.2"
OLDEST_TORCH, NEWEST_TORCH = (2, 9), (2, 16)


def installation_checks(machine: Machine) -> list[Check]:
    """Return the checks that hold for any device."""
    return [_platform(machine), _python(machine), _torch(machine), onnxruntime_check(machine), _packages(machine)]


def _check(name: str, ok: bool, detail: str, fix: str) -> Check:
    return Check(name=name, ok=ok, detail=detail, fix="" if ok else fix)


def _platform(machine: Machine) -> Check:
    fix = "The workbench runs on Linux x86-64. On Windows use WSL 2; elsewhere, a container or a remote machine."
    ok = (machine.system, machine.architecture) == ("Linux", "x86_64")
    return _check("platform", ok, f"{machine.system} {machine.architecture}", fix)


def _python(machine: Machine) -> Check:
    detail = "Python {}.{}".format(*machine.python)
    if machine.python == (3, 12):
        detail += " (on a GPU, the ort backend needs 3.11)"
    fix = (
        "Install the workbench under Python 3.11, or 3.12 if ORT is to use the CPU alone. ORTModule has no newer build."
    )
    return _check("python", machine.python in ((3, 11), (3, 12)), detail, fix)


def _torch(machine: Machine) -> Check:
    version = machine.versions.get("torch", "")
    release = tuple(int(part) for part in re.findall(r"\d+", version)[:2])
    build = (
        f"ROCm {machine.torch_rocm}"
        if machine.torch_rocm
        else f"CUDA {machine.torch_cuda}"
        if machine.torch_cuda
        else "CPU"
    )
    detail = f"torch {version}, {build} build" if version else "torch is not installed"
    return _check("torch", OLDEST_TORCH <= release <= NEWEST_TORCH, detail, "Run: pip install 'torch>=2.9,<2.17'")


def onnxruntime_check(machine: Machine) -> Check:
    wanted = GPU_BUILD if machine.python == (3, 11) else CPU_BUILD
    training = [name for name in (GPU_BUILD, CPU_BUILD) if name in machine.versions]
    others = [name for name in INFERENCE_BUILDS if name in machine.versions]
    installed = " and ".join(f"{name} {machine.versions[name]}" for name in others + training)
    fix = f"Run: pip install {wanted}=={ORT_VERSION}"
    if installed:
        fix = f"Run: pip uninstall -y {' '.join(others + training)} && pip install {wanted}=={ORT_VERSION}"
    if len(others + training) > 1:
        detail = f"{installed} are installed together, and overwrite each other's files"
        return _check("onnxruntime", False, detail, fix)
    if not training:
        return _check("onnxruntime", False, f"{installed} has no ORTModule" if others else f"{wanted} is missing", fix)
    return _check("onnxruntime", machine.versions[training[0]].split("+")[0] == ORT_VERSION, installed, fix)


def _packages(machine: Machine) -> Check:
    names = [name for name in PACKAGES if name != "torch"]
    missing = [name for name in names if name not in machine.versions and name != "ort-workbench"]
    detail = ", ".join(f"{name} {machine.versions.get(name, 'not installed')}" for name in names)
    return _check("packages", not missing, detail, f"Run: pip install {' '.join(missing)}")
