"""Runs an experiment from start to end: the passes, in the order in which their answers are wanted."""

import contextlib
from collections.abc import Callable, Iterator

from workbench.experiment.record import Record
from workbench.experiment.spec import Prepared
from workbench.results.store import Store
from workbench.runner import evidence, parity, weights
from workbench.runner.cancel import CancelledError
from workbench.runner.lifecycle import open_run, recording
from workbench.runner.progress import Watch
from workbench.runner.run import CrowdedError, Run
from workbench.runner.series import LiveSeries
from workbench.runner.survey import survey
from workbench.runner.timer import Timer

_ROOM_FOR_THE_CHECK = 1.5
"""In units of the largest variant. Eager's side has no optimizer, but computes some operators in float64."""


def run_experiment(prepared: Prepared, store: Store, watch: Watch) -> Record:
    """A cancelled comparison is stored and returned as far as it got. One cancelled in the queue raises instead."""
    with open_run(prepared, store, watch) as run, recording(run):
        if run.build():
            with_room(run, _compare)
    return run.record


def _compare(run: Run) -> None:
    with training_run(run) as training:
        check(run, training)
        measure(run, training)


def with_room(run: Run, passes: Callable[[Run], None]) -> None:
    """If the workers turn out not to fit on the GPU together, start over with one at a time."""
    experiment, run.may_start_over = run.experiment, True
    try:
        passes(run)
    except CrowdedError:
        run.takes_turns, run.may_start_over = True, False
        run.restart(experiment)
        run.update(timing_rule="pooled")
        passes(run)


@contextlib.contextmanager
def training_run(run: Run) -> Iterator[LiveSeries]:
    """The workers whose losses and weights are kept, however the block ends."""
    with contextlib.closing(LiveSeries(run, keeps_curve=True)) as training:
        try:
            yield training
        except (CancelledError, KeyboardInterrupt):
            training.keep()
            run.save()
            weights.rescue(run, training)
            raise


def check(run: Run, training: LiveSeries) -> None:
    """Find out which variants train at all, about how fast, and which of them train the same model as PyTorch."""
    recorded = survey(run, training)
    if run.live:
        run.expect(1.5 * run.experiment.budget_s + sum(run.launch_s[i] + 10 * run.step_s[i] for i in run.live))
        if not all(map(run.experiment.is_reference, run.experiment.variants)) and not run.has_room_for(
            _ROOM_FOR_THE_CHECK
        ):
            training.close()
    parity.check_parity(run, run.live, recorded, training)


def measure(run: Run, training: LiveSeries) -> None:
    """Time the variants that `check` left, and gather the evidence for which there is time."""
    if run.experiment.steps is None and run.weights_dir is None:
        for index in [index for index in run.live if (report := run.measured(index).ort) and report.fallback_reason]:
            run.finish(index)  # It gets no speed-up, so the survey's steps will do.
            run.limit_to([other for other in run.live if other != index])
            training.drop(index)
    if run.live:
        Timer(run).measure(training)
    training.close()
    parity.check_curves(run)
    for index in run.live:  # Only now: a run that is cancelled before its curves are compared has not earned it.
        run.finish(index)
    run.save()
    evidence.gather(run, evidence.time_left_s(run))
