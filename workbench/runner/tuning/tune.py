"""Searches, then confirms the winner in a fresh comparison, so that luck does not win."""

import dataclasses
import re
from collections.abc import Callable

from workbench.errors import InputError
from workbench.experiment.record import Record
from workbench.experiment.search import Search
from workbench.experiment.spec import DEFAULT_BUDGET_S, Prepared, Variant
from workbench.results.analysis.parity import judge
from workbench.results.store import Store
from workbench.runner import Watch
from workbench.runner.opening import open_run, recording
from workbench.runner.passes import check, measure, training_run
from workbench.runner.run import Run
from workbench.runner.tuning import moves
from workbench.runner.tuning.searcher import ORT, Searcher

BASELINES = (Variant(name="eager", backend="eager"), Variant(name="ort", backend="ort"))
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12, "ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}


def tuner(goal: str = "speed", max_memory: int | str | None = None) -> Callable[[Prepared, Store, Watch], Record]:
    """A runner like `run_experiment`, which chooses the variants itself. The experiment's budget bounds the search."""
    if goal not in ("speed", "memory"):
        raise InputError(f"The goal is speed or memory, not {goal!r}.")
    search = Search.model_validate({"goal": goal, "memory_cap_bytes": parse_bytes(max_memory)})

    def tune(prepared: Prepared, store: Store, watch: Watch) -> Record:
        experiment = prepared.experiment.model_copy(update={"variants": BASELINES, "steps": None})
        with open_run(dataclasses.replace(prepared, experiment=experiment), store, watch) as run, recording(run):
            run.update(search=search)
            if run.build():
                _tune(run, search)
        return run.record

    return tune


def _tune(run: Run, search: Search) -> None:
    experiment = run.experiment
    with training_run(run) as training:
        check(run, training)  # The confirming comparison finds most of this in the cache.
    can_trace = ORT in run.live and judge(run.record, ORT).verdict != "mismatch"
    _confirm(run, Searcher(run, search).search(_starts(run, can_trace), can_trace))
    found_one = any(judge(run.record, index).verdict == "match" for index in run.live if index >= len(BASELINES))
    if can_trace and not found_one and judge(run.record, ORT).verdict == "mismatch":  # It showed only in a longer run.
        run.restart(experiment)
        _confirm(run, Searcher(run, search).search(_starts(run, False), False))


def _starts(run: Run, can_trace: bool) -> list[moves.Move]:
    if run.measured(ORT).status == "out_of_memory":  # A guarded graph's first step needs as much memory as eager's.
        return [moves.SMALLEST]
    return [*moves.FIRST, *([{}] if can_trace else moves.REPAIRS)]


def _confirm(run: Run, ranked: list[Variant]) -> None:
    experiment = run.experiment.model_copy(update={"budget_s": min(run.experiment.budget_s, DEFAULT_BUDGET_S)})
    for finalist in [*([variant] for variant in ranked), []]:
        run.restart(experiment.model_copy(update={"variants": (*BASELINES, *finalist)}))
        with training_run(run) as training:
            check(run, training)
            if not finalist or not _disqualified(run):
                measure(run, training)
                return


def _disqualified(run: Run) -> bool:
    """Whether the finalist did worse in the check than stock ORTModule. If both fail it, the model is the cause."""
    finalist, verdicts = len(BASELINES), ["mismatch", "unchecked", "match"]
    parity, stock = judge(run.record, finalist), judge(run.record, ORT)
    if finalist not in run.live:
        dropped = {"outcome": "failed", "detail": run.measured(finalist).message}
    elif verdicts.index(parity.verdict) < verdicts.index(stock.verdict):
        dropped = {"outcome": "mismatch" if parity.verdict == "mismatch" else "failed", "detail": parity.reason}
    else:
        return False
    search, name = run.record.search, run.variant(finalist).name
    assert search is not None
    candidates = tuple(each.model_copy(update=dropped) if each.name == name else each for each in search.candidates)
    run.update(search=search.model_copy(update={"candidates": candidates}))
    return True


def parse_bytes(value: int | str | None) -> int | None:
    """A memory cap, from a number of bytes or from text such as `1.5GiB` or `800 MB`."""
    if value is None or value == "":
        return None
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) *(?:([kmgt]i?)b?|b)?", str(value).strip().lower())
    if not match or (count := int(float(match[1]) * _UNITS[match[2] or ""])) < 1 << 20:
        raise InputError(
            f"A memory cap is a size of at least 1 MiB with its unit, such as 4GiB or 800MB, not {value!r}."
        )
    return count
