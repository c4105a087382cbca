"""The stored form of a comparison.

Keys may be added within a format. Older formats are migrated as they are read, and a newer one is refused. Infinity and
NaN are written as the strings "Infinity" and "NaN".
"""

from datetime import datetime
from typing import Literal

from pydantic import Field

from workbench.experiment.base import Frozen
from workbench.experiment.check import Check
from workbench.experiment.graph import GraphSummary, RecomputePlan
from workbench.experiment.observations import DeviceUsage, OperatorTime, OrtReport, Stage
from workbench.experiment.samples import Arithmetic, Curve, Evaluation, MemoryPoint, Peaks, Series
from workbench.experiment.search import Search
from workbench.experiment.spec import Experiment
from workbench.experiment.workload import WorkloadInfo

FORMAT = 3
NO_TENSOR_CORES_FROM = (10, 0)
"""From this compute capability on, the cuBLAS 11 that ORT loads holds no tensor-core code."""

Status = Literal["ok", "fell_back", "failed", "timed_out", "out_of_memory", "cancelled"]
State = Literal["running", "complete", "cancelled", "interrupted"]


class Environment(Frozen):
    """The machine and the software that a comparison ran on."""

    platform: str
    cpu: str
    cores: int
    memory_bytes: int
    gpu: str | None = None
    gpu_capability: tuple[int, int] | None = None
    """NVIDIA's compute capability."""
    gpu_is_exclusive: bool = False
    """Whether the GPU admits only one process at a time."""
    versions: dict[str, str]


class Execution(Frozen):
    """What an `ort` variant really ran: enough to tell whether two sets of switches differ."""

    graph: GraphSummary
    session: dict[str, str]


class VariantRecord(Frozen):
    """Everything measured for one variant. A pass that did not run leaves its fields empty."""

    status: Status = "cancelled"
    message: str = "The comparison ended before this variant finished."
    first_step_s: float | None = None
    """From the built model to the end of its first training step, export or compilation included."""
    threads: int | None = None
    series: tuple[Series, ...] = ()
    curve: Curve = Curve()
    peaks: tuple[Peaks, ...] = ()
    """One for each rank."""
    timeline: tuple[MemoryPoint, ...] = ()
    check: Check | None = None
    evaluation: Evaluation | None = None
    """At the end of a run with a fixed number of steps."""
    ort: OrtReport | None = None
    graphs: dict[Stage, GraphSummary] = {}
    recompute_plans: tuple[RecomputePlan, ...] = ()
    without: dict[str, Execution] = {}
    """For each switch that was set: what ran with that one switch left at its default."""
    operators: tuple[OperatorTime, ...] = ()
    device_usage: DeviceUsage | None = None
    weights_file: str | None = None
    reused: tuple[str, ...] = ()
    """What was taken from an earlier comparison of the same workload: `setup`, `graphs`, `memory`, `parity`, …"""


class Record(Frozen):
    """One comparison: the experiment, where it ran, and the raw samples."""

    format: int = FORMAT
    id: str
    created: datetime
    state: State = "running"
    experiment: Experiment
    environment: Environment
    workload: WorkloadInfo | None = None
    variants: tuple[VariantRecord, ...]
    """In the order of `experiment.variants`."""
    arithmetic: Arithmetic | None = None
    interleaved: bool = True
    """False when the variants did not fit on the device together and ran one after another."""
    notes: tuple[str, ...] = ()
    """Circumstances that a reader of the figures should know."""
    search: Search | None = None
    """Present when `tune` chose the variants."""
    fingerprint: str = ""
    """Of the workload: eager's first losses and gradients, its sources and settings, and the software."""
    batches_digest: str | None = None
    """Of many more batches than the fingerprint covers, if they were quick to read."""
    sources: dict[str, str] = {}
    """The SHA-256 of each of the user's files that the workload read, by path."""
    timing_rule: Literal["by_series", "pooled", "one_series"] = "pooled"
    """The interval that the series were planned for."""
    has_all_evidence: bool = True
    """False while there are profiles, memory splits or switch effects that there was no time for."""
    refinements: int = 0
    """How often `refine` has added series."""
    unsaved: tuple[str, ...] = ()
    """A sentence on each thing that could not be written: some weights, or the comparison itself."""
    stored: bool = Field(default=True, exclude=True)
    """False when the store could not take this version of the record."""
