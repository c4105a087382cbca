"""A greedy search: each candidate takes turns with the best one so far, and replaces it if it is clearly better."""

import random
import shutil
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Literal

from workbench import machine
from workbench.experiment.base import Value
from workbench.experiment.search import Candidate, Search
from workbench.experiment.spec import Variant
from workbench.experiment.switches import SWITCHES, format_variant
from workbench.results import graphs
from workbench.runner.run import Run
from workbench.runner.tuning import moves
from workbench.runner.worker import Worker, WorkerError

ORT = 1
"""The position of stock `ort` among the variants, under which the candidates' progress and logs appear."""
GAIN = 0.97
"""A candidate must be this much better. Below that, a short trial cannot tell, and fewer switches are worth more."""
ROUNDS, TURN_S = 3, 0.1


@dataclass(frozen=True)
class Trial:
    variant: Variant
    step_ms: float
    peak_bytes: int


class Searcher:
    def __init__(self, run: Run, search: Search) -> None:
        self._run, self._search = run, search
        self._trials: list[Trial] = []
        self._seen: dict[object, str] = {}
        self._best: tuple[Trial, Worker] | None = None
        self._has_loss_submodule = self._ran_out_of_memory = False

    def search(self) -> list[Variant]:
        """Search until the budget or the moves run out. Returns the variants with switches, the best first."""
        run, budget_s = self._run, self._run.experiment.budget_s
        began = time.monotonic()
        run.expected_s = lambda: max(0.0, began + budget_s - time.monotonic()) + 2 * min(budget_s, 20)
        self._try({})
        if self._best is None:
            self._try(moves.SMALLEST if self._ran_out_of_memory else moves.RESCUE)
        if self._best is None:
            return []
        # Memory that must be saved comes before speed.
        goal = "memory" if self._excess(self._best[0]) else self._search.goal
        waiting = moves.moves(run.record, goal, self._has_loss_submodule)
        trial_s = 1.3 * (time.monotonic() - began)
        while waiting and time.monotonic() + trial_s <= began + budget_s:
            started = time.monotonic()
            if self._try(moves.apply(self._best[0].variant.switches, waiting.pop(0))):
                trial_s = time.monotonic() - started
        self._update(untried=len(waiting))
        best, worker = self._best
        worker.close()
        ranked = [best, *sorted((trial for trial in self._trials if trial is not best), key=self._rank)]
        return [trial.variant for trial in ranked if trial.variant.switches]

    def _try(self, switches: dict[str, Value]) -> bool:
        """Returns whether the candidate got as far as being timed."""
        run = self._run
        variant = Variant(name=format_variant("ort", switches), backend="ort", switches=switches)
        if any(candidate.name == variant.name for candidate in self._search.candidates):
            return False
        run.announce(f"Trying {variant.name}")
        folder = Path(tempfile.mkdtemp(dir=run.scratch))
        worker = None
        try:
            if self._best and not self._room_beside(self._best[0]):
                self._best[1].close()
            worker, _ = run.start(ORT, "searching", variant, graph_dir=folder)
            if twin := self._twin_of(variant, worker):
                self._keep(variant, "duplicate", f"It executes the same graph in the same session as {twin}.")
                return False
            trial = self._measure(variant, worker)
            self._trials.append(trial)
            self._keep(variant, "over_cap" if self._excess(trial) else "measured", trial=trial)
            if self._best is None or self._beats(trial, self._best[0]):
                self._best, worker = (trial, worker), self._best[1] if self._best else None
            return True
        except WorkerError as error:
            self._ran_out_of_memory |= error.status == "out_of_memory"
            self._keep(variant, "failed", str(error))
            return False
        finally:
            if worker:
                worker.close()
            shutil.rmtree(folder, ignore_errors=True)

    def _room_beside(self, leader: Trial) -> bool:
        experiment = self._run.experiment
        if (free := machine.available_gpu_bytes(experiment.device)) is None:
            free = machine.available_bytes() // experiment.nproc
        return 1.3 * leader.peak_bytes < free

    def _twin_of(self, variant: Variant, worker: Worker) -> str | None:
        report = worker.call("report")
        self._has_loss_submodule |= report.has_loss_submodule
        graph = graphs.summarize(graphs.load(worker.call("graph_files")["execution"])).fingerprint
        # The session also records the settings of the graph's rewriters, which count only through the graph.
        in_session = {(n, v) for n, v in variant.switches.items() if SWITCHES[n].shows_in != "graph"}
        keys = [(graph, frozenset(in_session)), (graph, frozenset(report.session.items()))]
        if twin := next((self._seen[key] for key in keys if key in self._seen), None):
            return twin
        self._seen |= dict.fromkeys(keys, variant.name)
        return None

    def _measure(self, variant: Variant, worker: Worker) -> Trial:
        count = max(1, round(TURN_S * 1000 / _turn_ms(worker, 1)))
        if self._best is None or self._best[1].closed:
            step_ms = median(_turn_ms(worker, count) for _ in range(ROUNDS))
        else:
            best, rival = self._best
            ratios = []
            worker.call("skip_to", rival.call("skip_to", worker.call("skip_to", 0)))  # Both go on from the same batch.
            for _ in range(ROUNDS):
                times = {each: _turn_ms(each, count) for each in random.sample([worker, rival], 2)}
                ratios.append(times[worker] / times[rival])
            step_ms = best.step_ms * median(ratios)  # On the first trial's scale, whatever the machine does meanwhile.
        return Trial(variant, step_ms, max(peaks.steady_bytes for peaks in worker.call("peaks")))

    def _excess(self, trial: Trial) -> int:
        return max(0, trial.peak_bytes - (self._search.memory_cap_bytes or trial.peak_bytes))

    def _rank(self, trial: Trial) -> tuple[float, float]:
        return self._excess(trial), trial.step_ms if self._search.goal == "speed" else trial.peak_bytes

    def _beats(self, trial: Trial, best: Trial) -> bool:
        if self._excess(best) or self._excess(trial):
            return self._excess(trial) < self._excess(best)
        faster = trial.step_ms < GAIN * best.step_ms
        if self._search.goal == "speed":
            return faster
        return trial.peak_bytes < GAIN * best.peak_bytes or (faster and trial.peak_bytes < 1.01 * best.peak_bytes)

    def _keep(
        self,
        variant: Variant,
        outcome: Literal["measured", "duplicate", "failed", "over_cap"],
        detail: str = "",
        trial: Trial | None = None,
    ) -> None:
        candidate = Candidate(
            name=variant.name,
            outcome=outcome,
            detail=detail,
            step_ms=trial.step_ms if trial else None,
            peak_bytes=trial.peak_bytes if trial else None,
        )
        self._update(candidates=(*self._search.candidates, candidate))

    def _update(self, **fields: object) -> None:
        self._search = self._search.model_copy(update=fields)
        self._run.update(search=self._search)


def _turn_ms(worker: Worker, count: int) -> float:
    steps, _ = worker.call("train", count)
    return float(sum(steps.step_ms) / count)
