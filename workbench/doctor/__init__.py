"""Checks that this machine can train with ORTModule, and says how to mend what cannot."""

from workbench.doctor.devices import check_precision, choose_device, device_name, gpu_checks, gpu_index
from workbench.doctor.diagnosis import Check, Diagnosis
from workbench.doctor.installation import installation_checks
from workbench.doctor.inventory import Machine, read_machine
from workbench.doctor.ort_support import (
    ROCM_IS_UNTESTED,
    WITHOUT_ORT,
    clash_check,
    ort_obstacle,
    ort_refusal,
    provider_checks,
)
from workbench.doctor.report import write_report
from workbench.doctor.training import comparison_check, training_checks

__all__ = [
    "ROCM_IS_UNTESTED",
    "WITHOUT_ORT",
    "Check",
    "Diagnosis",
    "check_precision",
    "choose_device",
    "ort_obstacle",
    "ort_refusal",
    "run_checks",
    "write_report",
]

_CPU_TIMEOUT_S = 180
_CUDA_TIMEOUT_S = 1800  # a card newer than ORT's machine code first compiles its kernels


def run_checks(device: str = "auto") -> Diagnosis:
    """Check the installation and train on `device`. What cannot use the GPU fails a check only if it was asked for."""
    device, machine = device_name(device), read_machine()
    checks, is_asked = installation_checks(machine), device != "auto"
    if not device.startswith("cuda"):
        found, reason = choose_device("auto", machine)
        checks.append(Check(name="devices", ok=True, detail=reason))
        device = device if is_asked else found
    checks += training_checks(device, _CPU_TIMEOUT_S) if device == "cpu" else _on_gpu(machine, device, is_asked)
    return Diagnosis(device=device, checks=tuple(checks))


def _on_gpu(machine: Machine, device: str, is_asked: bool) -> list[Check]:
    for_torch, for_ort = gpu_checks(machine, device), provider_checks(machine, device)
    checks = [*for_torch, *(check.model_copy(update={"ok": check.ok or not is_asked}) for check in for_ort)]
    checks.append(clash_check(machine))
    usable = all(check.ok for check in for_torch)
    has_ort = usable and not ort_obstacle(device, machine)
    # Training on the CPU tells a fault of the GPU's set-up from one of the whole installation.
    checks += training_checks(device, _CUDA_TIMEOUT_S) if has_ort else training_checks("cpu", _CPU_TIMEOUT_S)
    # Only now that the self-test has left the GPU, which may admit one process at a time.
    variants = ["eager", "eager:recipe=fast", *["ort"] * has_ort]
    for ranks in (1, 2) if usable else ():
        if gpu_index(device) + ranks <= len(machine.gpus):
            checks.append(comparison_check(device, variants, ranks, _CUDA_TIMEOUT_S))
    return checks
