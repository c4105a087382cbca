"""Starts the check's workers, and keeps what they find."""

from collections.abc import Iterator, Sequence
from typing import Any

from workbench.experiment.check import Check
from workbench.experiment.spec import Variant
from workbench.runner.run import Run
from workbench.runner.worker import Worker, WorkerError

EAGER = Variant(name="eager", backend="eager")
REQUEST_S = 10.0
"""About how much work one request holds, so that a long stretch of steps meets no time-out."""


def spawn_eager(run: Run, float64: bool = False) -> Worker:
    experiment = run.experiment
    if experiment.device == "ort":
        experiment = experiment.model_copy(update={"device": "cpu"})
    return run.spawn(None, "reference", EAGER, role="check", experiment=experiment, float64=float64)


def spawn_variant(run: Run, index: int, trace: str) -> Worker:
    return run.spawn(index, "checking parity", role="check", trace=trace)


def check_of(run: Run, index: int) -> Check:
    return run.measured(index).check or Check()


def keep(run: Run, index: int, **fields: Any) -> None:
    run.update_variant(index, check=check_of(run, index).model_copy(update=fields))


def variant_failed(run: Run, index: int, error: WorkerError, when: str) -> None:
    _fail(run, index, error, f"{error} This happened in the check against PyTorch, {when}.")


def check_broke(run: Run, index: int, error: WorkerError) -> None:
    """A variant that could not be checked has not earned a result, though the fault is not its own."""
    _fail(run, index, WorkerError("failed", ""), f"The check against PyTorch broke on PyTorch's side. {error}")


def step_s(run: Run) -> float:
    return max(run.step_s.values(), default=0.01)


def in_parts(run: Run, steps: Sequence[int]) -> Iterator[Sequence[int]]:
    most = max(1, int(min(REQUEST_S, run.experiment.timeout_s / 10) / step_s(run)))
    return (steps[first : first + most] for first in range(0, len(steps), most))


def groups(run: Run, variants: list[int]) -> list[list[int]]:
    """Followers that fit in memory beside the reference and the gauge. The reference can run again for each group."""
    found: list[list[int]] = []
    for index in variants:
        if found and fit(run, len(found[-1]) + 1):
            found[-1].append(index)
        else:
            found.append([index])
    return found


def fit(run: Run, followers: int) -> bool:
    return run.has_room_for(1.5 + 2 + followers)


def _fail(run: Run, index: int, error: WorkerError, message: str) -> None:
    keep(run, index, failure=message, complete=False)
    if index in run.live:
        run.fail(index, error.status, message)
    run.save()
