"""Searches, then confirms the winner in a fresh comparison, so that luck does not win."""

import dataclasses
from collections.abc import Mapping

from workbench import doctor
from workbench.errors import InputError
from workbench.experiment.letters import with_letters
from workbench.experiment.record import Record
from workbench.experiment.search import Search
from workbench.experiment.spec import DEFAULT_BUDGET_S, Experiment, Prepared, Variant
from workbench.experiment.switches import format_variant
from workbench.inputs.request import name_variants, parse_bytes, with_more_time
from workbench.results.analysis.parity import judge
from workbench.results.store import Store
from workbench.runner import Watch, run_experiment
from workbench.runner.background import RunFunction
from workbench.runner.lifecycle import open_run, recording
from workbench.runner.passes import check, measure, training_run, with_room
from workbench.runner.run import Run
from workbench.runner.tuning.flipper import Flipper
from workbench.runner.tuning.searcher import ORT, Searcher

BASELINES = (Variant(name="eager", backend="eager"), Variant(name="ort", backend="ort"))
_WITHOUT_ORT = (BASELINES[0], Variant(name="compile", backend="compile"))


def tuner(goal: str = "speed", max_memory: int | str | None = None) -> RunFunction:
    """A runner like `run_experiment`, which chooses the variants itself. The budget bounds the search's moves."""
    if goal not in ("speed", "memory"):
        raise InputError(f"The goal is speed or memory, not {goal!r}.")
    search = Search.model_validate({"goal": goal, "memory_cap_bytes": parse_bytes(max_memory)})

    def tune(prepared: Prepared, store: Store, watch: Watch) -> Record:
        obstacle = doctor.ort_obstacle(device := prepared.experiment.device)
        baselines = with_letters(_WITHOUT_ORT if obstacle else BASELINES, prepared.letters)
        experiment = prepared.experiment.model_copy(update={"variants": baselines, "steps": None})
        with open_run(dataclasses.replace(prepared, experiment=experiment), store, watch) as run, recording(run):
            run.update(search=(asked := search.model_copy(update={"budget_s": experiment.budget_s})))
            if obstacle:
                run.note(f"The search left out ort, which cannot run on {device}: {obstacle}")
            elif "rocm" in run.record.environment.versions:
                run.note(doctor.ROCM_IS_UNTESTED)
            if run.build():
                with_room(run, lambda run: _tune(run, asked, prepared.letters))
        return run.record

    return tune


def try_each_switch(prepared: Prepared, store: Store, watch: Watch) -> Record:
    """A runner that changes each switch alone in the experiment's last variant. The budget bounds the trials."""
    asked = prepared.experiment.variants[-1]
    # Plain PyTorch runs none of the passes, and some of them work only together.
    base = "eager:recipe=fast" if asked.is_plain else format_variant(asked.backend, asked.switches)
    variants = with_letters(name_variants(["eager", base]), prepared.letters)
    experiment = prepared.experiment.model_copy(update={"variants": variants, "steps": None})
    search = Search(goal="speed", budget_s=experiment.budget_s, base=base)

    def flip_each(run: Run) -> None:
        flipper = Flipper(run, search)
        try:
            _confirm(run, flipper.flip_each(), prepared.letters)
            flipper.take_confirmed_speed()
        finally:
            flipper.store_graphs()

    with open_run(dataclasses.replace(prepared, experiment=experiment), store, watch) as run, recording(run):
        run.update(search=search)
        if run.build():
            with_room(run, flip_each)
    return run.record


def rerun(record: Record) -> tuple[Experiment, RunFunction]:
    """A search is made again, and not just the comparison of its finalists."""
    if (search := record.search) is None:
        return record.experiment, run_experiment
    experiment = with_more_time(record.experiment, search.budget_s)
    if search.base:
        return experiment.model_copy(update={"variants": experiment.variants[: ORT + 1]}), try_each_switch
    return experiment, tuner(search.goal, search.memory_cap_bytes)


def _tune(run: Run, search: Search, letters: Mapping[str, int]) -> None:
    experiment = run.experiment
    with training_run(run) as training:
        check(run, training)  # The confirming comparison finds most of this in the cache.
    can_trace = ORT in run.live and judge(run.record, ORT).verdict != "mismatch"
    _confirm(run, Searcher(run, search).search(can_trace), letters)
    finalists = [index for index in run.live if index >= len(BASELINES)]
    found_one = any(judge(run.record, index).verdict == "match" for index in finalists)
    if can_trace and not found_one and judge(run.record, ORT).verdict == "mismatch":  # It showed only in a longer run.
        run.restart(experiment)
        _confirm(run, Searcher(run, search).search(False), letters)


def _confirm(run: Run, groups: list[list[Variant]], letters: Mapping[str, int]) -> None:
    """The best of each group meet the baselines. One that is disqualified gives way to the next of its group."""
    experiment = run.experiment.model_copy(update={"budget_s": min(run.experiment.budget_s, DEFAULT_BUDGET_S)})
    baselines = experiment.variants[: len(BASELINES)]
    dropped = [variant.name for variant in baselines]
    while True:
        groups = [[variant for variant in group if variant.name not in dropped] for group in groups]
        variants = with_letters((*baselines, *(group[0] for group in groups if group)), letters)
        run.restart(experiment.model_copy(update={"variants": variants}))
        with training_run(run) as training:
            check(run, training)
            finalists = range(len(BASELINES), len(run.experiment.variants))
            if not (dropped := [run.variant(index).name for index in finalists if _disqualified(run, index)]):
                measure(run, training)
                return


def _disqualified(run: Run, finalist: int) -> bool:
    """Whether it did worse in the check than its backend's baseline. If both fail it, the model is the cause."""
    variant, measured, verdicts = run.variant(finalist), run.measured(finalist), ["mismatch", "unchecked", "match"]
    parity = judge(run.record, finalist)
    usual = judge(run.record, ORT).verdict if variant.backend == run.variant(ORT).backend else "match"
    if finalist not in run.live:
        dropped = {"outcome": "failed", "detail": measured.message}
    elif verdicts.index(parity.verdict) < verdicts.index(usual) and measured.check and measured.check.complete:
        dropped = {"outcome": "mismatch" if parity.verdict == "mismatch" else "failed", "detail": parity.reason}
    else:
        return False
    search = run.record.search
    assert search is not None
    candidates = tuple(c.model_copy(update=dropped) if c.name == variant.name else c for c in search.candidates)
    run.update(search=search.model_copy(update={"candidates": candidates}))
    return True
