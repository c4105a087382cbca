"""The timing pass. docs/method.md explains why it is arranged like this.

Each process runs a little faster or slower than its twin for as long as it lives. So timing runs in *series*: each has
a fresh worker for every variant, and those take short turns in random order. The first series is the longest, and is
the training run whose losses and weights are kept.
"""

import contextlib
import math
import random
import re
from dataclasses import dataclass
from pathlib import Path

from workbench.experiment.samples import Curve, Series, Steps
from workbench.experiment.spec import DEFAULT_BUDGET_S
from workbench.results.analysis import timing as rules
from workbench.results.analysis.variants import is_comparable
from workbench.runner.outside_load import NOTICEABLE_SHARE, OutsideLoad
from workbench.runner.run import Run
from workbench.runner.worker import Worker
from workbench.words import percent

TURN_S = 0.12
"""Short enough that outside load touches all variants alike."""
LEAD_IN_S = 0.09
"""A worker that wakes is slow for about this long: its caches are cold, and its threads may share a core at first.

That costs ORT, with two thread pools, more than it costs eager. So each turn begins with untimed steps.
"""
SHORTEST_SERIES_S = 0.5
WANTED_SERIES = 5
"""However slow the set-up, if the budget has a round for each. Student's factor is 9.9 for three, and 4.6 for five."""
FIRST_SHARE = 0.25
"""The first series gets at least this much of the budget."""


@dataclass(frozen=True)
class Plan:
    series: int
    budget_s: float
    steps_per_turn: int
    lead_in: int


def plan(run: Run) -> Plan:
    live, steps = run.live, run.experiment.steps
    round_s = _round_s(run, live)
    # With a fixed number of steps, the later series only serve the interval, and take no longer than the first.
    budget_s = run.experiment.budget_s if steps is None else min(DEFAULT_BUDGET_S, max(steps, 3) * round_s)
    launch_s = sum(min(run.launch_s[index], 10 + 2 * run.step_s[index]) for index in live) + round_s
    affordable = max(WANTED_SERIES, round(2.5 * budget_s / launch_s))
    most = round(12 * max(1.0, budget_s / DEFAULT_BUDGET_S) ** 0.5)
    most = min(most, max(3, int(budget_s / SHORTEST_SERIES_S)))
    series = max(2, min(affordable, most, int(budget_s / round_s)))
    turn_s = min(TURN_S, budget_s / series / len(live) / 4)
    lead_in = round(LEAD_IN_S * len(live) / round_s)
    return Plan(series, budget_s, max(1, round(turn_s * len(live) / round_s)), lead_in)


def expected_s(run: Run) -> float:
    chosen, round_s = plan(run), _round_s(run, run.live)
    launches = chosen.series * (sum(run.launch_s[index] for index in run.live) + round_s)
    return (
        launches
        + chosen.budget_s * (1 + chosen.lead_in / chosen.steps_per_turn)
        + (run.experiment.steps or 0) * round_s
    )


