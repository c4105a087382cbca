"""The passes that say why: where memory and time go, and what each switch changed. None of them is timed."""

import shutil
import tempfile
from functools import partial
from pathlib import Path

from workbench.experiment.record import Execution
from workbench.experiment.samples import Arithmetic
from workbench.experiment.spec import Variant
from workbench.experiment.switches import SWITCHES
from workbench.results import graphs
from workbench.runner.run import Run
from workbench.runner.worker import Worker, WorkerError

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
    if variant.backend == "ort":
        with run.optional(index, "The memory split"):
            _split_memory(run, index).close()
        with run.optional(index, "The operator profile"):
            _profile_ort(run, index, steps)
    else:
        worker = None
        with run.optional(index, "The memory split"):
            worker = _split_memory(run, index)
        with (
            run.optional(index, "The operator profile"),
            worker or run.start(index, "profiling", profiled=True)[0] as worker,
        ):
            run.show(index, stage="profiling")
            worker.call("skip_to", PROFILE_STEP)
            run.update_variant(index, operators=worker.call("profile_torch", steps, trace))
    measured = run.measured(index)
    if measured.timeline and measured.operators:
        fields = {name: getattr(measured, name) for name in ("timeline", "operators", "device_usage")}
        run.cache.put(variant, "profile", fields, [trace])


def _count_arithmetic(run: Run, index: int) -> None:
    if (kept := run.cache.read("arithmetic")) is None:
        with run.spawn(index, "counting arithmetic", Variant(name="eager", backend="eager")) as worker:
            kept = run.cache.settled("arithmetic", worker.call("arithmetic").model_dump())
    run.update(arithmetic=Arithmetic.model_validate(kept))


def _split_memory(run: Run, index: int) -> Worker:
    variant = run.variant(index)
    if variant.backend == "ort":  # A pool of ORT's own would hide its tensors from malloc's count, or from torch's.
        on_cuda = run.experiment.device.startswith("cuda")
        counted = {"use_external_gpu_allocator": True} if on_cuda else {"enable_cpu_mem_arena": False}
        variant = variant.model_copy(update={"switches": variant.switches | counted})
    worker, _ = run.start(index, "splitting memory", variant, profiled=True)
    if run.experiment.device == "ort":
        run.update_variant(index, device_usage=worker.call("device_usage"))
    else:
        worker.call("train", 1)
    worker.call("skip_to", SPLIT_STEP)
    run.update_variant(index, timeline=worker.call("timeline"))
    return worker


def _profile_ort(run: Run, index: int, steps: int) -> None:
    folder = Path(tempfile.mkdtemp(dir=run.scratch))
    worker, _ = run.start(index, "profiling", graph_dir=folder, profile_prefix=folder / "profile", profiled=True)
    with worker:
        worker.call("skip_to", PROFILE_STEP)
        worker.call("passes", steps + 1)
        execution = graphs.load(worker.call("graph_files")["execution"])
        profile = worker.call("end_ort_profile")
    operators = graphs.read_ort_profile(profile, execution, steps, run.folder.trace(index))
    run.update_variant(index, operators=tuple(operators))
    shutil.rmtree(folder)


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
