"""From turns to step times, intervals and verdicts. docs/method.md gives the reasons.

The unit of evidence is a series, not a step: steps of one process share that process's bias.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from workbench.experiment.samples import Series, Steps
from workbench.results.analysis.schema import Speedup, Timing, Verdict

CONFIDENCE = 0.99
EARLY_CONFIDENCE = 0.999
"""Stopping early takes stronger evidence, so that looking after every series adds next to no false alarms."""
SAME_BAND = 0.05
WARM_UP_FACTOR = 1.15

Times = NDArray[np.float64]


class Rounds:
    """The steady rounds that some variants ran side by side. The first variant is the baseline."""

    def __init__(self, variants: Sequence[Sequence[Series]]) -> None:
        self._first = [series[0] if series else None for series in variants]
        steady = [rounds for together in zip(*variants, strict=False) if (rounds := _steady_rounds(together))]
        calm = [_without_outliers(rounds) for rounds in steady]
        self._series = steady if _outliers_recur(steady, calm) else calm
        self._times = [_times(rounds) for rounds in self._series]

    def __len__(self) -> int:
        """The number of series."""
        return len(self._series)

    def turns(self, variant: int) -> list[Steps]:
        return [round_[variant] for rounds in self._series for round_ in rounds]

    def timing(self, variant: int) -> Timing | None:
        first = self._first[variant]
        if not self._series or first is None:
            return None
        logs = np.log([times[:, variant].mean() for times in self._times])
        step_ms = math.exp(logs.mean())
        margin = _margin(logs, 0.0, CONFIDENCE) if len(logs) > 1 else None
        turns = self.turns(variant)
        steps, total_ms = sum(len(turn.step_ms) for turn in turns), sum(sum(turn.step_ms) for turn in turns)
        tokens = sum(turn.tokens or 0 for turn in turns)
        return Timing(
            step_ms=step_ms,
            step_low_ms=None if margin is None else step_ms / math.exp(margin),
            step_high_ms=None if margin is None else step_ms * math.exp(margin),
            samples_per_s=sum(turn.samples for turn in turns) / steps / step_ms * 1000,
            tokens_per_s=tokens / steps / step_ms * 1000 if tokens else None,
            forward_ms=sum(turn.forward_ms for turn in turns) / total_ms * step_ms,
            backward_ms=sum(turn.backward_ms for turn in turns) / total_ms * step_ms,
            optimizer_ms=sum(turn.optimizer_ms for turn in turns) / total_ms * step_ms,
            steps=steps,
            processes=len(logs),
            warm_up_steps=warm_up_of(first)[0],
        )

    def speedup(self, variant: int, confidence: float = CONFIDENCE) -> Speedup | None:
        if len(self._series) < 2:
            return None
        logs = np.log([times[:, 0].mean() / times[:, variant].mean() for times in self._times])
        # A few series can agree by luck. They are never credited with more precision than their rounds have.
        within = [np.log(t[:, 0] / t[:, variant]).var(ddof=1) / len(t) for t in self._times if len(t) > 1]
        centre, margin = float(logs.mean()), _margin(logs, float(np.mean(within)) if within else 0.0, confidence)
        low, high = math.exp(centre - margin), math.exp(centre + margin)
        verdict = _verdict(low, high)
        budget_s = self._budget_to_settle(centre, margin) if verdict == "inconclusive" else None
        return Speedup(ratio=math.exp(centre), low=low, high=high, verdict=verdict, budget_to_settle_s=budget_s)

    def _budget_to_settle(self, centre: float, margin: float) -> int:
        """More time buys both longer series and more of them; the latter also shrinks Student's factor."""
        spent_s = sum(sum(turn.step_ms) for rounds in self._series for round_ in rounds for turn in round_) / 1000
        wanted = 0.75 * max(abs(centre), math.log1p(SAME_BAND) - abs(centre))
        count, error, growth = len(self), margin / _student(len(self), CONFIDENCE), 2.0
        while _student(count * growth**0.5, CONFIDENCE) * error / growth**0.5 > wanted:
            growth *= 1.25
        seconds = max(spent_s * growth, 5.0)
        unit = 10 ** math.floor(math.log10(seconds))
        return int(math.ceil(seconds / unit) * unit)


def is_settled(variants: Sequence[Sequence[Series]]) -> bool:
    """Whether more series would change no verdict. A variant alone is settled once its step time is within ±5%."""
    rounds = Rounds(variants)
    if len(rounds) < 3:
        return False
    if len(variants) == 1:
        timing = rounds.timing(0)
        return bool(timing and timing.step_high_ms and timing.step_high_ms <= timing.step_ms * (1 + SAME_BAND))
    speedups = [rounds.speedup(variant, EARLY_CONFIDENCE) for variant in range(1, len(variants))]
    return all(speedup and speedup.verdict != "inconclusive" for speedup in speedups)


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
    """Drop rounds in which something struck one variant alone. A heavy batch slows all alike, and stays."""
    logs = np.log(_times(rounds))
    if len(rounds) < 5 or logs.shape[1] < 2:
        return rounds
    shares = logs - logs.mean(axis=1, keepdims=True)
    distances = np.abs(shares - np.median(shares, axis=0))
    scores = (distances / np.maximum(1.4826 * np.median(distances, axis=0), 0.005)).max(axis=1)
    limit = max(3.0, float(np.quantile(scores, 0.75)))
    return [round_ for round_, score in zip(rounds, scores, strict=True) if score <= limit]


def _outliers_recur(steady: list[list[_Round]], calm: list[list[_Round]]) -> bool:
    """Slow turns that strike the same variant in series after series are its own cost, and must count."""
    if len(steady) < 2:
        return False
    removed = np.log([_times(a).mean(axis=0) / _times(b).mean(axis=0) for a, b in zip(steady, calm, strict=True)])
    shifts = (removed - removed[:, :1]).T[1:]
    return any(abs(shift.mean()) > max(0.01, _margin(shift, 0.0, 0.95)) for shift in shifts)


def _student(count: float, confidence: float) -> float:
    return float(stdtrit(count - 1, (1 + confidence) / 2))


def _margin(values: Times, least_variance: float, confidence: float) -> float:
    variance = max(float(values.var(ddof=1)), least_variance)
    return _student(len(values), confidence) * math.sqrt(variance / len(values))


def _verdict(low: float, high: float) -> Verdict:
    if low >= 1 - SAME_BAND and high <= 1 + SAME_BAND:
        return "same"
    if low > 1:
        return "faster"
    return "slower" if high < 1 else "inconclusive"
