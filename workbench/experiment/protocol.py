"""What the runner and its workers say to each other.

The runner sends a `Job`, then `(method, arguments)` pairs that name a method of the job's role. Each is answered with
the method's result or a `Fault`.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from workbench.experiment.base import Frozen
from workbench.experiment.spec import Experiment, Variant
from workbench.experiment.workload import WorkloadInfo


@dataclass(frozen=True)
class Job:
    """Which variant a worker runs, and in what role."""

    experiment: Experiment
    variant: Variant
    role: Literal["train", "check"] = "train"
    factory: bytes | None = None
    """The pickled factory of a `callable:` model."""
    import_path: tuple[str, ...] = ()
    """Where the factory's imports are found."""
    environment: dict[str, str] = field(default_factory=dict)
    graph_dir: Path | None = None
    profile_prefix: Path | None = None
    float64: bool = False


@dataclass(frozen=True)
class Fault:
    """An exception in a worker. Its traceback is in the worker's log."""

    kind: Literal["refused", "out_of_memory", "error", "died"]
    """`refused`: the workload itself is bad input. `died`: a rank ended, and `message` is its exit status."""
    message: str
    where: str = ""
    """The innermost line of the user's own code, as `file:line`."""


class Started(Frozen):
    """A worker's report on its set-up."""

    first_step_s: float
    threads: int
    workload: WorkloadInfo
    loss: float
