"""A function or the user's objects, on their way from the front end to the workers."""

from dataclasses import dataclass, field

from workbench.experiment.workload import WorkloadSpec


@dataclass(frozen=True)
class FirstLoss:
    """What the user's own process computed, and how."""

    loss: float
    spec: WorkloadSpec
    threads: int
    timeout_s: float


@dataclass(frozen=True)
class Packed:
    """Stands for a temporary file, which lasts as long as the front end holds this."""

    path: str
    pickle_at: int
    """The contents of tensors and arrays come first in the file, and the pickle from here on."""
    words: frozenset[str]
    """The strings in it that can be the names of environment variables."""
    first_loss: FirstLoss | None = None
    note: str = ""
    """Why there is no first loss."""
    settings: dict[str, object] = field(default_factory=dict)
    """Those of `workbench.compare` that the objects turned out to have."""
    variable: str | None = None
    """The user's name for the module or the Trainer."""
    files: tuple[str, ...] = ()
    """Of a script, whose code is in the pickle."""
    import_path: tuple[str, ...] = ()
