"""What the backends and the profilers observe about a running model."""

from typing import Literal

from workbench.experiment.base import Frozen

Stage = Literal["exported", "post_processed", "pre_grad", "training", "execution"]
STAGES: tuple[Stage, ...] = ("exported", "post_processed", "pre_grad", "training", "execution")


class Mend(Frozen):
    """A repair that the graph needed. Stock ORTModule would crash on this model or get its gradients wrong."""

    name: str
    text: str
    """One plain sentence: what stock ORTModule would do with this model."""
    nodes: tuple[str, ...] = ()


class TraceNote(Frozen):
    """Something that tracing froze or dropped, and so a possible cause of a mismatch."""

    kind: str
    """`branch` (a tensor became a Python bool), `value` (a number or list), `no_grad`, `hook`, or `other`."""
    text: str
    file: str = ""
    line: int = 0
    source: str = ""
    in_library: bool = False
    """Whether the line is in an installed package rather than the user's own code."""


class InPyTorch(Frozen):
    """A place where PyTorch ran part of the model for an `ort` variant."""

    reason: str
    """Why, as a clause in lower case: `it draws random numbers`."""
    operator: str = ""
    """Empty where TorchDynamo ended a graph at a line of Python."""
    module: str = ""
    file: str = ""
    line: int = 0
    source: str = ""
    share: float = 0.0
    """Its part of the arithmetic that `OrtReport.ort_share` counts. With none, it only divides ORT's work in two."""


class OrtReport(Frozen):
    """The state of an ORTModule after at least one training step."""

    fallback_reason: str | None = None
    """Why PyTorch ran the model, if ORT gave up or was left with under half of the arithmetic."""
    ort_share: float | None = None
    """ORT's part of the matrix and convolution arithmetic in the forward pass of the latest training steps."""
    in_pytorch: tuple[InPyTorch, ...] = ()
    """Where and why the rest stayed in PyTorch, the largest part first."""
    graph_count: int = 1
    """How many ORT graphs those steps ran. Only `capture=guarded` makes more than one."""
    skipped_share: float = 0.0
    """The part of the first batch's forward arithmetic that was for unused tokens, and was left out."""
    rewrite_faults: tuple[str, ...] = ()
    """Why a graph runs without `skip_unused_tokens`, `fused_attention` and `chunked_loss`, each as a clause."""
    rewrites: tuple[str, ...] = ()
    """The switches whose passes changed a graph."""
    mends: tuple[Mend, ...] = ()
    trace_notes: tuple[TraceNote, ...] = ()
    session: dict[str, str] = {}
    """Settings read back from the live session and execution manager. Free of paths, so two runs compare equal."""
    label_density: float | None = None
    """Share of the first batch's labels that count, where a loss submodule saw them."""
    has_loss_submodule: bool = False
    recompute_log: str = ""
    """The memory optimizer's own list of candidate plans, as it reports it."""


class OperatorTime(Frozen):
    """Time that one kind of operator took in one module, per step."""

    operator: str
    module: str
    """The module's dotted name in the user's model; empty when unknown or outside any module."""
    phase: Literal["forward", "backward"]
    ms: float
    calls: float


class DeviceUsage(Frozen):
    """Where the operators of some steps on the `ort` device ran."""

    ort_calls: int
    ort_s: float
    fallback_calls: int
    fallback_s: float
    fallbacks: dict[str, int] = {}
    """Calls that went to PyTorch's CPU kernels, by operator."""
