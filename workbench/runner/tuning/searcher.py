"""A greedy search: each candidate takes turns with the best one so far, and replaces it if it is clearly better."""

import random
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from statistics import median
from typing import Literal

from workbench import machine
from workbench.experiment.base import Value
from workbench.experiment.graph import GraphSummary
from workbench.experiment.search import Candidate, Search
from workbench.experiment.spec import DEFAULT_BUDGET_S, Variant
from workbench.experiment.switches import SWITCHES, format_variant, switches_of
from workbench.inputs.request import name_variants
from workbench.results import graphs
from workbench.results.analysis.failures import one_line
from workbench.runner.run import Run
from workbench.runner.tuning import moves
from workbench.runner.worker import Worker, WorkerError

ORT = 1
"""The position of stock `ort`, or of what stands in for it. The candidates' progress and logs appear under it."""
MOST_ROUNDS, TURN_S = 3, 0.1
HOPELESS_AFTER = (1.05, 1.0)
"""A candidate whose steps take this much of the leader's time after one round, or after two, gets no more."""
GAIN = 0.97
"""A candidate must be this much better. Below that, a short trial cannot tell, and fewer switches are worth more."""


@dataclass(frozen=True)
class Trial:
    variant: Variant
    step_ms: float
    peak_bytes: int


