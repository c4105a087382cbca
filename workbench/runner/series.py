"""One series while it runs: a worker for each variant, which take turns in random order and on the same batches."""

import math
import random
from collections.abc import Sequence

from workbench.experiment.protocol import Started
from workbench.experiment.samples import Curve, Series, Steps
from workbench.results.analysis.timing import WARM_UP_FACTOR, warm_up_of
from workbench.runner.plan import Pace
from workbench.runner.run import Run
from workbench.runner.worker import Worker

_order = random.SystemRandom()  # It must not repeat from one run to the next, whatever the user seeds.


class LiveSeries:
    """`keeps_curve` marks the training run, whose losses and weights are kept."""

    def __init__(self, run: Run, keeps_curve: bool = False) -> None:
        self._run, self.keeps_curve = run, keeps_curve
        self._workers: dict[int, Worker] = {}
        self._series: dict[int, tuple[int, list[Steps]]] = {}
        self._curves: dict[int, tuple[list[float], list[float]]] = {}
        self.number = 0
        """Its place among each variant's series."""
        self.step = 0
        """How many steps each worker has taken."""

    @property
    def workers(self) -> dict[int, Worker]:
        return {index: worker for index, worker in self._workers.items() if index in self._run.live}

    def add(self, index: int, worker: Worker, started: Started, warm_up: bool = True) -> None:
        """Take in a worker that has taken its first step. The second is not timed either."""
        self._workers[index], self._curves[index] = worker, ([started.loss], [started.first_step_s * 1000])
        self._series[index], self.step = (1 + warm_up, []), 1 + warm_up
        if warm_up:
            self._run.step_s.setdefault(index, self._train(index, Pace(0, 1)).step_ms[0] / 1000)

    def launch(self, indices: Sequence[int], number: int) -> None:
        """Start fresh workers, and warm them up for as long as the first series showed to be needed."""
        run, self.number = self._run, number
        limit = run.experiment.steps or math.inf
        # A process's speed can depend on whether it started before or after another, so the order alternates.
        for index in indices[:: -1 if number % 2 else 1]:
            with run.failing(index):
                self.add(index, *run.start(index, "timing"), warm_up=limit > 1 or not self.keeps_curve)
        if not self.keeps_curve:
            self._warm_up(limit)

    def take_round(self, pace: Pace) -> float:
        """Returns the seconds that were timed."""
        timed_s = 0.0
        for index in _order.sample(list(self.workers), len(self.workers)):
            with self._run.failing(index):
                turn = self._train(index, pace)
                self._series[index][1].append(turn)
                timed_s += sum(turn.step_ms) / 1000
        self.step += pace.lead_in + pace.timed
        return timed_s

    def keep(self) -> None:
        """Put the turns so far into the record."""
        for index, (untimed, turns) in self._series.items():
            earlier = self._run.measured(index).series[: self.number]
            missed = (Series(untimed_steps=0),) * (self.number - len(earlier))
            later = self._run.measured(index).series[self.number + 1 :]
            own = Series(untimed_steps=untimed, turns=tuple(turns))
            self._run.update_variant(index, series=(*earlier, *missed, own, *later))
            if self.keeps_curve:
                losses, step_ms = self._curves[index]
                self._run.update_variant(index, curve=Curve(losses=tuple(losses), step_ms=tuple(step_ms)))

    def drop(self, index: int) -> None:
        if worker := self._workers.pop(index, None):
            worker.close()
        self._series.pop(index, None)

    def close(self) -> None:
        self.keep()
        self._series.clear()
        while self._workers:
            self._workers.popitem()[1].close()

    def _warm_up(self, limit: float) -> None:
        run = self._run
        needs = {index: warm_up_of(run.measured(index).series[0]) for index in run.live}
        same_start = int(min(max((steps for steps, _ in needs.values()), default=0), limit))
        for index, worker in self.workers.items():
            (steps, steady_ms), done = needs[index], self.step
            with run.failing(index):
                while done < min(steps, limit - 1):
                    done += 1
                    if self._train(index, Pace(0, 1)).step_ms[0] < WARM_UP_FACTOR * steady_ms:
                        break
                self._series[index] = (done, [])
                worker.call("skip_to", same_start)  # However long each took, all go on from the same batch.

    def _train(self, index: int, pace: Pace) -> Steps:
        steps: Steps
        steps, curve = self._workers[index].call("train", pace.timed, pace.lead_in)
        shown: dict[str, object] = {"samples_per_s": steps.samples / sum(steps.step_ms) * 1000}
        if self.keeps_curve:
            self._curves[index][0].extend(curve.losses)
            self._curves[index][1].extend(curve.step_ms)
            shown["losses"] = self._curves[index][0]
        self._run.show(index, **shown)
        return steps
