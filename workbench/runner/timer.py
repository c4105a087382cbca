"""The timing pass. docs/method.md explains why it is arranged like this.

Each process runs a little faster or slower than another for as long as it lives. So timing runs in *series*, each
with a fresh worker for every variant. One of them is the training run, whose losses and weights are kept.
The machine's speed drifts too, so a series consists of *rounds*: one short *turn* of each variant, in random order.
"""

import contextlib
import math
import time
from collections.abc import Iterator
from statistics import median

from workbench.experiment.spec import DEFAULT_BUDGET_S
from workbench.results.analysis.timing import Rounds
from workbench.results.analysis.variants import comparable
from workbench.runner import plan, weights
from workbench.runner.outside_load import NOTICEABLE_SHARE, OutsideLoad
from workbench.runner.run import Run
from workbench.runner.series import LiveSeries
from workbench.words import percent

LONG_RUN_S = 10.0
"""A training run that is longer pauses once for two short series, so that it has an interval if it is cancelled."""


class Timer:
    def __init__(self, run: Run) -> None:
        self._run, self._steps = run, run.experiment.steps
        self._budget_s = min(run.experiment.budget_s, max(0.01, 0.5 * run.left_s))
        if self._steps:  # The other series then only serve the interval, and take no longer than the training run.
            self._budget_s = min(DEFAULT_BUDGET_S, max(self._steps, 3) * sum(self._step_s))
        self._launches_s: list[float] = []
        self._spent_s = 0.0
        self._taken = 0
        """How many this timer has taken."""
        self._outside = OutsideLoad()

    def measure(self, training: LiveSeries) -> None:
        """`training` holds the survey's workers, if they could be kept."""
        run = self._run
        if self._steps is None:
            surveyed = (turn for index in run.live for turn in run.measured(index).series[0].turns)
            self._spent_s = sum(sum(turn.step_ms) for turn in surveyed) / 1000
        launch_s = sum(run.launch_s[index] for index in run.live)
        if run.record.interleaved and plan.takes_one_series(self._step_s, self._budget_s, launch_s, self._steps):
            run.update(timing_rule="one_series")
        share_s = max(self._budget_s / self._series_count(), min(plan.FIRST_SERIES_S, self._budget_s / 4))
        share_s = self._budget_s if self._is_one_series else share_s
        share_s = math.inf if self._steps else share_s - self._spent_s
        run.announce("Training" if self._steps else "Timing: series 1")
        self._taken = 1
        for series in [training] if training.workers else self._launched(training):
            self._train(series, share_s)
        run.save()
        if not (self._is_one_series and self._has_interval()):
            self._add_series(stop_when_settled=True)
        self._finish()

    def refine(self) -> None:
        """The whole budget is spent, since it was asked for."""
        self._add_series(stop_when_settled=False)
        for index in self._run.live:
            if self._run.measured(index).status == "ok":  # It may have fallen back since.
                self._run.finish(index)
        self._finish()

    @property
    def _is_one_series(self) -> bool:
        return self._run.record.timing_rule == "one_series"

    @property
    def _step_s(self) -> list[float]:
        return [self._run.step_s[index] for index in self._run.live or self._run.step_s]

    @property
    def _launch_s(self) -> float:
        """What it takes to start a series. The survey's launches were cold, so at first this is a guess."""
        guess_s = sum(min(self._run.launch_s.get(index, 1.0), 0.5) for index in self._run.live) + 2 * sum(self._step_s)
        return median(self._launches_s or [guess_s])

    def _train(self, series: LiveSeries, share_s: float) -> None:
        run = self._run
        if self._steps:
            self._take_rounds(series, LONG_RUN_S, exact=True)
            has_room = run.record.interleaved and run.fit_together(dict.fromkeys(run.live, 1.0))
            if series.step < self._steps and has_room and not self._is_one_series:
                self._add_series(stop_when_settled=False, until=3)
                run.announce("Training")
            self._take_rounds(series, math.inf, exact=True)
        elif self._is_one_series:
            self._take_the_only_series(series, share_s)
        else:
            self._take_rounds(series, share_s * self._part(series))
        for index, worker in series.workers.items():
            with run.failing(index):
                if self._steps:  # A longer run has met longer batches.
                    both = zip(run.measured(index).peaks, worker.call("peaks"), strict=True)
                    run.update_variant(index, peaks=tuple(max(two, key=lambda p: p.steady_bytes) for two in both))
                self._note_fallback(series, index)
                run.update(workload=worker.call("workload"))
                weights.save(run, index, worker)
                if self._steps:
                    run.update_variant(index, evaluation=worker.call("evaluate"))
        series.close()

    def _take_the_only_series(self, series: LiveSeries, share_s: float) -> None:
        """It ends at half or three quarters of its time if the verdicts are settled by then."""
        end_s = self._spent_s + share_s
        for spared in (0.5, 0.25, 0.0):
            self._take_rounds(series, end_s - spared * share_s - self._spent_s, least=0)
            if self._rounds().is_settled(self._run.experiment.min_speedup):
                return
        for _ in range(3 * plan.USEFUL_ROUNDS):  # Warm-up and outliers may have left too few for an interval.
            if not self._has_interval():
                self._take_rounds(series, 0.0)

    def _add_series(self, stop_when_settled: bool, until: float = math.inf) -> None:
        run = self._run
        while run.live and self._taken < until:
            count, left_s = self._series_count(), self._budget_s - self._spent_s
            rounds = self._rounds()
            if len(rounds) >= 2 and self._taken and (self._taken >= count or left_s < self._round_s()):
                break
            if self._taken >= count + 2 or (stop_when_settled and rounds.is_settled(run.experiment.min_speedup)):
                break
            if len(rounds) >= 2 and run.left_s < 2 * (self._launch_s + self._round_s()):
                break
            run.announce(f"Timing: series {self._taken + 1} of at most {max(count, self._taken + 1)}")
            share_s = left_s / max(1, count - self._taken)
            with contextlib.closing(LiveSeries(run)) as fresh:
                for series in self._launched(fresh):
                    least = plan.least_rounds(self._step_s, sum(run.launch_s.get(index, 0.0) for index in run.live))
                    self._take_rounds(series, share_s * self._part(series), least=least)
                    for index in series.workers:
                        with run.failing(index):
                            self._note_fallback(series, index)
            self._taken += 1
            run.save()

    def _launched(self, series: LiveSeries) -> Iterator[LiveSeries]:
        """The series with all variants or, where they do not fit in memory together, with each in turn."""
        run, launch_s = self._run, 0.0
        number = max(len(measured.series) for measured in run.record.variants)
        for group in [run.live] if run.record.interleaved else [[index] for index in run.live]:
            began = time.monotonic()
            series.launch(group, number)
            launch_s += time.monotonic() - began
            yield series
            series.close()
        self._launches_s.append(launch_s)

    def _take_rounds(self, series: LiveSeries, share_s: float, exact: bool = False, least: int = 1) -> None:
        """Until the share is spent. A series takes `least` rounds anyway; with `exact`, it ends at the last step."""
        run, spent_s, round_s = self._run, 0.0, 0.0
        last = max(self._steps, 0 if exact else series.step + 1) if self._steps else math.inf
        with self._outside.watching([worker.pid for worker in series.workers.values()]):
            while series.workers and series.step < last and (least > 0 or spent_s + round_s / 2 <= share_s):
                least -= 1
                round_s = series.take_round(plan.pace(self._step_s, self._budget_s).within(last - series.step))
                spent_s += round_s
                self._spent_s += 0.0 if exact else round_s
                self._expect((last - series.step) * sum(self._step_s) if exact else 0.0)
                if run.is_due():
                    series.keep()
                    run.save()
        series.keep()

    def _note_fallback(self, series: LiveSeries, index: int) -> None:
        """ORT may give up, or leave more of the model to PyTorch, at any step."""
        first = self._run.measured(index).ort
        if first and first.fallback_reason is None:
            report = series.workers[index].call("report")
            later = {name: getattr(report, name) for name in ("fallback_reason", "ort_share", "in_pytorch")}
            if report.fallback_reason is not None or series.keeps_curve:
                self._run.update_variant(index, ort=first.model_copy(update=later))

    def _rounds(self) -> Rounds:
        return Rounds.of(self._run.record, comparable(self._run.record) or self._run.live[:1])

    def _has_interval(self) -> bool:
        return bool(len(rounds := self._rounds())) and rounds.estimate(0).has_margin

    def _series_count(self) -> int:
        return plan.series_count(self._step_s, self._budget_s, self._launch_s)

    def _round_s(self) -> float:
        return sum(self._step_s) * plan.pace(self._step_s, self._budget_s).timed

    def _part(self, series: LiveSeries) -> float:
        return sum(self._run.step_s[index] for index in series.workers) / (sum(self._step_s) or 1)

    def _expect(self, training_s: float) -> None:
        left_s = max(0.0, self._budget_s - self._spent_s)
        launches_s = 0.0 if self._is_one_series else plan.LAUNCH_SHARE * left_s + 2 * self._launch_s
        self._run.expect(training_s + left_s + launches_s)

    def _finish(self) -> None:
        if self._outside.share > NOTICEABLE_SHARE:
            self._run.note(
                f"Other programs took {percent(self._outside.share)} of the cores during timing. The variants shared "
                "that load, but backends do not suffer from it alike. For figures of an idle machine, run this again."
            )
        self._run.save()
