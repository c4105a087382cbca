"""Makes ORTModule run on current PyTorch. The only code that touches ORT's private names.

Importing this package is cheap: torch and ORT load on the first call.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.experiment.observations import OrtReport, Stage

if TYPE_CHECKING:
    import torch

__all__ = ["checks_made", "end_profiling", "graph_files", "install", "report", "wrap"]


def install() -> None:
    """Patch and import ORTModule, once. Starts no thread and touches no GPU, so a fork may follow."""
    from workbench.engine.backends.ort import bootstrap

    bootstrap.install()


def wrap(
    module: "torch.nn.Module",
    switches: Mapping[str, object],
    *,
    graph_dir: Path | None = None,
    profile_prefix: Path | None = None,
    check_every: int | None = None,
) -> "torch.nn.Module":
    """Return an ORTModule around `module`. A switch that is not given comes from its ORTMODULE_* variable, if set."""
    install()
    from workbench.engine.backends.ort import factory

    return factory.wrap(module, switches, graph_dir, profile_prefix, check_every)


def graph_files(wrapped: "torch.nn.Module") -> dict[Stage, Path]:
    """Return the training graphs written so far under `graph_dir`: all five once a step has run."""
    from workbench.engine.backends.ort import inspection

    return inspection.graph_files(wrapped)


def report(wrapped: "torch.nn.Module") -> OrtReport:
    """Return what the backend saw while it set `wrapped` up for training."""
    from workbench.engine.backends.ort import inspection

    return inspection.report(wrapped)


def end_profiling(wrapped: "torch.nn.Module") -> Path:
    """Stop the profiler that `profile_prefix` started, and return its JSON file of per-node times."""
    from workbench.engine.backends.ort import inspection

    return inspection.end_profiling(wrapped)


def checks_made(wrapped: "torch.nn.Module") -> int:
    """Return how often a guarded module has built or checked a subgraph. A step that does so is part of set-up."""
    from workbench.engine.backends.ort import inspection

    return inspection.checks_made(wrapped)
