"""The passes that say why: where memory and time go, and what each switch changed. None of them is timed."""

import shutil
import tempfile
from pathlib import Path

from workbench.experiment.base import Value
from workbench.experiment.record import Execution
from workbench.experiment.spec import Variant
from workbench.experiment.switches import SWITCHES
from workbench.results import graphs
from workbench.runner.run import Run
from workbench.runner.worker import Worker, WorkerError

SPLIT_STEP, PROFILE_STEP = 5, 6
"""Whose batches every backend is measured on, since batches can differ in size. Both lie beyond the survey's."""


def profiled_steps(run: Run) -> int:
    """The same for all variants, so it goes by the first one surveyed."""
    return 3 if next(iter(run.step_s.values())) < 0.5 else 1


def inspect_torch(run: Run, index: int, worker: Worker) -> None:
    """PyTorch's backends need no special set-up for this, so the survey's worker does it last."""
    with run.optional(index, "The memory split"):
        worker.call("skip_to", SPLIT_STEP)
        run.update_variant(index, timeline=worker.call("timeline"))
    with run.optional(index, "The operator profile"):
        run.show(index, stage="profiling")
        if worker.closed:
            worker, _ = run.start(index, "profiling")
        with worker:
            worker.call("skip_to", PROFILE_STEP)
            operators = worker.call("profile_torch", profiled_steps(run), run.folder.trace(index))
        run.update_variant(index, operators=operators)


def inspect_ort(run: Run) -> None:
    run.announce("Finding out where time and memory go")
    variants = [index for index in run.live if "execution" in run.measured(index).graphs]
    known = {_key(run.variant(index).switches): _execution(run, index) for index in variants}
    for done, index in enumerate(variants):
        run.expected_s = lambda left=variants[done:]: expected_s(run, left)  # type: ignore[misc]
        with run.optional(index, "The memory split"):
            _split_memory(run, index)
        with run.optional(index, "The operator profile"):
            _profile(run, index)
        for name in run.variant(index).switches:
            with run.optional(index, f"The effect of {name}"):
                _leave_out(run, index, name, known)
        run.show(index, stage="done")
        run.save()


def expected_s(run: Run, variants: list[int]) -> float:
    return sum(
        (2 + len(run.variant(index).switches)) * run.launch_s[index] + 5 * run.step_s[index]
        for index in variants
        if run.variant(index).backend == "ort"
    )


def _split_memory(run: Run, index: int) -> None:
    variant = run.variant(index)
    if not run.experiment.device.startswith("cuda"):  # The arena would hide ORT's tensors from malloc's count.
        variant = variant.model_copy(update={"switches": variant.switches | {"enable_cpu_mem_arena": False}})
    worker, _ = run.start(index, "splitting memory", variant)
    with worker:
        worker.call("train", 1)
        worker.call("skip_to", SPLIT_STEP)
        run.update_variant(index, timeline=worker.call("timeline"))


def _profile(run: Run, index: int) -> None:
    steps = profiled_steps(run)
    folder = Path(tempfile.mkdtemp(dir=run.scratch))
    worker, _ = run.start(index, "profiling", graph_dir=folder, profile_prefix=folder / "profile")
    with worker:
        worker.call("skip_to", PROFILE_STEP)
        worker.call("passes", steps + 1)
        execution = graphs.load(worker.call("graph_files")["execution"])
        profile = worker.call("end_ort_profile")
    operators = graphs.read_ort_profile(profile, execution, steps, run.folder.trace(index))
    run.update_variant(index, operators=tuple(operators))
    shutil.rmtree(folder)


def _leave_out(run: Run, index: int, name: str, known: dict[object, Execution]) -> None:
    """Find out what the variant executes without one of its switches."""
    variant = run.variant(index)
    if SWITCHES[name].shows_in == "nothing":
        return
    rest = {other: value for other, value in variant.switches.items() if other != name}
    if _key(rest) not in known:
        known[_key(rest)] = observe(run, index, variant.model_copy(update={"switches": rest}), f"trying without {name}")
    run.update_variant(index, without=run.measured(index).without | {name: known[_key(rest)]})


def observe(run: Run, index: int, variant: Variant, purpose: str) -> Execution:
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


def _key(switches: dict[str, Value]) -> object:
    return frozenset(switches.items())
