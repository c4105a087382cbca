"""Has a variant record steps in a worker of the check's own, and eager repeat recorded steps. They take turns."""

import contextlib
import dataclasses
import shutil
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from workbench.experiment.check import Check
from workbench.experiment.observations import TraceNote
from workbench.experiment.protocol import Compared, Recorded, Recording
from workbench.experiment.tolerance import excess, limits
from workbench.runner.run import Run
from workbench.runner.worker import Worker, WorkerError

REQUEST_S = 10.0
"""About how much work one request holds, so that many steps in a row meet no time-out."""
DEPARTURE = 5
"""How far a module's output must be off to count, as a multiple of the floor of the tolerances."""
EXPERIMENTS_S = 20.0
"""For finding out whether frozen lines can come to matter."""


@dataclasses.dataclass(frozen=True)
class Evidence:
    """What a variant's worker leaves for the check."""

    steps: tuple[Recorded, ...]
    notes: tuple[TraceNote, ...]
    failure: str
    """Why any step is missing."""
    dropout_off: bool


def check_of(run: Run, index: int) -> Check:
    return run.measured(index).check or Check()


def keep(run: Run, index: int, **fields: Any) -> None:
    run.update_variant(index, check=check_of(run, index).model_copy(update=fields))


@contextlib.contextmanager
def checking(run: Run, index: int) -> Iterator[None]:
    """A failure inside leaves the variant unchecked. It is the check's own, and never the variant's."""
    try:
        yield
    except WorkerError as error:
        run.raise_if_crowded(error)
        keep(run, index, complete=False, failure=f"The workbench's check against PyTorch broke. {error}")
    run.save()


def new_recording(run: Run, steps: Collection[int], is_own_worker: bool) -> Recording:
    folder = Path(tempfile.mkdtemp(dir=run.scratch))
    return Recording(folder, frozenset(steps), is_own_worker, bool(run.scouted and run.scouted.is_random))


def evidence_of(run: Run, worker: Worker, probes: Sequence[int]) -> Evidence:
    """Has the worker probe the batches of these steps first."""
    for step in probes:
        worker.call("probe", step, run.scratch)
    (steps, failure), report = worker.call("recorded"), worker.call("report")
    return Evidence(steps, report.trace_notes if report else (), failure, worker.job.patches_torch)


def record(run: Run, index: int, steps: Collection[int], probes: Sequence[int] = ()) -> Evidence:
    """Train a further worker of the variant up to the last of these steps, or until its loss is not finite."""
    with run.spawn(index, "checking parity", recording=new_recording(run, steps, True)) as worker:
        worker.call("attach")
        for count in in_parts(run, max(steps) + 1):
            if not worker.call("train_while_finite", count, extra_s=run.first_step_extra_s):
                break
        return evidence_of(run, worker, probes)


def compare(run: Run, index: int, evidence: Evidence, with_freezes: bool = False) -> bool:
    """Add the steps to the variant's check, up to the first that differs. Returns whether none does."""
    try:
        with run.spawn_reference(role="check") as eager:
            wrong = _first_difference(run, index, eager, evidence)
            if wrong and wrong[1].had_dropout and not evidence.dropout_off:  # It begins only after the first steps.
                eager.close()
                return compare(run, index, _again_without_dropout(run, index, evidence), with_freezes)
            if wrong is None:
                if evidence.failure or not check_of(run, index).steps:
                    raise WorkerError(
                        "failed", evidence.failure or "No step could be compared, as when fp16 always overflows."
                    )
                if with_freezes and evidence.notes:
                    most = max(6, int(EXPERIMENTS_S / step_s(run)))
                    last = evidence.steps[-1].trained
                    keep(run, index, freezes=eager.call("freezes", evidence.notes, last, min(most, 100)))
                return True
            keep(run, index, complete=True)
            with contextlib.suppress(WorkerError):  # The verdict stands without an explanation.
                _explain(run, index, eager, evidence, *wrong)
        return False
    finally:
        for folder in {step.folder for step in evidence.steps}:
            shutil.rmtree(folder, ignore_errors=True)


def _again_without_dropout(run: Run, index: int, evidence: Evidence) -> Evidence:
    assert run.scouted is not None
    run.scouted = dataclasses.replace(run.scouted, had_dropout=True)
    keep(run, index, had_dropout=True)
    steps, probes = ([each.step for each in evidence.steps if each.is_probe == kind] for kind in (False, True))
    return record(run, index, steps, probes)


def _first_difference(run: Run, index: int, eager: Worker, evidence: Evidence) -> tuple[Recorded, Compared] | None:
    position = 0
    for recorded in evidence.steps:
        for count in in_parts(run, recorded.trained - position):
            eager.call("pass_through", count)
        position = recorded.trained + (not recorded.is_probe)
        # It may take ten passes, which must not count as one slow step.
        found: Compared = eager.call("compare", recorded, run.scratch, extra_s=20 * step_s(run))
        # A trace has no Python state that could have gone another way.
        if found.overflowed or (found.has_drifted and not evidence.notes and excess(found.step.gaps)):
            continue
        others = tuple(step for step in check_of(run, index).steps if step.step != recorded.step)
        keep(run, index, steps=(*others, found.step), other_batches=found.other_batches)
        if found.other_batches or excess(found.step.gaps):
            return recorded, found
    return None


def _explain(run: Run, index: int, eager: Worker, evidence: Evidence, recorded: Recorded, found: Compared) -> None:
    wrong = excess(found.step.gaps)
    if found.other_batches:
        return
    if causes := eager.call("causes", evidence.notes) if evidence.notes else ():
        keep(run, index, causes=causes)
    elif not any(value.kind == "output" for value in wrong):
        names = {value.name for value in wrong}
        if first := next((name for name in eager.call("backward_order") if name in names), None):
            keep(run, index, module=first.rpartition(".")[0])
    elif found.other_draws:
        keep(run, index, other_noise=True)
    else:
        run.save()
        theirs = eager.call("module_outputs")
        eager.close()
        with run.spawn(index, "looking for the cause", role="check") as variant:
            ours = variant.call("tapped", evidence.steps[0], recorded, run.scratch, extra_s=run.first_step_extra_s)
        limit = DEPARTURE * limits(found.step.gaps.half_precision).floor
        departing = (
            name for name, own in theirs.items() if name in ours and own.distance(ours[name]) > limit * own.norm
        )
        keep(run, index, module=next(departing, None))


def step_s(run: Run) -> float:
    return max([*run.step_s.values(), run.scouted.step_s if run.scouted and not run.step_s else 1e-3])


def in_parts(run: Run, count: int) -> Iterator[int]:
    most = max(1, int(min(REQUEST_S, run.experiment.timeout_s / 10) / step_s(run)))
    return (min(most, count - first) for first in range(0, count, most))
