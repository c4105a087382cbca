"""What one execution manager of one wrapped module was asked for, and what was seen while it was set up."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch

from workbench.experiment.observations import InPyTorch, Mend, TraceNote


class FrozenSize(NamedTuple):
    """A Python value that the trace took from the shapes of tensors."""

    file: str
    line: int
    value: object
    sizes: tuple[int, ...]
    """Those that it was computed from."""


class RunningStatistics(NamedTuple):
    """The two graph inputs that one use of BatchNorm updates."""

    mean: str
    variance: str
    momentum: float


@dataclass
class Setup:
    """Handed to every hook. A module has one for each of its graphs."""

    module: torch.nn.Module
    """The user's own module. In the graph, its parameters' names start with `_original_module.`."""
    switches: Mapping[str, Any]
    """The value in force of every switch."""
    training: bool
    graph_dir: Path | None = None
    profile_prefix: Path | None = None
    capture: Any = None
    """With `capture=guarded`, the `Capture` that runs the module in place of ORT's own forward."""
    input_axes: Mapping[str, dict[int, str]] | None = None
    """For a subgraph of a guarded module, the only dimensions of its inputs that vary, with their names."""
    blank_results: Callable[..., Any] | None = None
    """Spares a subgraph ORT's trial run, which only looks at the forms of the results."""
    subgraph: str | None = None
    """Its key in the store of artifacts, if it has one."""

    input_shapes: dict[str, list[int]] = field(default_factory=dict)
    """The shapes of the batch that was traced, by graph input."""
    needs_gradient: frozenset[str] = frozenset()
    """The graph inputs that get a gradient. Known from `hooks.AFTER_SHAPES` on."""
    checked_ones: list[set[tuple[str, int]]] = field(default_factory=list)
    """The sets of input dimensions of size 1 with which the graph is known to broadcast correctly."""
    batch_norms: list[RunningStatistics] = field(default_factory=list)
    """In the order in which they run. Read from the exported graph, in `hooks.BEFORE_SHAPES`."""
    mends: list[Mend] = field(default_factory=list)
    trace_notes: list[TraceNote] = field(default_factory=list)
    frozen_sizes: list[FrozenSize] = field(default_factory=list)
    attributes_read: dict[tuple[str, str], tuple[str, int]] = field(default_factory=dict)
    """The file and line at which forward first read each attribute, by the submodule's name and its own."""
    names_used: set[str] = field(default_factory=set)
    """Every name in the code that read one. For a class whose own reads were seen, also `Class.` and `Class.name`."""
    changed_by_calls: set[int] = field(default_factory=set)
    """The ids of the buffers that a custom Function changed. It runs on every step, so they do not stand still."""
    label_density: float | None = None
    recompute_log: str = ""
    fallback_reason: str | None = None
    flops: int = 0
    """The matrix and convolution arithmetic of a forward pass on the batch that was traced."""
    called_flops: Mapping[InPyTorch, int] = field(default_factory=dict)
    """The part of it for which the graph calls PyTorch."""

    def add_mend(self, mend: Mend) -> None:
        """Record a mend, in place of any of its name."""
        self.mends = [*(earlier for earlier in self.mends if earlier.name != mend.name), mend]


_current: ContextVar[Setup | None] = ContextVar("workbench_setup", default=None)


def current_setup() -> Setup | None:
    """Return the set-up whose export is under way, or None, as for an ORTModule that `wrap` did not make."""
    return _current.get()


@contextmanager
def setting_up(setup: Setup) -> Iterator[None]:
    """Make `setup` the current one within a block."""
    token = _current.set(setup)
    try:
        yield
    finally:
        _current.reset(token)