class Searcher:
    _hopeless_after: Sequence[float] = HOPELESS_AFTER

    def __init__(self, run: Run, search: Search) -> None:
        self._run, self._search = run, search
        self._trials: list[Trial] = []
        self._seen: dict[object, str] = {}
        self._best: tuple[Trial, Worker] | None = None
        self._operators: set[str] = set()
        self._rewrites: set[str] = set()
        self._weighs_memory = search.goal == "memory" or bool(search.memory_cap_bytes)
        self._end = time.monotonic() + run.experiment.budget_s
        run.expect(run.experiment.budget_s + 2 * min(run.experiment.budget_s, DEFAULT_BUDGET_S))

    def search(self, can_trace: bool) -> list[list[Variant]]:
        """Try each backend once, and then moves, until they or the budget run out.

        Returns the candidates in plain PyTorch, and those with a runtime. In each list the best comes first.
        """
        run = self._run
        for backend, starts in moves.starts(run.record, ORT, can_trace).items():
            for start in starts:
                if not any(trial.variant.backend == backend for trial in self._trials):
                    self._try(backend, start)
        if self._best is None:
            return []
        # Memory that must be saved comes before speed.
        goal = "memory" if _excess(self._search, self._best[0]) else self._search.goal
        waiting = list(filter(self._taking, moves.moves(run.record, goal, self._operators, self._rewrites, can_trace)))
        self._try_moves(waiting, lambda move: ranked(self._search, self._taking(move))[0].variant)
        in_pytorch = [trial for trial in self._trials if trial.variant.backend == "eager"]
        groups = in_pytorch, [trial for trial in self._trials if trial not in in_pytorch]
        return [[trial.variant for trial in ranked(self._search, group)] for group in groups if group]

    def _try_moves(self, waiting: list[moves.Move], base_for: Callable[[moves.Move], Variant]) -> None:
        """As many as the budget has room for. Then the last worker goes."""
        trial_s = 0.0
        while True:
            self._update(untried=len(waiting), untried_changes=tuple(map(moves.text_of, waiting)))
            if not waiting or (started := time.monotonic()) + trial_s > self._end:
                break
            self._try_move(base_for(waiting[0]), waiting.pop(0))
            trial_s = time.monotonic() - started
        if self._best:
            self._best[1].close()

    def _try_move(self, base: Variant, move: moves.Move) -> None:
        self._try(base.backend, moves.apply(base.backend, base.switches, move, self._run.experiment.device))

    def _taking(self, move: moves.Move) -> list[Trial]:
        return [trial for trial in self._trials if move.keys() <= switches_of(trial.variant.backend).keys()]

    def _try(self, backend: str, switches: dict[str, Value]) -> None:
        run = self._run
        (variant,) = name_variants([format_variant(backend, switches)])
        if any(candidate.name == variant.name for candidate in self._search.candidates):
            return
        run.announce(f"Trying {variant.name}")
        if self._best and not self._room_beside(self._best[0]):
            self._best[1].close()
        worker = None
        try:
            with tempfile.TemporaryDirectory(dir=run.scratch) as folder:
                worker, started = run.start(ORT, "searching", variant, graph_dir=Path(folder))
                if same := self._duplicate_of(variant, worker):
                    detail = f"It executes the same graph in the same session as {same}."
                    self._keep(variant, "duplicate", detail, same_as=same)
                    return
                # Preparing a graph leaves memory behind, and the other candidates' peaks are without it.
                if not started.saved_setup_s and self._weighs_memory:
                    worker.close()
                    worker, _ = run.start(ORT, "searching", variant, graph_dir=Path(folder))
                self._judge(variant, worker)
        except WorkerError as error:
            if self._best and not self._best[1].closed and run.is_crowded(error):
                self._best[1].close()
                self._try(backend, switches)
            else:
                self._keep(variant, "failed", str(error))
        finally:
            if worker and not (self._best and worker is self._best[1]):
                worker.close()

    def _judge(self, variant: Variant, worker: Worker) -> None:
        trial = self._measure(variant, worker)
        self._trials.append(trial)
        self._keep(variant, "over_cap" if _excess(self._search, trial) else "measured", trial=trial)
        if self._best is None or self._takes_the_lead(trial, self._best[0]):
            if self._best:
                self._best[1].close()
            self._best = trial, worker

    def _takes_the_lead(self, trial: Trial, leader: Trial) -> bool:
        return beats(self._search, trial, leader)

    def _saw_graph(self, summary: GraphSummary, _file: Path) -> None:
        self._operators.update(summary.operators)

    def _room_beside(self, leader: Trial) -> bool:
        experiment = self._run.experiment
        if (free := machine.available_gpu_bytes(experiment.device)) is None:
            free = machine.available_bytes() // experiment.nproc
        return not self._run.takes_turns and 1.3 * leader.peak_bytes < free

    def _duplicate_of(self, variant: Variant, worker: Worker) -> str | None:
        report = worker.call("report")
        if report and report.fallback_reason is not None:
            raise WorkerError("fell_back", f"PyTorch would run the model. {one_line(report.fallback_reason)}")
        self._rewrites.update(report.rewrites if report else ())
        if not (report and (executed := worker.call("graph_files").get("execution"))):
            return None
        summary = graphs.summarize(graphs.load(executed))
        self._saw_graph(summary, executed)
        graph = summary.fingerprint
        # The session also records the settings of the graph's rewriters, which count only through the graph.
        in_session = {(n, v) for n, v in variant.switches.items() if SWITCHES[n].shows_in != "graph"}
        keys = [(graph, frozenset(in_session)), (graph, frozenset(report.session.items()))]
        if same := next((name for key in keys if (name := self._seen.get(key)) not in (None, variant.name)), None):
            return same
        self._seen |= dict.fromkeys(keys, variant.name)
        return None

    def _measure(self, variant: Variant, worker: Worker) -> Trial:
        count = max(1, round(TURN_S * 1000 / _turn_ms(worker, 1)))
        if self._best is None or self._best[1].closed:
            step_ms = median(_turn_ms(worker, count) for _ in range(MOST_ROUNDS))
        else:
            best, rival = self._best
            ratios = []
            worker.call("skip_to", rival.call("skip_to", worker.call("skip_to", 0)))  # Both go on from the same batch.
            for hopeless in (*self._hopeless_after, 0.0):
                times = {each: _turn_ms(each, count) for each in random.SystemRandom().sample([worker, rival], 2)}
                ratios.append(times[worker] / times[rival])
                if median(ratios) > hopeless:
                    break
            step_ms = best.step_ms * median(ratios)  # On the first trial's scale, whatever the machine does meanwhile.
        return Trial(variant, step_ms, max(peaks.steady_bytes for peaks in worker.call("peaks")))

    def _keep(
        self,
        variant: Variant,
        outcome: Literal["measured", "duplicate", "failed", "over_cap"],
        detail: str = "",
        trial: Trial | None = None,
        same_as: str = "",
    ) -> None:
        candidate = Candidate(
            name=variant.name,
            outcome=outcome,
            detail=detail,
            same_as=same_as,
            step_ms=trial.step_ms if trial else None,
            peak_bytes=trial.peak_bytes if trial else None,
        )
        self._update(candidates=(*self._search.candidates, self._described(candidate)))

    def _described(self, candidate: Candidate) -> Candidate:
        return candidate

    def _update(self, **fields: object) -> None:
        self._search = self._search.model_copy(update=fields)
        self._run.update(search=self._search)


def _turn_ms(worker: Worker, count: int) -> float:
    steps, _ = worker.call("train", count)
    return float(sum(steps.step_ms) / count)


def _excess(search: Search, trial: Trial) -> int:
    """By how much it is over the memory cap."""
    return max(0, trial.peak_bytes - (search.memory_cap_bytes or trial.peak_bytes))


def beats(search: Search, trial: Trial, leader: Trial) -> bool:
    if _excess(search, leader) or _excess(search, trial):
        return _excess(search, trial) < _excess(search, leader)
    faster = trial.step_ms < GAIN * leader.step_ms
    if search.goal == "speed":
        return faster
    return trial.peak_bytes < GAIN * leader.peak_bytes or (faster and trial.peak_bytes < 1.01 * leader.peak_bytes)


def ranked(search: Search, trials: Sequence[Trial]) -> list[Trial]:
    """The leader, which is the last to have beaten the one before it, then those that would stand in for it."""
    leader = reduce(lambda leader, trial: trial if beats(search, trial, leader) else leader, trials)

    def rank(trial: Trial) -> tuple[float, float]:
        return _excess(search, trial), trial.step_ms if search.goal == "speed" else trial.peak_bytes

    return [leader, *sorted((trial for trial in trials if trial is not leader), key=rank)]
