"""The check before timing: the first steps, the batches of unusual size, and the graph with its dropout on.

Where it can, the check uses the steps of the very worker that is timed, and so needs no second set-up.
"""

import dataclasses
import shutil
from typing import NamedTuple

from workbench.experiment.check import Check
from workbench.experiment.protocol import Recording
from workbench.experiment.tolerance import limits
from workbench.results.analysis.parity import judge
from workbench.runner import fingerprint
from workbench.runner.parity import reference
from workbench.runner.parity.reference import Evidence, check_of, keep
from workbench.runner.run import Run
from workbench.runner.series import LiveSeries
from workbench.runner.worker import Worker, WorkerError

MOST_BYTES = 4 << 30
"""Of trained weights in the temporary folder. Beyond that, a variant writes them once, and probes its other batches."""


class _Plan(NamedTuple):
    steps: range
    probes: tuple[int, ...]


def recording_for(run: Run, index: int) -> Recording | None:
    """What the variant's training run is to record. `None` if it is not checked, or in a worker of the check's own."""
    scouted = run.scouted
    if scouted is None or scouted.is_random or not _is_checked(run, index) or not _may_probe(run):
        return None
    return reference.new_recording(run, _plan(run).steps, False)


def take_probes(run: Run, index: int, worker: Worker) -> Evidence:
    """From the worker that was given `recording_for`. These are real batches, so a failure is the variant's."""
    return reference.evidence_of(run, worker, () if _kept(run, index) else _plan(run).probes)


def check_parity(
    run: Run, variants: list[int], recorded: dict[int, Evidence] | None = None, training: LiveSeries | None = None
) -> None:
    """Give each of these variants its `check`."""
    for index in [index for index in variants if _is_checked(run, index)]:
        run.announce("Checking losses and gradients against PyTorch")
        run.show(index, stage="checking parity")
        with reference.checking(run, index):
            _check(run, index, (recorded or {}).get(index), training)
        run.show(index, stage="waiting")


def remember(run: Run, index: int) -> None:
    if index in run.live and check_of(run, index).complete and (part := _cache_part(run, index)):
        run.cache.put(run.variant(index), part, {"check": check_of(run, index)})


def _check(run: Run, index: int, evidence: Evidence | None, training: LiveSeries | None) -> None:
    if (scouted := run.scouted) is None:
        raise WorkerError("failed", f"Plain PyTorch does not train this model. {run.scout_failure}")
    run.update_variant(index, check=Check(had_dropout=scouted.had_dropout, had_noise=scouted.had_noise))
    plan = _plan(run)
    if kept := _kept(run, index):  # One step is always checked afresh.
        evidence = evidence or reference.record(run, index, [0])
        if reference.compare(run, index, dataclasses.replace(evidence, steps=evidence.steps[:1])):
            run.reuse(index, kept, "parity")
        return
    if reference.compare(run, index, evidence or reference.record(run, index, *plan), with_freezes=True):
        if check_of(run, index).had_dropout and 0 in scouted.saved and not check_of(run, index).freezes.shown:
            _check_slopes(run, index, training)
        keep(run, index, complete=True)
    if judge(run.record, index).verdict != "unchecked" or check_of(run, index).freezes.undecided:
        remember(run, index)


def _check_slopes(run: Run, index: int, training: LiveSeries | None) -> None:
    exact = Recording(run.scratch, frozenset(), is_own_worker=True)
    if training and _may_probe(run) and index in training.workers and run.has_room_for(1):
        try:
            slopes = training.workers[index].call("slopes", run.scratch, extra_s=40 * reference.step_s(run))
        except WorkerError:
            training.close()  # Timing starts its workers again.
            raise
    else:
        with run.spawn(index, "checking parity", recording=exact) as worker:
            worker.call("attach")
            slopes = worker.call("slopes", run.scratch, extra_s=run.first_step_extra_s)
    keep(run, index, slopes=slopes)
    if not (slopes[-1].varies and slopes[-1].error <= limits(check_of(run, index).half_precision).slope):
        with run.spawn_reference(recording=exact) as eager:
            eager.call("attach")
            keep(run, index, eager_slopes=eager.call("slopes", run.scratch, extra_s=40 * reference.step_s(run)))


def _is_checked(run: Run, index: int) -> bool:
    return not run.experiment.is_reference(run.variant(index))


def _may_probe(run: Run) -> bool:
    """Not in a training run that the user wants for its own sake: a model may hold state that a probe cannot undo.

    Nor with TF32 or a growing loss scale, which the check does without.
    """
    return run.experiment.steps is None and run.weights_dir is None and run.experiment.precision in ("fp32", "bf16")


def _plan(run: Run) -> _Plan:
    scouted = run.scouted
    assert scouted is not None
    count = run.checked_steps
    room = min(MOST_BYTES, shutil.disk_usage(run.scratch).free / 2)
    if count * scouted.trained_bytes * len(run.experiment.variants) > room:
        return _Plan(range(1), scouted.saved[1:])
    return _Plan(range(count), tuple(step for step in scouted.extremes if step >= count))


def _cache_part(run: Run, index: int) -> str | None:
    """It holds what the variant itself has just computed, beside what eager has, which the cache is named for."""
    losses = [f"{loss:.5g}" for loss in run.measured(index).curve.losses[:4]]
    if run.scouted is None or run.scouted.batches is None or not losses:
        return None
    return f"parity-{fingerprint.digest(run.scouted.batches, losses)[:16]}"


def _kept(run: Run, index: int) -> dict[str, Check] | None:
    part = _cache_part(run, index)
    return run.cache.get(run.variant(index), part) if part else None
