"""Goes on with a stored comparison: more series to narrow its intervals, or the evidence for which it had no time."""

import contextlib
from collections.abc import Callable
from statistics import median

from workbench import machine
from workbench.errors import InputError
from workbench.experiment.record import Record
from workbench.experiment.spec import Prepared
from workbench.inputs import catalog
from workbench.results.analysis.timing import Rounds
from workbench.results.analysis.variants import comparable
from workbench.results.store import Store
from workbench.runner import evidence, fingerprint
from workbench.runner.cancel import CancelledError
from workbench.runner.lifecycle import open_run
from workbench.runner.progress import Watch
from workbench.runner.run import Run
from workbench.runner.source import SourceChangedError
from workbench.runner.timer import Timer


def refiner(record: Record) -> Callable[[Prepared, Store, Watch], Record]:
    """A function like `run_experiment`. It takes the record's experiment, with the seconds to add as its budget."""
    _check_record(record)

    def refine(prepared: Prepared, store: Store, watch: Watch) -> Record:
        with open_run(prepared, store, watch, record.id) as run, contextlib.suppress(CancelledError):
            _check_workload(run)
            _add_series(run)
        return run.record

    return refine


def lacks_evidence(record: Record) -> bool:
    """Whether `explainer` would add anything."""
    has_trained = any(measured.status == "ok" for measured in record.variants)
    return not record.has_all_evidence and has_trained and bool(record.fingerprint) and record.state != "running"


def explainer(record: Record) -> Callable[[Prepared, Store, Watch], Record]:
    """A function like `run_experiment`, which adds the profiles, memory splits and switch effects that are missing."""
    _check_unchanged(record)

    def explain(prepared: Prepared, store: Store, watch: Watch) -> Record:
        with open_run(prepared, store, watch, record.id) as run, contextlib.suppress(CancelledError):
            _check_workload(run)
            for index, measured in enumerate(run.record.variants):
                run.step_s[index] = median(measured.curve.step_ms[1:] or [0.0]) / 1000
            try:
                evidence.gather(run)
            except SourceChangedError as error:
                raise InputError(str(error)) from None
            finally:
                run.store_finally()
        return run.record

    return explain


def _check_record(record: Record) -> None:
    _check_unchanged(record)
    if not len(Rounds.of(record, comparable(record))):
        raise _refusal(record, "it has no variant that was timed and trained the same model as PyTorch")
    if not all(_is_checked(record, index) for index in comparable(record)):
        raise _refusal(record, "it ended before its variants were checked")


def _check_unchanged(record: Record) -> None:
    if record.state == "running":
        raise InputError(f"Comparison {record.id} is still running. Measure more when it has finished.")
    if not record.fingerprint:
        raise _refusal(record, "it has no fingerprint by which to recognise its workload")
    if changed := fingerprint.changed_files(record.sources):
        raise _refusal(record, f"{changed[0]} has changed since")
    then, now = record.environment, machine.describe(record.experiment.device)
    before, after = (each.model_dump(exclude={"versions"}) | each.versions for each in (then, now))
    for name in sorted(before.keys() | after.keys()):
        if before.get(name) != after.get(name):
            raise _refusal(record, f"the machine has changed: {name} was {before.get(name)}, and is {after.get(name)}")


def _check_workload(run: Run) -> None:
    stored = run.record
    built = run.build()
    other_batches = len({run.record.batches_digest, stored.batches_digest} - {None}) > 1
    if not built or other_batches or run.record.fingerprint != stored.fingerprint:
        reason = "its fingerprint has changed, with what the model computes, its data or a package"
        raise _refusal(stored, reason if built else f"its model cannot be built ({run.measured(0).message})")
    run.record = stored


def _add_series(run: Run) -> None:
    stored, timed = run.record, comparable(run.record)
    run.limit_to(timed)
    rounds = Rounds.of(run.record, timed)
    for place, index in enumerate(timed):
        timing = rounds.timing(place)
        assert timing is not None
        run.step_s[index] = timing.step_ms / 1000
    run.update(refinements=run.record.refinements + 1)
    try:
        Timer(run).refine()
    except SourceChangedError as error:
        raise InputError(str(error)) from None
    finally:
        for index in set(timed) - set(run.live):  # What it had earned stands.
            run.note(f"{run.variant(index).name} could not be measured further. {run.measured(index).message}")
            run.update_variant(index, **stored.variants[index].model_dump(include={"status", "message"}))
        if len(Rounds.of(run.record, timed)) == len(rounds):
            run.update(refinements=stored.refinements)
        run.store_finally()


def _is_checked(record: Record, index: int) -> bool:
    check = record.variants[index].check
    return record.experiment.is_reference(record.experiment.variants[index]) or bool(check and check.complete)


def _refusal(record: Record, reason: str) -> InputError:
    in_memory = catalog.model_kind(record.experiment.workload.model) == "callable"
    again = "workbench.compare" if in_memory else f"ort-workbench run {record.id}"
    return InputError(
        f"Comparison {record.id} cannot be measured further, because {reason}. `{again}` measures it anew."
    )
