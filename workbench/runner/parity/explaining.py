"""Finds the cause of a mismatch or, failing that, the first module that departs."""

import contextlib
import math
from pathlib import Path

from workbench.experiment.observations import TraceNote
from workbench.results.analysis.parity.tolerances import Tolerances
from workbench.runner.parity import workers
from workbench.runner.run import Run
from workbench.runner.worker import Worker, WorkerError

DEPARTURE = 5
"""How far a module's output must be off to count, as a multiple of the floor of the tolerances."""


def explain(run: Run, index: int, notes: tuple[TraceNote, ...], trained: int, exchange: Path) -> None:
    """`trained` is the step from which the reference only skipped to its steps. The verdict stands if this fails."""
    tolerances = Tolerances(workers.check_of(run, index), run.experiment.device)
    found = next(deviation for deviation in tolerances.best_attempts() if tolerances.excess(deviation))
    excess = tolerances.excess(found)
    with contextlib.suppress(WorkerError), workers.spawn_eager(run) as eager:
        eager.call("watch_first_step")
        for steps in workers.in_parts(run, range(min(found.step, trained))):
            eager.call("train_on", steps)
        eager.call("lead", found.step, 0, exchange)
        if causes := eager.call("shown_causes", found, notes) if run.variant(index).backend == "ort" else ():
            workers.keep(run, index, causes=causes)
        elif excess.loss:
            limit = DEPARTURE * tolerances.limits.floor
            workers.keep(run, index, module=_first_output(run, index, eager, found.step, exchange, limit))
        elif wrong := [name for name in eager.call("backward_order") if name in excess.gradients]:
            workers.keep(run, index, module=wrong[0].rpartition(".")[0])
    run.save()


def _first_output(run: Run, index: int, eager: Worker, step: int, exchange: Path, limit: float) -> str | None:
    with workers.spawn_variant(run, index, "tapped") as variant:
        ours: dict[str, list[float]] = variant.call("module_outputs", step, exchange)
    theirs: dict[str, list[float]] = eager.call("module_outputs")
    return next((name for name in theirs if name in ours and _departs(ours[name], theirs[name], limit)), None)


def _departs(ours: list[float], theirs: list[float], limit: float) -> bool:
    """Each holds an output's norm, and then some of its entries."""
    parts = ((ours[:1], theirs[:1]), (ours[1:], theirs[1:]))
    return len(ours) != len(theirs) or any(not math.dist(a, b) <= limit * math.hypot(*b) for a, b in parts)
