"""An experiment: a workload, a device, and the variants to compare on it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import Field

from workbench.experiment.base import Frozen, Value
from workbench.experiment.packed import Packed
from workbench.experiment.workload import WorkloadSpec

Backend = Literal["eager", "compile", "ort"]
Precision = Literal["fp32", "tf32", "fp16", "bf16"]
Optimizer = Literal["adamw", "adam", "sgd", "fused_adamw", "ort_fused_adam"]

MAX_VARIANTS = 16
MAX_STEPS = 1_000_000
MAX_SECONDS = 7 * 24 * 3600
DEFAULT_BUDGET_S = 20.0
DEFAULT_TUNE_BUDGET_S = 60.0
DEFAULT_TIMEOUT_S = 300.0


class Variant(Frozen):
    """A backend with its switch values."""

    name: str = Field(min_length=1, max_length=4000)
    backend: Backend
    switches: dict[str, Value] = {}
    letter: int | None = Field(default=None, ge=0, exclude_if=lambda letter: letter is None)
    """The letter and colour that its row has on a scoreboard, counted from 0 for A."""

    @property
    def checkpoints(self) -> bool:
        """Whether it turns on the model's gradient checkpointing."""
        return bool(self.switches.get("gradient_checkpointing"))

    @property
    def is_plain(self) -> bool:
        """Whether it is PyTorch with nothing changed."""
        return self.backend == "eager" and all(value in (False, "stock", "safe") for value in self.switches.values())


class Experiment(Frozen):
    """Everything needed to run a comparison again."""

    workload: WorkloadSpec
    variants: tuple[Variant, ...] = Field(min_length=1, max_length=MAX_VARIANTS)
    """The first is the baseline for speed and memory."""
    device: str = "auto"
    precision: Precision = "fp32"
    optimizer: Optimizer = "adamw"
    lr: float | None = Field(None, ge=0, allow_inf_nan=False)
    grad_accum: int = Field(1, ge=1, le=4096)
    nproc: int = Field(1, ge=1, le=64)
    balance_lengths: bool = False
    """Whether ORT's load-balancing sampler regroups the samples by length."""
    budget_s: float = Field(DEFAULT_BUDGET_S, gt=0, le=MAX_SECONDS)
    """Time for timed steps, all variants together. Unused when `steps` is given."""
    steps: int | None = Field(None, ge=1, le=MAX_STEPS)
    timeout_s: float = Field(DEFAULT_TIMEOUT_S, gt=0, le=MAX_SECONDS)
    """The longest wait for any one answer from a worker."""
    time_limit_s: float | None = Field(None, gt=0, le=MAX_SECONDS)
    """Bounds the whole comparison, which then gives the best verdict so far."""
    min_speedup: float | None = Field(None, gt=0, allow_inf_nan=False)
    max_memory_bytes: int | None = Field(None, ge=1)
    """With `min_speedup`, what a variant must keep for the comparison to be `ok`."""
    typed_paths: dict[str, str] = {}
    """How the workload's absolute paths were typed."""

    def as_typed(self) -> "Experiment":
        """For files and reports, which may be run from another checkout."""
        paths = {"model": self.workload.model, "data": self.workload.data}
        typed = {name: self.typed_paths[path] for name, path in paths.items() if path in self.typed_paths}
        return self.model_copy(update={"workload": self.workload.model_copy(update=typed), "typed_paths": {}})

    def saved(self) -> str:
        """The file that `ort-workbench run` takes. It leaves a script the settings that nobody has chosen."""
        is_script = self.workload.model.startswith("script:")
        return self.as_typed().model_dump_json(indent=2, exclude={"typed_paths"}, exclude_unset=is_script)

    def is_reference(self, variant: Variant) -> bool:
        """Whether a variant is the very computation that parity is checked against."""
        return variant.is_plain and self.device != "ort"


@dataclass(frozen=True)
class Prepared:
    """An experiment that passed every check, with what a run needs but a record does not keep."""

    experiment: Experiment
    factory: Packed | None = None
    weights_dir: Path | None = None
    notes: tuple[str, ...] = ()
    fresh: bool = False
    """Whether to reuse nothing from earlier comparisons."""
    letters: dict[str, int] = field(default_factory=dict)
    """Those that a scoreboard has given out, for a runner that chooses its own variants."""
