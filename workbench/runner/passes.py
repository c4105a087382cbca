"""Runs an experiment from start to end: the passes, in the order in which their answers are wanted."""

import contextlib
from collections.abc import Iterator

from workbench.experiment.record import Record
from workbench.experiment.spec import Prepared
from workbench.results.store import Store
from workbench.runner import evidence, parity, weights
from workbench.runner.cancel import CancelledError
from workbench.runner.lineup import Lineup
from workbench.runner.opening import open_run, recording
from workbench.runner.progress import Watch
from workbench.runner.run import Run
from workbench.runner.survey import survey
from workbench.runner.timing import Timer

_PARITY_WORKERS = 3.5
"""The least that the check needs, in units of the largest variant: eager, its float64 twin, and one variant."""


def run_experiment(prepared: Prepared, store: Store, watch: Watch) -> Record:
    """A cancelled comparison is stored and returned as far as it got. One cancelled in the queue raises instead."""
    with open_run(prepared, store, watch) as run, recording(run):
        if run.build():
            with training_run(run) as training:
                check(run, training)
                measure(run, training)
    return run.record


@contextlib.contextmanager
def training_run(run: Run) -> Iterator[Lineup]:
    """The workers whose losses and weights are kept, however the block ends."""
    with contextlib.closing(Lineup(run, keeps_curve=True)) as training:
        try:
            yield training
        except (CancelledError, KeyboardInterrupt):
            training.keep()
            run.save()
            weights.rescue(run, training)
            raise


def check(run: Run, training: Lineup) -> None:
    """Find out which variants train at all, about how fast, and which of them train the same model as PyTorch."""
    survey(run, training)
    unchecked = [index for index in run.live if not _reuse_parity(run, index)]
    if run.live:
        run.expect(1.5 * run.experiment.budget_s + 3 * sum(run.launch_s[index] for index in run.live))
    if unchecked and not run.has_room_for(_PARITY_WORKERS):
        training.close()
    parity.check_parity(run, unchecked)
    _keep_parity(run, unchecked)


def measure(run: Run, training: Lineup) -> None:
    """Time the variants that `check` left, and gather the evidence that explains the result."""
    if run.live:
        Timer(run).measure(training)
    training.close()
    _keep_parity(run, parity.check_curves(run))
    for index in run.live:  # Only now: a run that is cancelled before its curves are compared has not earned it.
        run.finish(index)
    run.save()
    evidence.gather(run)


def _reuse_parity(run: Run, index: int) -> bool:
    if run.experiment.is_reference(run.variant(index)):
        return True
    kept = run.source.batches and run.cache.get(run.variant(index), f"parity-{run.source.batches[:16]}")
    if kept:
        run.reuse(index, kept, "parity")
        run.save()
    return bool(kept)


def _keep_parity(run: Run, variants: list[int]) -> None:
    for index in variants:
        done = run.measured(index).check
        if run.source.batches and index in run.live and done and done.complete:
            run.cache.put(run.variant(index), f"parity-{run.source.batches[:16]}", {"check": done})
