"""Checks that this machine can train with ORTModule, and says how to mend what cannot."""

from workbench.doctor.devices import check_precision, choose_device, clash_check, cuda_checks, device_name
from workbench.doctor.diagnosis import Check, Diagnosis
from workbench.doctor.installation import installation_checks
from workbench.doctor.inventory import read_machine
from workbench.doctor.report import write_report
from workbench.doctor.training import training_checks

__all__ = ["Check", "Diagnosis", "check_precision", "choose_device", "run_checks", "write_report"]

_CPU_TIMEOUT_S = 180
_CUDA_TIMEOUT_S = 1800  # a card newer than ORT's machine code first compiles its kernels


def run_checks(device: str = "auto") -> Diagnosis:
    """Check the installation and train on `device`. An unusable GPU fails a check only if it was asked for."""
    device, machine = device_name(device), read_machine()
    checks = installation_checks(machine)
    if not device.startswith("cuda"):
        found, reason = choose_device("auto", machine)
        checks.append(Check(name="devices", ok=True, detail=reason))
        device = found if device == "auto" else device
    if device == "cpu":
        return Diagnosis(device=device, checks=(*checks, *training_checks(device, _CPU_TIMEOUT_S)))
    needs = cuda_checks(machine, device)
    usable = all(check.ok for check in needs)
    # Training on the CPU tells a fault of the GPU's set-up from one of the whole installation.
    trained = training_checks(device, _CUDA_TIMEOUT_S) if usable else training_checks("cpu", _CPU_TIMEOUT_S)
    return Diagnosis(device=device, checks=(*checks, *needs, clash_check(machine), *trained))
