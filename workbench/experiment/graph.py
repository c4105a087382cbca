"""What is stored about a graph, beside the ONNX file itself."""

from workbench.experiment.base import Frozen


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
    """Over all occurrences, at the first batch's shapes. `None` when a size depends on the data."""
    saved_formula: str = ""
    """The same figure in terms of the graph's symbolic dimensions."""
    active: bool = False
    """Whether this variant already recomputes it."""
