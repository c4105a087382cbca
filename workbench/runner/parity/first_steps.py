"""The check before timing: the first steps, the batches of unusual size, and the graph with its dropout on."""

import contextlib

from workbench.experiment.check import Check
from workbench.inputs import catalog
from workbench.results.analysis.parity.curves import is_random
from workbench.results.analysis.parity.tolerances import limits_of
from workbench.runner.parity import workers
from workbench.runner.parity.lockstep import Lockstep, lockstep
from workbench.runner.parity.own_forward import OwnForward
from workbench.runner.run import Run
from workbench.runner.worker import WorkerError

LOOK_AHEAD_STEPS, LOOK_AHEAD_S = 48, 10.0
"""How far to look for the smallest and the largest batch."""


def check_parity(run: Run, variants: list[int]) -> None:
    """Give each of these variants its `check`. One that fails in it, or whose check breaks, has failed."""
    if not (variants := _checked(run, variants)):
        return
    run.announce("Checking losses and gradients against PyTorch")
    for index in variants:
        run.show(index, stage="checking parity")
        run.update_variant(index, check=Check())
    extremes: list[int] | None = None
    for group in workers.groups(run, variants):
        with lockstep(run, group) as together:
            extremes = _extreme_steps(run) if extremes is None else extremes
            _check_group(run, together, sorted({*range(_steps(run)), *extremes}))
    for index in _checked(run, variants):
        run.show(index, stage="waiting")


def _checked(run: Run, variants: list[int]) -> list[int]:
    return [index for index in variants if index in run.live and not run.experiment.is_reference(run.variant(index))]


def _steps(run: Run) -> int:
    return 8 if workers.step_s(run) < 0.1 else 4


def _extreme_steps(run: Run) -> list[int]:
    experiment = run.experiment
    uneven = experiment.balance_lengths or experiment.workload.padding == "longest"
    if catalog.model_kind(experiment.workload.model) in ("builtin", "hf") and not uneven:
        return []  # Their batches all have one shape.
    with workers.spawn_eager(run) as worker:
        return worker.call("extreme_steps", LOOK_AHEAD_STEPS, min(LOOK_AHEAD_S, experiment.timeout_s / 2))


def _check_group(run: Run, together: Lockstep, steps: list[int]) -> None:
    first = Check(steps=(together.lead(steps[0]),))
    with contextlib.closing(OwnForward(run, limits_of(first, run.experiment.device).slope)) as own_forward:
        beside = is_random(first) and workers.fit(run, 2 * len(together.open))
        if beside:
            own_forward.begin_early(together.open)
        together.follow(first.steps[0])
        for step in steps[1:]:
            if together.open:
                together.follow(together.lead(step))
        for index in together.open:
            together.release(index)
        together.close()
        for index in list(together.open):
            if together.is_sound(index) and is_random(workers.check_of(run, index)):
                try:
                    slopes = own_forward.measure(index)
                except WorkerError as error:
                    together.failed(index, error, "with its own dropout and noise")
                    continue
                eager = () if any(map(own_forward.passes, slopes)) else own_forward.eager()
                workers.keep(run, index, slopes=slopes, eager_slopes=eager)
            together.conclude(index)
