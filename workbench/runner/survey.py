"""The first pass: each variant's set-up, a first look at its speed, its peak memory and its graphs."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from workbench.errors import InputError
from workbench.experiment.observations import OrtReport
from workbench.results import graphs
from workbench.runner import parity, plan
from workbench.runner.run import Run
from workbench.runner.series import LiveSeries
from workbench.runner.worker import Worker, WorkerError

LEAST_STEPS, MOST_STEPS = 4, 64
"""The optimizer's state appears in the first step and ORT plans its memory in the second, so peaks need a few more."""
SURVEY_S = 2.0
_KEPT = ("first_step_s", "peaks", "ort", "graphs", "recompute_plans")


def survey(run: Run, series: LiveSeries) -> dict[int, parity.Evidence]:
    """Leaves the workers in `series` where they can go on as the training run, and returns what they recorded."""
    run.announce("Setting up each variant")
    if not os.access("/proc/self/clear_refs", os.W_OK) and not run.experiment.device.startswith("cuda"):
        run.note("This system cannot reset a process's peak memory, so the peak of steady steps includes set-up.")
    return _Survey(run, series).measure()


class _Survey:
    def __init__(self, run: Run, series: LiveSeries) -> None:
        self._run, self._series = run, series
        # With a number of steps, the peak is that of the whole run, so no earlier comparison knows it.
        self._kept: dict[int, dict[str, Any] | None] = {
            index: None
            if run.experiment.steps
            else run.cache.get(run.variant(index), "setup", run.folder.variant(index))
            for index in run.live
        }
        self._graph_files: dict[int, dict[str, Path]] = {}
        self._in_turn = False
        self._records: set[int] = set()
        self._recorded: dict[int, parity.Evidence] = {}

    def measure(self) -> dict[int, parity.Evidence]:
        run = self._run
        for index in run.live:
            if self._series.workers and not run.has_room_for(1.5):
                self._make_room()
            with run.failing(index):
                self._set_up(index)
        self._take_steps()
        if self._in_turn or self._series.step > (run.experiment.steps or MOST_STEPS):
            self._series.close()
        run.update(interleaved=not self._in_turn or run.fit_together(dict.fromkeys(run.live, 1.0)))
        run.save()
        return self._recorded

    def _make_room(self) -> None:
        self._take_steps()
        self._series.close()
        self._in_turn = True

    def _set_up(self, index: int) -> None:
        try:
            self._start(index)
        except WorkerError as error:
            others = self._series.workers.keys() - {index}
            if error.status != "out_of_memory" or not others:
                raise
            self._series.drop(index)
            self._make_room()  # It may fit alone.
            self._start(index)

    def _start(self, index: int) -> None:
        run, kept = self._run, self._kept[index]
        folder = None if kept else Path(tempfile.mkdtemp(dir=run.scratch))
        if recording := parity.recording_for(run, index):
            self._records.add(index)
        worker, started = run.start(index, "setting up", cold=not kept, graph_dir=folder, recording=recording)
        run.update_variant(index, threads=started.threads, first_step_s=started.first_step_s + started.saved_setup_s)
        if kept:
            run.reuse(index, kept, "setup", "memory", *["graphs"] * bool(kept["graphs"]))
        if started.saved_setup_s:
            run.reuse(index, {}, "export")
        if folder:
            self._keep_graph_files(index, worker)  # Before further steps: a new input shape makes ORT export again.
        self._series.add(index, worker, started)
        if not kept:
            run.update_variant(index, peaks=worker.call("peaks"))

    def _take_steps(self) -> None:
        run, series = self._run, self._series
        if not series.workers:
            return
        run.announce("Taking a first look at the speed")
        step_s, budget_s = [run.step_s[index] for index in series.workers], run.experiment.budget_s
        steps = min(round(min(SURVEY_S, budget_s / 4) / sum(step_s)), MOST_STEPS, run.experiment.steps or MOST_STEPS)
        steps = max(LEAST_STEPS, steps if run.experiment.steps else run.cache.settled("survey-steps", steps))
        steps = steps if run.experiment.steps else max(steps, run.checked_steps)
        pace, rounds = plan.pace(step_s, budget_s).within((steps - series.step) / 2), 0
        while series.step < steps and series.workers:
            series.take_round(pace.within(steps - series.step))
            if (rounds := rounds + 1) == (1 if sum(step_s) > SURVEY_S / 2 else 2):
                series.keep()
                run.publish()
        series.keep()
        for index, worker in series.workers.items():
            turns = run.measured(index).series[0].turns
            run.step_s[index] = min(sum(turn.step_ms) / len(turn.step_ms) for turn in turns) / 1000
            with run.failing(index):
                if not self._kept[index]:
                    self._conclude(index, worker)
                if index in self._records:
                    self._recorded[index] = parity.take_probes(run, index, worker)
                run.show(index, stage="waiting")

    def _conclude(self, index: int, worker: Worker) -> None:
        run = self._run
        run.update_variant(index, peaks=worker.call("peaks"))
        if (first := run.measured(index).ort) and worker.call("report").graph_count > first.graph_count:
            self._keep_graph_files(index, worker)  # A later batch has taken another branch.
        files = self._graph_files.get(index, {})
        try:
            summaries = {stage: graphs.summarize(graphs.load(path)) for stage, path in files.items()}
        except InputError as error:
            message = f"ORT wrote a graph that cannot be read. Is the disk of {run.scratch.parent} full? {error}"
            raise WorkerError("failed", message) from error
        with run.optional(index, "The graphs"):
            for path in files.values():
                shutil.copyfile(path, run.folder.variant(index) / path.name)
            run.update_variant(index, graphs=summaries)
        measured = run.measured(index)
        if not run.experiment.steps and measured.graphs == summaries:
            fields = {name: getattr(measured, name) for name in _KEPT}
            run.cache.put(run.variant(index), "setup", fields, list(files.values()))

    def _keep_graph_files(self, index: int, worker: Worker) -> None:
        report: OrtReport | None = worker.call("report")
        if report is None:
            return
        self._run.update_variant(index, ort=report, recompute_plans=tuple(graphs.recompute_plans(report.recompute_log)))
        if report.fallback_reason is None:
            folder = Path(tempfile.mkdtemp(dir=self._run.scratch))
            files = worker.call("graph_files").items()
            self._graph_files[index] = {
                stage: Path(shutil.copy(path, folder / f"{stage}.onnx")) for stage, path in files
            }
