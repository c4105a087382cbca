"""What the runner and its workers say to each other.

The runner sends `(method, arguments)` pairs. They name a method of a fork server or, once that has been given a `Job`,
of the job's role. Each is answered with the method's result or a `Fault`.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from workbench.experiment.base import Frozen
from workbench.experiment.packed import Packed
from workbench.experiment.spec import Experiment, Variant
from workbench.experiment.workload import WorkloadInfo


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
    float64: bool = False
    trace: Literal["timed", "same_draws", "tapped"] = "timed"
    """Other than `timed`: with dropout off and shared noise, and with that returning each module's output."""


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
class Digests:
    built: str
    """Of the weights, the modules' plain attributes and the first batches."""
    later: str | None
    """The same with more batches, unless they are slow to read."""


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
