"""The passes that say why: where memory and time go, and what each switch changed. None of them is timed."""

import math
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from workbench.experiment.record import Execution
from workbench.experiment.samples import Arithmetic
from workbench.experiment.spec import Variant
from workbench.experiment.switches import SWITCHES
from workbench.results import graphs
from workbench.runner.run import Run
from workbench.runner.worker import WorkerError

BUDGETS, LEAST_COMPARISON_S = 1.5, 30.0
"""Evidence is gathered until a comparison has taken so many times its budget, and so many seconds."""
GRACE_S = 5.0
"""A piece that takes this much longer than there was time for is given up."""
SPLIT_STEP, PROFILE_STEP = 5, 6
"""Whose batches every backend is measured on, since batches can differ in size."""


def time_left_s(run: Run) -> float:
    """For evidence that nobody has asked for yet."""
    if (wanted := os.environ.get("ORT_WORKBENCH_EVIDENCE")) in ("all", "none"):
        return run.left_s if wanted == "all" else 0.0
    spent_s = time.monotonic() - run.began
    return min(max(BUDGETS * run.experiment.budget_s - spent_s, LEAST_COMPARISON_S - spent_s, 0.0), run.left_s)


def gather(run: Run, seconds: float = math.inf) -> None:
    """Add what is missing, the most telling first. A piece is left out if its workers would not be done in time."""
    variants = [index for index in run.live if run.measured(index).status == "ok"]
    with run.cancel.giving_up_after(seconds + GRACE_S):
        _gather(run, variants, seconds)
    run.close_workers()
    for index in variants:
        run.show(index, stage="done")


def _gather(run: Run, variants: list[int], seconds: float) -> None:
    end, left_out = time.monotonic() + seconds, False

    def affords(index: int, workers: int) -> bool:
        nonlocal left_out
        fits = time.monotonic() + workers * run.launch_s.get(index, 0.0) + (2 + 2 * workers) * run.step_s[index] < end
        left_out |= not fits
        return fits

    run.expect(min(seconds, sum(3 * run.launch_s.get(index, 1.0) + 10 * run.step_s[index] for index in variants)))
    run.announce("Finding out where time and memory go")
    for index in filter(partial(_has_graphs, run), variants):
        run.cache.put(run.variant(index), "execution", {"without": {"": _execution(run, index)}})
    if variants and run.record.arithmetic is None:
        with run.optional(variants[0], "The arithmetic"):
            _count_arithmetic(run, variants[0], partial(affords, variants[0], 0))
    for index in variants:
        for name in run.variant(index).switches if _has_graphs(run, index) else ():
            with run.optional(index, f"The effect of {name}"):
                _leave_out(run, index, name, partial(affords, index, 1))
    for index in variants:
        if not (run.measured(index).timeline and run.measured(index).operators):
            _inspect(run, index, partial(affords, index, 2))
        run.show(index, stage="done")
        run.save()
    run.update(has_all_evidence=not left_out)


def _has_graphs(run: Run, index: int) -> bool:
    return "execution" in run.measured(index).graphs


def _inspect(run: Run, index: int, has_time: Callable[[], bool]) -> None:
    variant, trace = run.variant(index), run.folder.trace(index)
    if kept := run.cache.get(variant, "profile", trace.parent):
        run.reuse(index, kept, "profile")
        return
    if not has_time():
        return
    # The same for all variants, so it goes by the first.
    steps = run.cache.settled("profiled-steps", 3 if next(iter(run.step_s.values())) < 0.2 else 1)
    with run.optional(index, "The memory split"):
        _split_memory(run, index)
    with run.optional(index, "The operator profile"):
        _profile(run, index, steps)
    measured = run.measured(index)
    if measured.timeline and measured.operators:
        fields = {name: getattr(measured, name) for name in ("timeline", "operators", "device_usage")}
        run.cache.put(variant, "profile", fields, [trace])


def _count_arithmetic(run: Run, index: int, has_time: Callable[[], bool]) -> None:
    if (kept := run.cache.read("arithmetic")) is None:
        if not has_time():
            return
        with run.spawn(index, "counting arithmetic", Variant(name="eager", backend="eager")) as worker:
            kept = run.cache.settled("arithmetic", worker.call("arithmetic").model_dump())
    run.update(arithmetic=Arithmetic.model_validate(kept))


def _split_memory(run: Run, index: int) -> None:
    with run.start(index, "splitting memory", counts_memory=True)[0] as worker:
        if run.experiment.device == "ort":
            run.update_variant(index, device_usage=worker.call("device_usage"))
        else:
            worker.call("train", 1)
        worker.call("skip_to", SPLIT_STEP)
        run.update_variant(index, timeline=worker.call("timeline"))


def _profile(run: Run, index: int, steps: int) -> None:
    with (
        tempfile.TemporaryDirectory(dir=run.scratch) as folder,
        run.start(index, "profiling", graph_dir=Path(folder), profile_dir=Path(folder))[0] as worker,
    ):
        worker.call("skip_to", PROFILE_STEP)
        run.update_variant(index, operators=worker.call("profile", steps, run.folder.trace(index)))


def _leave_out(run: Run, index: int, name: str, has_time: Callable[[], bool]) -> None:
    """Find out what the variant executes without one of its switches."""
    if SWITCHES[name].shows_in == "nothing" or name in run.measured(index).without:
        return
    switches = {other: value for other, value in run.variant(index).switches.items() if other != name}
    rest = run.variant(index).model_copy(update={"switches": switches})
    beside = (other for other in run.live if run.variant(other).switches == switches and _has_graphs(run, other))
    if (other := next(beside, None)) is not None:
        execution = _execution(run, other)
    elif kept := run.cache.get(rest, "execution"):
        execution = kept["without"][""]
    elif not has_time():
        return
    else:
        execution = _observe(run, index, rest, f"trying without {name}")
        run.cache.put(rest, "execution", {"without": {"": execution}})
    run.update_variant(index, without=run.measured(index).without | {name: execution})


def _observe(run: Run, index: int, variant: Variant, purpose: str) -> Execution:
    """Set a variant up, only to see what it executes."""
    with tempfile.TemporaryDirectory(dir=run.scratch) as folder:
        worker, _ = run.start(index, purpose, variant, graph_dir=Path(folder))
        with worker:
            report = worker.call("report")
            if report.fallback_reason is not None:
                raise WorkerError("fell_back", "Without it, ORTModule falls back to PyTorch.")
            graph = graphs.load(worker.call("graph_files")["execution"])
    return Execution(graph=graphs.summarize(graph), session=report.session)


def _execution(run: Run, index: int) -> Execution:
    measured = run.measured(index)
    assert measured.ort is not None
    return Execution(graph=measured.graphs["execution"], session=measured.ort.session)
