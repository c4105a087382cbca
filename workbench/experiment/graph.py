"""What is stored about a graph, beside the ONNX file itself."""

from pydantic import ValidationInfo, field_validator

from workbench.experiment.base import Frozen

_FEW_BYTES = 64


class GraphSummary(Frozen):
    """Counts of one graph's nodes, those in subgraphs included."""

    nodes: int
    operators: dict[str, int]
    """Nodes by operator, the commonest first."""
    forward: int
    backward: int
    fused: int
    """Nodes that do the work of several exported ones."""
    callbacks: int
    """Nodes that leave ONNX Runtime to run PyTorch code."""
    recomputed: int
    """Forward nodes that run again in the backward pass, so that their results need not be kept."""
    fingerprint: str
    """Equal for graphs that differ only in names, node order, random seeds or the values of large weights."""


class RecomputePlan(Frozen):
    """A run of operators whose result ORT's memory optimizer can recompute instead of keeping."""

    id: str
    """What the `recompute_plans` switch takes."""
    subgraph: str
    """The operators, for display: `Where → Dropout`."""
    count: int
    """How often the run occurs in the graph."""
    saved_bytes: int | None = None
    """Over all occurrences, at the first batch's shapes. `None` when ORT does not know a size."""
    saved_formula: str = ""
    """The same figure in terms of the graph's symbolic dimensions."""
    active: bool = False
    """Whether this variant already recomputes it."""

    @field_validator("saved_bytes")
    @classmethod
    def _unless_shapeless(cls, saved: int | None, info: ValidationInfo) -> int | None:
        """Where ORT could not infer the shape of a tensor, its estimate is a few bytes, whatever the real size."""
        return None if saved is not None and saved <= _FEW_BYTES * info.data.get("count", 1) else saved
