"""What the runner and its workers say to each other.

The runner sends `(method, arguments)` pairs. They name a method of a fork server or, once that has been given a `Job`,
of the job's role. Each is answered with the method's result or a `Fault`. They go over a socket, since standard output
belongs to the user's model.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from workbench.experiment.base import Frozen
from workbench.experiment.check import CheckedStep
from workbench.experiment.packed import Packed
from workbench.experiment.spec import Experiment, Variant
from workbench.experiment.workload import WorkloadInfo


@dataclass(frozen=True)
class Recording:
    """Which of its steps a variant's worker records for the check."""

    folder: Path
    steps: frozenset[int]
    is_own_worker: bool = False
    """Whether the worker serves the check alone. It then does without TF32, and has a fixed loss scale."""
    dropout_off: bool = False
    """With that, each recorded step also has a seed of its own."""


@dataclass(frozen=True)
class Recorded:
    """One such step."""

    folder: Path
    step: int
    """The step at which a training run meets its batches."""
    trained: int
    """How many steps the optimizer had taken."""
    is_probe: bool = False
    """Whether the batches were taken out of turn, and the step undone."""

    @property
    def start(self) -> Path:
        return self.folder / f"start-{self.trained}"

    @property
    def result(self) -> Path:
        return self.folder / f"{'probe' if self.is_probe else 'step'}-{self.step}"


@dataclass(frozen=True)
class Compared:
    """Eager's report on a recorded step."""

    step: CheckedStep
    other_batches: bool
    other_draws: bool
    """Whether the two sides left torch's generator in different states."""
    had_dropout: bool
    has_drifted: bool
    """Whether eager's Python state may differ from the variant's, after steps that it only passed through."""
    overflowed: bool
    """Whether the loss scale of fp16 made a gradient infinite, so that the optimizer skips the step."""


@dataclass(frozen=True)
class Job:
    """Which variant a worker runs, and in what role."""

    experiment: Experiment
    variant: Variant
    role: Literal["train", "check"] = "train"
    factory: Packed | None = None
    """The function or the objects that were passed from Python."""
    environment: dict[str, str] = field(default_factory=dict)
    artifact_dir: Path | None = None
    """The store of prepared graphs."""
    cold: bool = False
    """Whether its set-up time and peak memory are measured."""
    graph_dir: Path | None = None
    profile_dir: Path | None = None
    """Given if a profile may be asked for. That can slow the worker, so it must not be timed."""
    counts_memory: bool = False
    """Whether its live tensors are counted, which a pool of the backend's own would hide."""
    recording: Recording | None = None

    @property
    def is_for_check(self) -> bool:
        return self.role == "check" or bool(self.recording and self.recording.is_own_worker)

    @property
    def patches_torch(self) -> bool:
        """Whether dropout is turned off, which no captured graph shows."""
        return self.role == "check" or bool(self.recording and self.recording.dropout_off)


@dataclass(frozen=True)
class Fault:
    """An exception in a worker. Its traceback is in the worker's log."""

    kind: Literal["refused", "out_of_memory", "error", "died"]
    """`refused`: the workload itself is bad input. `died`: a rank ended, and `message` is its exit status."""
    message: str
    where: str = ""
    """The innermost line of the user's own code, as `file:line`."""


@dataclass(frozen=True)
class Built:
    """A fork server's report on building the workload."""

    can_fork: bool
    code: frozenset[str]
    """The user's modules that were imported."""
    data: frozenset[str]
    """The user's files that were read."""
    libraries: tuple[str, ...]
    """The installed modules that were imported."""
    variables_set: frozenset[str]


@dataclass(frozen=True)
class Scouted:
    """What plain PyTorch showed of a workload."""

    computed: str
    """A digest of the first batches, losses and gradients."""
    batches: str | None
    """A digest of many more batches, unless they are slow to read."""
    had_dropout: bool
    had_noise: bool
    step_s: float
    trained_bytes: int
    saved: tuple[int, ...]
    """The steps whose batches were put aside."""
    extremes: tuple[int, ...]
    """Among those, the steps at which the smallest and the largest batch first come."""
    code: frozenset[str]
    """The user's modules that have been imported by now."""

    @property
    def is_random(self) -> bool:
        return self.had_dropout or self.had_noise


class Started(Frozen):
    """A worker's report on its set-up."""

    first_step_s: float
    threads: int
    workload: WorkloadInfo
    loss: float
    code: frozenset[str]
    """The user's modules that have been imported by now."""
    libraries: tuple[str, ...] = ()
    """The installed modules that the first step imported."""
    saved_setup_s: float = 0.0
    """How much longer the first step would have taken without the graphs that it found prepared."""
