"""Builds a workload from its spec: the module, its batches and its loss."""

from collections.abc import Callable

from workbench.engine.workloads import first_loss
from workbench.engine.workloads.batch import Batch
from workbench.engine.workloads.kinds import begin, build
from workbench.engine.workloads.workload import Workload
from workbench.experiment.packed import Packed
from workbench.experiment.workload import WorkloadSpec
from workbench.inputs.packing import unpack

__all__ = ["Batch", "Workload", "begin", "begin_copy", "build"]


def begin_copy(spec: WorkloadSpec, packed: Packed | None, *, checked: bool = True) -> Callable[[], Workload]:
    """`begin`, in a worker. With `checked`, what was passed from Python must give the loss that it gave there."""
    begun = begin(spec, unpack(packed) if packed else None)
    if not packed:
        return begun
    if checked:
        first_loss.check(packed, begun)
    return lambda: begun().named(packed.variable)
