"""The passes that say why: where memory and time go, and what each switch changed. None of them is timed."""

import tempfile
from functools import partial
from pathlib import Path

from workbench.experiment.record import Execution
from workbench.experiment.samples import Arithmetic
from workbench.experiment.spec import Variant
from workbench.experiment.switches import SWITCHES
from workbench.results import graphs
from workbench.runner.run import Run
from workbench.runner.worker import WorkerError

SPLIT_STEP, PROFILE_STEP = 5, 6
"""Whose batches every backend is measured on, since batches can differ in size."""


def gather(run: Run) -> None:
    run.announce("Finding out where time and memory go")
    variants = [index for index in run.live if run.variant(index).backend != "ort" or _has_graphs(run, index)]
    for index in filter(partial(_has_graphs, run), variants):
        run.cache.put(run.variant(index), "execution", {"without": {"": _execution(run, index)}})
    for done, index in enumerate(variants):
        run.expect(sum(2 * run.launch_s[left] + 5 * run.step_s[left] for left in variants[done:]))
        _inspect(run, index)
        for name in run.variant(index).switches if run.variant(index).backend == "ort" else ():
            with run.optional(index, f"The effect of {name}"):
                _leave_out(run, index, name)
        run.show(index, stage="done")
        run.save()
    if run.live:
        with run.optional(run.live[0], "The arithmetic"):
            _count_arithmetic(run, run.live[0])
        run.save()


def _has_graphs(run: Run, index: int) -> bool:
    return "execution" in run.measured(index).graphs


def _inspect(run: Run, index: int) -> None:
    variant, trace = run.variant(index), run.folder.trace(index)
    if kept := run.cache.get(variant, "profile", trace.parent):
        run.reuse(index, kept, "profile")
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


def _count_arithmetic(run: Run, index: int) -> None:
    if (kept := run.cache.read("arithmetic")) is None:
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


def _leave_out(run: Run, index: int, name: str) -> None:
    """Find out what the variant executes without one of its switches."""
    if SWITCHES[name].shows_in == "nothing":
        return
    switches = {other: value for other, value in run.variant(index).switches.items() if other != name}
    rest = run.variant(index).model_copy(update={"switches": switches})
    beside = (other for other in run.live if run.variant(other).switches == switches and _has_graphs(run, other))
    if (other := next(beside, None)) is not None:
        execution = _execution(run, other)
    elif kept := run.cache.get(rest, "execution"):
        execution = kept["without"][""]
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
