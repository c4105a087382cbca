"""From turns to step times, intervals and verdicts.

A step time is the mean within each series, and then the geometric mean over the series. docs/method.md has the outline.
"""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from workbench.experiment.record import Record
from workbench.experiment.samples import Series, Steps
from workbench.results.analysis.interval import Estimate, student_margin
from workbench.results.analysis.schema import Speedup, Timing, Verdict

CONFIDENCE = 0.99
EARLY_CONFIDENCE = 0.999
"""Stopping early takes stronger evidence, so that looking after every series adds next to no false alarms."""
SAME_BAND = 0.05
USEFUL_MARGIN = 0.1
WARM_UP_FACTOR = 1.15
SHORT_STEP_S = 0.1
"""Below this, processes can differ by over 10%, so nothing is assumed about their bias…"""
ENOUGH_SERIES = 8
"""…until there are so many series that the assumption hardly counts."""
_ROUNDS_FOR_A_FORECAST = 8

Times = NDArray[np.float64]


class Rounds:
    """The steady rounds that some variants ran side by side. Variants go by their place here."""

    def __init__(
        self, variants: Sequence[Sequence[Series]], pooled: bool = True, refinements: int = 0, least_series: int = 2
    ) -> None:
        self._least_series = least_series
        self._first = [series[0] if series else None for series in variants]
        steady = [rounds for together in zip(*variants, strict=False) if (rounds := _steady_rounds(together))]
        calm = [_without_outliers(rounds) for rounds in steady]
        self._series = steady if _outliers_recur(steady, calm) else calm
        self._times = [_times(rounds) for rounds in self._series]
        long_steps = all(np.median(times) >= SHORT_STEP_S * 1000 for times in self._times[:1])
        self._pooled = pooled and (long_steps or len(self) >= ENOUGH_SERIES)
        # The chances of error of all refinements, 1/2 + 1/6 + 1/12 + … of the first look's, add up to that one's.
        self._confidence = 1 - (1 - CONFIDENCE) / max(1, refinements * (refinements + 1))

    @classmethod
    def of(cls, record: Record, indices: Sequence[int]) -> "Rounds":
        # Variants that ran in turn also differ by the machine's drift, of which nothing can be assumed.
        pooled = record.timing_rule != "by_series" and record.interleaved
        least_series = 1 if record.timing_rule == "one_series" else 2
        return cls([record.variants[index].series for index in indices], pooled, record.refinements, least_series)

    def __len__(self) -> int:
        """The number of series."""
        return len(self._series)

    def turns(self, variant: int) -> list[Steps]:
        return [round_[variant] for rounds in self._series for round_ in rounds]

    def estimate(self, variant: int, baseline: int | None = None) -> Estimate:
        """Of a variant's step time or, given a baseline, of its speed-up."""
        signs = np.zeros(len(self._first))
        signs[variant] = 1 if baseline is None else -1
        if baseline is not None:
            signs[baseline] = 1
        means = np.log([times.mean(axis=0) for times in self._times]) @ signs
        return Estimate(means, [np.log(times) @ signs for times in self._times], self._pooled)

    def timing(self, variant: int) -> Timing | None:
        first = self._first[variant]
        if not self._series or first is None:
            return None
        estimate = self.estimate(variant)
        step_ms = math.exp(estimate.centre)
        # The machine's drift cancels in a ratio, but not in a time.
        margin = student_margin(estimate.means, 0.0, self._confidence) if len(self) > 1 else None
        turns = self.turns(variant)
        steps, total_ms = sum(len(turn.step_ms) for turn in turns), sum(sum(turn.step_ms) for turn in turns)
        tokens = sum(turn.tokens or 0 for turn in turns)
        return Timing(
            step_ms=step_ms,
            step_low_ms=None if margin is None else step_ms / _factor(margin),
            step_high_ms=None if margin is None else step_ms * _factor(margin),
            samples_per_s=sum(turn.samples for turn in turns) / steps / step_ms * 1000,
            tokens_per_s=tokens / steps / step_ms * 1000 if tokens else None,
            forward_ms=sum(turn.forward_ms for turn in turns) / total_ms * step_ms,
            backward_ms=sum(turn.backward_ms for turn in turns) / total_ms * step_ms,
            optimizer_ms=sum(turn.optimizer_ms for turn in turns) / total_ms * step_ms,
            steps=steps,
            processes=len(self),
            warm_up_steps=warm_up_of(first)[0],
        )

    def ratio(self, variant: int, baseline: int = 0) -> float | None:
        """The speed-up without its interval, which a single series can give."""
        return math.exp(self.estimate(variant, baseline).centre) if self._series else None

    def speedup(self, variant: int, baseline: int = 0, confidence: float | None = None) -> Speedup | None:
        if len(self) < self._least_series or not (estimate := self.estimate(variant, baseline)).has_margin:
            return None
        ratio, margin = math.exp(estimate.centre), estimate.margin(confidence or self._confidence)
        low, high = ratio / _factor(margin), ratio * _factor(margin)
        verdict = _verdict(low, high)
        budget_s = self._budget_to_settle(estimate) if verdict == "inconclusive" else None
        return Speedup(ratio=ratio, low=low, high=high, verdict=verdict, budget_to_settle_s=budget_s)

    def is_settled(self, min_speedup: float | None = None) -> bool:
        """Whether more series would change no pair's verdict, and every ratio is known well enough to use."""
        is_alone = len(self) == self._least_series == 1 and self.estimate(0).has_margin
        if len(self) < 3 and not is_alone:
            return False
        if len(self._first) == 1:
            timing = self.timing(0)
            return bool(timing and timing.step_high_ms and timing.step_high_ms <= timing.step_ms * (1 + SAME_BAND))
        for baseline, variant in combinations(range(len(self._first)), 2):
            estimate = self.estimate(variant, baseline)
            ratio, factor = math.exp(estimate.centre), _factor(estimate.margin(EARLY_CONFIDENCE))
            useful = estimate.margin(CONFIDENCE) <= max(USEFUL_MARGIN, abs(estimate.centre) / 5)
            if not useful or _verdict(ratio / factor, ratio * factor) == "inconclusive":
                return False
            if min_speedup and not baseline and ratio / factor < min_speedup <= ratio * factor:
                return False
        return True

    def _budget_to_settle(self, estimate: Estimate) -> int:
        """The error falls with the root of the time, and is then known well enough for about three times it to do."""
        spent_s = sum(sum(turn.step_ms) for rounds in self._series for round_ in rounds for turn in round_) / 1000
        effect = abs(estimate.centre)
        wanted = 0.75 * max(effect, math.log1p(SAME_BAND) - effect)
        error = estimate.margin(0.68)
        is_guess = error > 2 * USEFUL_MARGIN and sum(map(len, self._series)) < _ROUNDS_FOR_A_FORECAST
        growth = 4.0 if is_guess else max(2.0, (3 * error / wanted) ** 2)
        seconds = max(spent_s * growth, 5.0)
        unit = 10 ** math.floor(math.log10(seconds))
        return int(math.ceil(seconds / unit) * unit)


