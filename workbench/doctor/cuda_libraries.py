"""Finds the CUDA 11 libraries that ORT's provider links against. Current torch brings only newer ones."""

import os
import sys
from pathlib import Path

LIBRARIES = (
    # In the order in which they must load: each needs only earlier ones.
    "libcudart.so.11.0",
    "libcublasLt.so.11",
    "libcublas.so.11",
    "libcufft.so.10",
    "libcurand.so.10",
    "libcudnn.so.8",
)
INSTALL_FIX = "Install the extra `cuda`: pip install 'ort-workbench[cuda]', or in a checkout pip install -e '.[cuda]'."
_WHEEL_FOLDERS = ("cuda_runtime", "cublas", "cufft", "curand", "cudnn", "cu13")  # torch brings a cuRAND that will do
_SYSTEM_FOLDERS = ("/usr/local/cuda-11.8/lib64", "/usr/local/cuda/lib64", "/usr/lib/x86_64-linux-gnu", "/usr/lib64")


def find_libraries() -> dict[str, Path | None]:
    """Return where each library is: in NVIDIA's wheels, else a conda environment, LD_LIBRARY_PATH or the system."""
    folders = [Path(entry, "nvidia", name, "lib") for entry in sys.path if entry for name in _WHEEL_FOLDERS]
    folders.append(Path(sys.prefix, "lib"))
    folders += [Path(entry) for entry in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep) if entry]
    folders += map(Path, _SYSTEM_FOLDERS)
    return {name: next((f / name for f in folders if os.path.isfile(f / name)), None) for name in LIBRARIES}
