"""The timing pass. docs/method.md explains why it is arranged like this.

Each process runs a little faster or slower than its twin for as long as it lives. So timing runs in *series*, each with
a fresh worker for every variant. One of them is the training run, whose losses and weights are kept.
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
from workbench.runner.lineup import Lineup
from workbench.runner.outside_load import NOTICEABLE_SHARE, OutsideLoad
from workbench.runner.run import Run
from workbench.words import percent

LONG_RUN_S = 10.0
"""A training run that is longer pauses once for two short series, so that it has an interval if it is cancelled."""


class Timer:
    def __init__(self, run: Run) -> None:
        self._run, self._steps = run, run.experiment.steps
        self._budget_s = run.experiment.budget_s
        if self._steps:  # The other series then only serve the interval, and take no longer than the training run.
            self._budget_s = min(DEFAULT_BUDGET_S, max(self._steps, 3) * sum(self._step_s))
        self._launches_s: list[float] = []
        self._spent_s = 0.0
        self._series = 0
        """How many this timer has taken."""
        self._outside = OutsideLoad()

    def measure(self, training: Lineup) -> None:
        """`training` holds the survey's workers, if they could be kept."""
        run = self._run
        if self._steps is None:
            surveyed = (turn for index in run.live for turn in run.measured(index).series[0].turns)
            self._spent_s = sum(sum(turn.step_ms) for turn in surveyed) / 1000
        share_s = max(self._budget_s / self._series_count(), min(plan.FIRST_SERIES_S, self._budget_s / 4))
        share_s = math.inf if self._steps else share_s - self._spent_s
        run.announce("Training" if self._steps else "Timing: series 1")
        self._series = 1
        for lineup in [training] if training.workers else self._launched(training):
            self._train(lineup, share_s)
        run.save()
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
    def _step_s(self) -> list[float]:
        return [self._run.step_s[index] for index in self._run.live or self._run.step_s]

    @property
    def _launch_s(self) -> float:
        """What it takes to start a series. The survey's launches were cold, so at first this is a guess."""
        guess_s = sum(min(self._run.launch_s.get(index, 1.0), 0.5) for index in self._run.live) + 2 * sum(self._step_s)
        return median(self._launches_s or [guess_s])

    def _train(self, lineup: Lineup, share_s: float) -> None:
        run = self._run
        if self._steps:
            self._take_rounds(lineup, LONG_RUN_S, exact=True)
            if lineup.step < self._steps and run.record.interleaved and run.fit_together(dict.fromkeys(run.live, 1.0)):
                self._add_series(stop_when_settled=False, until=3)
                run.announce("Training")
            self._take_rounds(lineup, math.inf, exact=True)
        else:
            self._take_rounds(lineup, share_s * self._part(lineup))
        for index, worker in lineup.workers.items():
            with run.failing(index):
                if self._steps:  # A longer run has met longer batches.
                    both = zip(run.measured(index).peaks, worker.call("peaks"), strict=True)
                    run.update_variant(index, peaks=tuple(max(two, key=lambda p: p.steady_bytes) for two in both))
                self._note_fallback(lineup, index)
                weights.save(run, index, worker)
                if self._steps:
                    run.update_variant(index, evaluation=worker.call("evaluate"))
        lineup.close()

    def _add_series(self, stop_when_settled: bool, until: float = math.inf) -> None:
        run = self._run
        while run.live and self._series < until:
            count, left_s = self._series_count(), self._budget_s - self._spent_s
            rounds = self._rounds()
            if len(rounds) >= 2 and self._series and (self._series >= count or left_s < self._round_s()):
                break
            if self._series >= count + 2 or (stop_when_settled and rounds.is_settled()):
                break
            run.announce(f"Timing: series {self._series + 1} of at most {max(count, self._series + 1)}")
            share_s = left_s / max(1, count - self._series)
            with contextlib.closing(Lineup(run)) as series:
                for lineup in self._launched(series):
                    least = plan.least_rounds(self._step_s, sum(run.launch_s[index] for index in run.live))
                    self._take_rounds(lineup, share_s * self._part(lineup), least=least)
                    for index in lineup.workers:
                        with run.failing(index):
                            self._note_fallback(lineup, index)
            self._series += 1
            run.save()

    def _launched(self, lineup: Lineup) -> Iterator[Lineup]:
        """The lineup with all variants or, where they do not fit in memory together, with each in turn."""
        run, launch_s = self._run, 0.0
        number = max(len(measured.series) for measured in run.record.variants)
        for group in [run.live] if run.record.interleaved else [[index] for index in run.live]:
            began = time.monotonic()
            lineup.launch(group, number)
            launch_s += time.monotonic() - began
            yield lineup
            lineup.close()
        self._launches_s.append(launch_s)

    def _take_rounds(self, lineup: Lineup, share_s: float, exact: bool = False, least: int = 1) -> None:
        """Until the share is spent. A series takes `least` rounds anyway; with `exact`, it ends at the last step."""
        run, spent_s, round_s = self._run, 0.0, 0.0
        last = max(self._steps, 0 if exact else lineup.step + 1) if self._steps else math.inf
        with self._outside.watching([worker.pid for worker in lineup.workers.values()]):
            while lineup.workers and lineup.step < last and (least > 0 or spent_s + round_s / 2 <= share_s):
                least -= 1
                round_s = lineup.take_round(plan.pace(self._step_s, self._budget_s).within(last - lineup.step))
                spent_s += round_s
                self._spent_s += 0.0 if exact else round_s
                self._expect((last - lineup.step) * sum(self._step_s) if exact else 0.0)
                if run.is_due():
                    lineup.keep()
                    run.save()
        lineup.keep()

    def _note_fallback(self, lineup: Lineup, index: int) -> None:
        """ORT may give up, or leave more of the model to PyTorch, at any step."""
        first = self._run.measured(index).ort
        if first and first.fallback_reason is None:
            report = lineup.workers[index].call("report")
            later = {name: getattr(report, name) for name in ("fallback_reason", "ort_share", "in_pytorch")}
            if report.fallback_reason is not None or lineup.keeps_curve:
                self._run.update_variant(index, ort=first.model_copy(update=later))

    def _rounds(self) -> Rounds:
        return Rounds.of(self._run.record, comparable(self._run.record) or self._run.live[:1])

    def _series_count(self) -> int:
        return plan.series_count(self._step_s, self._budget_s, self._launch_s)

    def _round_s(self) -> float:
        return sum(self._step_s) * plan.pace(self._step_s, self._budget_s).timed

    def _part(self, lineup: Lineup) -> float:
        return sum(self._run.step_s[index] for index in lineup.workers) / (sum(self._step_s) or 1)

    def _expect(self, training_s: float) -> None:
        left_s = max(0.0, self._budget_s - self._spent_s)
        self._run.expect(training_s + (1 + plan.LAUNCH_SHARE) * left_s + 2 * self._launch_s)

    def _finish(self) -> None:
        if self._outside.share > NOTICEABLE_SHARE:
            self._run.note(
                f"Other programs took {percent(self._outside.share)} of the cores during timing. The variants shared "
                "that load, but backends do not suffer from it alike. For figures of an idle machine, run this again."
            )
        self._run.save()
