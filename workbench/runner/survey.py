"""The first pass: each variant alone, for its set-up time, its peak memory and its graphs."""

import os

from workbench.errors import InputError
from workbench.experiment.observations import OrtReport
from workbench.results import graphs
from workbench.runner import evidence
from workbench.runner.run import Run
from workbench.runner.worker import Worker, WorkerError

STEADY_STEPS = 3
"""The optimizer's state appears in the first step and ORT plans its memory in the second, so peaks need a few more."""


def survey(run: Run) -> None:
    run.announce("Setting up each variant and measuring its memory")
    if not os.access("/proc/self/clear_refs", os.W_OK) and not run.experiment.device.startswith("cuda"):
        run.note("This system cannot reset a process's peak memory, so the peak of steady steps includes set-up.")
    for index in run.live:
        with run.failing(index):
            _survey_variant(run, index)
        run.save()


def _survey_variant(run: Run, index: int) -> None:
    is_ort = run.variant(index).backend == "ort"
    worker, started = run.start(index, "setting up", graph_dir=run.folder.variant(index) if is_ort else None)
    with worker:
        run.update_variant(index, first_step_s=started.first_step_s, threads=started.threads)
        run.show(index, stage="measuring memory")
        if is_ort:
            _keep_graphs(run, index, worker)  # Before further steps: a new input shape makes ORT export again.
        step_ms = [worker.call("train", 1)[0].step_ms[0] for _ in range(STEADY_STEPS)]
        run.step_s[index] = min(step_ms) / 1000
        run.update_variant(index, peaks=worker.call("peaks"))
        if run.experiment.device == "ort":
            run.update_variant(index, device_usage=worker.call("device_usage"))
        if not is_ort:
            evidence.inspect_torch(run, index, worker)
    run.show(index, stage="waiting")


def _keep_graphs(run: Run, index: int, worker: Worker) -> None:
    report: OrtReport = worker.call("report")
    run.update_variant(index, ort=report)
    if report.fallback_reason is not None:
        return
    try:
        summaries = {stage: graphs.summarize(graphs.load(path)) for stage, path in worker.call("graph_files").items()}
    except InputError as error:
        raise WorkerError("failed", f"ORT wrote a graph that cannot be read. Is the disk full? {error}") from error
    run.update_variant(index, graphs=summaries, recompute_plans=tuple(graphs.recompute_plans(report.recompute_log)))
