"""Tells whether two comparisons ran the same workload with the same software."""

import contextlib
import hashlib
import os
import re
import site
import sys
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

import workbench
from workbench.experiment.packed import Packed
from workbench.experiment.record import Environment
from workbench.experiment.spec import Experiment

LARGEST_HASHED_BYTES = 256 << 20
"""A larger file goes by its size and the time of its last change."""
UNKNOWN = "changed while it was read"

_LIBRARY_VARIABLE = re.compile(
    r"(OMP|GOMP|KMP|MKL|OPENBLAS|ONEDNN|DNNL|ATEN|TORCH|PYTORCH|TRITON|CUDA|CUBLAS|CUDNN|NCCL|NVIDIA"
    r"|ORT(?!_WORKBENCH|MODULE_)|HF_|HUGGINGFACE|TRANSFORMERS|LD_|MALLOC|GLIBC|PYTHON|XDG_CACHE|HOME$)"
)
# Libraries set these in the process that imports them, and none changes what is computed. If they counted, an import
# in a notebook would put its comparisons out of date, and the command line could not go on with them.
_SET_BY_LIBRARIES = {
    "HF_HUB_DISABLE_TELEMETRY",  # Gradio
    "KMP_DUPLICATE_LIB_OK",  # scikit-learn
    "KMP_INIT_AT_FORK",
    "PYTORCH_NVML_BASED_CUDA_CHECK",  # Lightning
    "TORCHINDUCTOR_CACHE_DIR",  # TorchDynamo, which every optimizer imports
    "TRITON_CACHE_DIR",  # torch.compile on a GPU
    "TRITON_LIBDEVICE_PATH",
    "TRITON_PTXAS_PATH",
}
_NOT_THE_WORKLOAD = {
    "variants",
    "budget_s",
    "steps",
    "timeout_s",
    "time_limit_s",
    "min_speedup",
    "max_memory_bytes",
    "typed_paths",
}


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def of(experiment: Experiment, machine: Environment, sources: Mapping[str, str], computed: str) -> str:
    """`computed` stands for eager's first losses and gradients, which show what the model has read from anywhere."""
    settings = experiment.model_dump(mode="json", exclude=_NOT_THE_WORKLOAD)
    versions = machine.model_dump(mode="json"), software(), library_variables(os.environ)
    return digest(settings, versions, sorted(sources.items()), computed)


def software() -> str:
    """Every package's version and when it was installed, and the source of the workbench's engine."""
    folders = map(Path, (*site.getsitepackages(), site.getusersitepackages()))
    installed = sorted(
        (entry.name, entry.stat().st_mtime_ns) for folder in folders for entry in folder.glob("*.dist-info")
    )
    package = Path(workbench.__file__).parent
    own = (file for part in ("engine", "experiment", "inputs", "ort_device") for file in (package / part).rglob("*.py"))
    return digest(sys.version, installed, [hashlib.sha256(file.read_bytes()).hexdigest() for file in sorted(own)])


def library_variables(environment: Mapping[str, str]) -> list[tuple[str, str]]:
    """Those that the libraries read, often only once, as they are imported."""
    return [(n, environment[n]) for n in sorted(environment.keys() - _SET_BY_LIBRARIES) if _LIBRARY_VARIABLE.match(n)]


def named_variables(files: Iterable[str], factory: Packed | None) -> set[str]:
    """The words of the user's code that can be the names of environment variables."""
    quoted = (word for text in _code(files) for word in re.findall(r"""["'](\w+)["']""", text))
    return {*quoted, *(factory.words if factory else ())}


def import_lines(files: Iterable[str]) -> str:
    return digest([re.findall(r"^\s*(?:import|from)\s.*", text, re.MULTILINE) for text in _code(files)])


def hash_files(paths: Iterable[str], read_since_ns: int | None = None) -> dict[str, str]:
    """Code that was saved after `read_since_ns` may not be the code that was read, and matches no later hash."""
    hashes = {}
    for path in sorted(paths):
        with contextlib.suppress(OSError):
            hashes[path] = _hash_folder(path) if os.path.isdir(path) else _hash_file(path)
            if read_since_ns and path.endswith(".py") and read_since_ns <= os.stat(path).st_mtime_ns <= time.time_ns():
                hashes[path] = UNKNOWN
    return hashes


def changed_files(sources: Mapping[str, str]) -> list[str]:
    now = hash_files(sources)
    return [path for path, known in sources.items() if now.get(path) != known]


def _hash_file(path: str) -> str:
    with open(path, "rb") as file:
        status = os.fstat(file.fileno())
        if status.st_size > LARGEST_HASHED_BYTES:
            return digest(status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash_folder(path: str) -> str:
    statuses = ((str(file), file.stat()) for file in Path(path).rglob("*") if file.is_file())
    return digest(sorted((name, status.st_size, status.st_mtime_ns) for name, status in statuses))


def _code(files: Iterable[str]) -> list[str]:
    texts = []
    for file in sorted(file for file in files if file.endswith(".py")):
        with contextlib.suppress(OSError):
            texts.append(Path(file).read_text(encoding="utf-8", errors="replace"))
    return texts