def warm_up_of(series: Series) -> tuple[int, float]:
    """How many steps a process took to warm up, and its step time afterwards."""
    means = np.array([np.mean(turn.step_ms) for turn in series.turns])
    cut = _warm_up_turns(means)
    steps = series.untimed_steps + sum(len(turn.step_ms) for turn in series.turns[:cut])
    return steps, float(np.median(means[cut:])) if len(means) else math.inf


def _warm_up_turns(means: Times) -> int:
    """The longest start in which nearly every turn is clearly slower than the last third."""
    if len(means) < 3:
        return 0
    settled = len(means) - max(2, len(means) // 3)
    slow = means[:settled] > WARM_UP_FACTOR * np.median(means[settled:])
    ends = np.flatnonzero(slow & (np.cumsum(slow) >= 0.8 * np.arange(1, settled + 1)))
    return int(ends[-1]) + 1 if len(ends) else 0


_Round = tuple[Steps, ...]


def _times(rounds: list[_Round]) -> Times:
    """Mean step time, by round and variant."""
    return np.array([[sum(turn.step_ms) / len(turn.step_ms) for turn in round_] for round_ in rounds])


def _steady_rounds(together: Sequence[Series]) -> list[_Round]:
    rounds = list(zip(*(series.turns for series in together), strict=False))
    return rounds[max(map(_warm_up_turns, _times(rounds).T)) :] if rounds else []


def _without_outliers(rounds: list[_Round]) -> list[_Round]:
    """Drop rounds in which only one variant was slow. A heavy batch slows all alike, and stays."""
    logs = np.log(_times(rounds))
    if len(rounds) < 5 or logs.shape[1] < 2:
        return rounds
    shares = logs - logs.mean(axis=1, keepdims=True)
    distances = np.abs(shares - np.median(shares, axis=0))
    scores = (distances / np.maximum(1.4826 * np.median(distances, axis=0), 0.005)).max(axis=1)
    limit = max(3.0, float(np.quantile(scores, 0.75)))
    return [round_ for round_, score in zip(rounds, scores, strict=True) if score <= limit]


def _outliers_recur(steady: list[list[_Round]], calm: list[list[_Round]]) -> bool:
    """Slow turns that come to the same variant in series after series are its own cost, and must count."""
    if len(steady) < 2:
        return False
    removed = np.log([_times(a).mean(axis=0) / _times(b).mean(axis=0) for a, b in zip(steady, calm, strict=True)])
    shifts = (removed - removed[:, :1]).T[1:]
    return any(abs(shift.mean()) > max(0.01, student_margin(shift, 0.0, 0.95)) for shift in shifts)


def _factor(margin: float) -> float:
    return math.exp(min(margin, 300.0))  # Two series of one round each can give a margin that would overflow.


def _verdict(low: float, high: float) -> Verdict:
    if low >= 1 - SAME_BAND and high <= 1 + SAME_BAND:
        return "same"
    if low > 1:
        return "faster"
    return "slower" if high < 1 else "inconclusive"
