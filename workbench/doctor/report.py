"""The one file that a user attaches to a bug report."""

import os
import platform
from dataclasses import asdict
from importlib import metadata
from pathlib import Path

from workbench.doctor.diagnosis import Diagnosis
from workbench.doctor.inventory import read_machine
from workbench.errors import InputError

_PACKAGES = ("nvidia", "cuda", "torch", "triton", "onnx", "ort-", "transformers", "accelerate", "deepspeed", "numpy")
# Named one by one, since the environment may hold secrets.
_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "CUDA_MODULE_LOADING",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "NVIDIA_TF32_OVERRIDE",
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_CUDA_ALLOC_CONF",
)


def write_report(diagnosis: Diagnosis, path: Path) -> None:
    """Write every check with the full output of those that failed, the machine, and the packages that matter."""
    packages = {f"{item.name}=={item.version}".lower() for item in metadata.distributions()}
    sections = {
        f"Checks for {diagnosis.device}": [
            f"{'ok' if check.ok else 'FAILED':6} {check.name}: {check.detail}" for check in diagnosis.checks
        ],
        "Machine": [platform.platform(), *(f"{name}: {value}" for name, value in asdict(read_machine()).items())],
        "Packages": sorted(name for name in packages if name.startswith(_PACKAGES)),
        "Environment": [f"{name}={os.environ[name]}" for name in _VARIABLES if name in os.environ],
        **{f"Output of {check.name}": [check.log] for check in diagnosis.checks if check.log},
    }
    text = "\n\n".join("\n".join([f"== {title}", *lines]) for title, lines in sections.items())
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n", encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"Cannot write the report to {path}: {error.strerror}. Name another with --report.") from error