class Timing:
    def __init__(self, run: Run, weights_dir: Path | None) -> None:
        self._run, self._weights_dir = run, weights_dir
        self._plan = plan(run)
        self._spent_s = 0.0
        self._outside = OutsideLoad()
        self._random = random.Random()  # Seeded by the system: the order must not repeat from one run to the next.
        self._curves: dict[int, tuple[list[float], list[float]]] = {}

    def measure(self) -> None:
        run, chosen = self._run, self._plan
        run.update(interleaved=len(run.live) == 1 or run.fit_together(dict.fromkeys(run.live, 1.0)))
        for number in range(chosen.series):
            left_s = chosen.budget_s - self._spent_s
            if not run.live or (number >= 2 and left_s < _round_s(run, run.live) * chosen.steps_per_turn):
                break
            run.announce(f"Timing: series {number + 1} of at most {chosen.series}")
            share_s = left_s / (chosen.series - number)
            if number == 0:
                reserved_s = (chosen.series - 1) * _round_s(run, run.live)
                share_s = max(share_s, min(FIRST_SHARE * left_s, left_s - reserved_s))
            self._measure_series(number, share_s)
            run.save()
            if self._settled():
                break
        if self._outside.share > NOTICEABLE_SHARE:
            run.note(
                f"Other programs took {percent(self._outside.share)} of the cores during timing. The variants shared "
                "that load, but backends do not suffer from it alike. For figures of an idle machine, run this again."
            )
        for index in run.live:
            run.finish(index)

    def _measure_series(self, number: int, share_s: float) -> None:
        run = self._run
        live = self._random.sample(run.live, len(run.live))
        total_s = _round_s(run, live)
        for group in [live] if run.record.interleaved else [[index] for index in live]:
            with contextlib.ExitStack() as stack:
                stack.callback(self._keep_curves)
                workers = {}
                for index in group:
                    with run.failing(index):
                        workers[index] = stack.enter_context(self._launch(index, number))
                with self._outside.watching([worker.pid for worker in workers.values()]):
                    self._take_turns(workers, number, share_s * _round_s(run, group) / total_s)
                for index, worker in workers.items():
                    if index in run.live:
                        with run.failing(index):
                            self._conclude(index, worker, number)

    def _launch(self, index: int, number: int) -> Worker:
        """A fresh worker, warmed up for as long as the first series showed to be needed."""
        run = self._run
        worker, started = run.start(index, "timing")
        if number == 0:
            self._curves[index] = ([started.loss], [started.first_step_s * 1000])
        limit = run.experiment.steps or math.inf
        done = 1
        if number > 0 or limit > 1:
            self._train(index, worker, number, 1)
            done += 1
        if number > 0:
            warm_up, steady_ms = rules.warm_up_of(run.measured(index).series[0])
            while done < min(warm_up, limit - 1):
                done += 1
                if self._train(index, worker, number, 1).step_ms[0] < rules.WARM_UP_FACTOR * steady_ms:
                    break
            # However long each took to warm up, all go on from the same batch.
            longest = max(rules.warm_up_of(each.series[0])[0] for each in run.record.variants if each.series)
            worker.call("skip_to", min(longest, limit))
        run.update_variant(index, series=(*run.measured(index).series, Series(untimed_steps=done)))
        return worker

    def _take_turns(self, workers: dict[int, Worker], number: int, share_s: float) -> None:
        run, steps = self._run, self._run.experiment.steps
        exact = steps is not None and number == 0
        left = math.inf if steps is None else max(steps - 2, 0 if exact else 1)
        turns: dict[int, list[Steps]] = {index: [] for index in workers}
        spent_s = round_s = 0.0
        try:
            while left > 0 and (exact or not spent_s or spent_s + 1.25 * round_s <= share_s):
                order = [index for index in workers if index in run.live]
                if not order:
                    break
                self._random.shuffle(order)
                lead_in = int(min(self._plan.lead_in, left / 2))
                count = int(min(self._plan.steps_per_turn, left - lead_in))
                round_s = 0.0
                for index in order:
                    with run.failing(index):
                        turns[index].append(self._train(index, workers[index], number, count, lead_in))
                        round_s += sum(turns[index][-1].step_ms) / 1000
                spent_s += round_s
                left -= lead_in + count
        finally:  # A cancelled comparison keeps the turns that it finished.
            self._spent_s += 0.0 if exact else spent_s
            for index, taken in turns.items():
                *earlier, last = run.measured(index).series
                run.update_variant(index, series=(*earlier, last.model_copy(update={"turns": tuple(taken)})))

    def _train(self, index: int, worker: Worker, number: int, count: int, lead_in: int = 0) -> Steps:
        steps: Steps
        steps, curve = worker.call("train", count, lead_in)
        shown: dict[str, object] = {"samples_per_s": steps.samples / sum(steps.step_ms) * 1000}
        if number == 0:
            self._curves[index][0].extend(curve.losses)
            self._curves[index][1].extend(curve.step_ms)
            shown["losses"] = self._curves[index][0]
        self._run.show(index, **shown)
        return steps

    def _conclude(self, index: int, worker: Worker, number: int) -> None:
        run = self._run
        report, first = worker.call("report"), run.measured(index).ort
        if report and first and report.fallback_reason is not None:  # ORT may give up at any step.
            run.update_variant(index, ort=first.model_copy(update={"fallback_reason": report.fallback_reason}))
        if number == 0:  # A longer run has met longer batches.
            pairs = zip(run.measured(index).peaks, worker.call("peaks"), strict=True)
            run.update_variant(index, peaks=tuple(max(pair, key=lambda peaks: peaks.steady_bytes) for pair in pairs))
        if number == 0 and self._weights_dir:
            path = self._weights_dir / weights_file_name([v.name for v in run.experiment.variants], index)
            worker.call("save_weights", path)
            run.update_variant(index, weights_file=str(path))

    def _keep_curves(self) -> None:
        for index, (losses, step_ms) in self._curves.items():
            self._run.update_variant(index, curve=Curve(losses=tuple(losses), step_ms=tuple(step_ms)))

    def _settled(self) -> bool:
        run = self._run
        compared = [index for index in run.live if is_comparable(run.record, index)]
        series = [run.measured(index).series for index in (compared if 0 in compared else run.live[:1])]
        # A search's winner must also be told from stock ORTModule, which stands second.
        rivals_settled = run.record.search is None or len(series) < 3 or rules.Rounds(series[1:]).is_settled()
        return bool(series) and rules.Rounds(series).is_settled() and rivals_settled


def weights_file_name(names: list[str], index: int) -> str:
    """A variant's name as a file name, numbered where two would be alike."""
    stems = [re.sub(r"[^\w=+-]+", "_", name).strip("_")[:100] or "variant" for name in names]
    return f"{stems[index]}.pt" if stems.count(stems[index]) == 1 else f"{stems[index]}.{index + 1}.pt"


def _round_s(run: Run, variants: list[int]) -> float:
    return sum(run.step_s[index] for index in variants)
