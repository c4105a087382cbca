"""The interval of a mean that is measured in a few processes, many times in each.

Each value is the true mean, plus a bias that lasts as long as its process, plus noise. The noise is known well, from
many rounds. The size of the bias is known poorly, from a few series, so the interval averages over every size that the
series allow.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]

TYPICAL_BIAS = 0.02
"""Before any series is seen, half of all pairs of processes are taken to differ by more than this, some by far more."""
_BIASES = np.geomspace(1e-4, 100, 120)
_LEAST_NOISE_DEGREES = 3
_T = np.sinh(np.linspace(0, 30, 1 << 15))


@dataclass(frozen=True)
class Estimate:
    """Everything is a logarithm of a time or of a ratio of times."""

    means: Values
    """One for each series."""
    rounds: Sequence[Values]
    """For each series, the values that its mean rests on."""
    pooled: bool = True
    """False for the rule that needs no assumption: Student's interval over the series alone."""

    @property
    def centre(self) -> float:
        return float(self._weights @ self.means)

    @cached_property
    def noise(self) -> float:
        """The variance of one round within its series."""
        return sum(float(((values - values.mean()) ** 2).sum()) for values in self.rounds) / max(1, self._degrees)

    @property
    def has_margin(self) -> bool:
        return len(self.means) > 1 or (self.pooled and self._degrees >= _LEAST_NOISE_DEGREES)

    def margin(self, confidence: float) -> float:
        """Half the interval's width."""
        if len(self.means) == 1:  # One series says nothing of the bias, which is taken to be typical.
            noise = student_bound(self._degrees, confidence) * math.sqrt(self.noise / self._counts[0])
            return math.hypot(noise, NormalDist().inv_cdf((1 + confidence) / 2) * TYPICAL_BIAS)
        if not self.pooled or self._degrees < _LEAST_NOISE_DEGREES:
            within = [values.var(ddof=1) / len(values) for values in self.rounds if len(values) > 1]
            return student_margin(self.means, float(np.mean(within)) if within else 0.0, confidence)
        errors = np.sqrt(self._variances @ self._weights**2)
        margins = np.geomspace(errors[0], 100 * errors[-1], 200)
        outside = student_tails(self._degrees, margins[:, None] / errors) @ self._bias_odds
        return math.exp(np.interp(-math.log(1 - confidence), -np.log(outside + 1e-300), np.log(margins)))

    @cached_property
    def _counts(self) -> Values:
        return np.array([len(values) for values in self.rounds], dtype=float)

    @property
    def _degrees(self) -> int:
        return int((self._counts - 1).sum())

    @cached_property
    def _weights(self) -> Values:
        """A series that was cut short counts for less. A long one is still one process, and counts as one."""
        weights = np.minimum(self._counts, np.median(self._counts)) if self.pooled else np.ones(len(self.means))
        return weights / weights.sum()

    @cached_property
    def _variances(self) -> Values:
        """Of each series' mean, by size of bias and by series."""
        return _BIASES[:, None] ** 2 + self.noise / self._counts

    @cached_property
    def _bias_odds(self) -> Values:
        """How probable each size of bias is: the restricted likelihood, under a half-Cauchy prior."""
        precisions = 1 / self._variances
        total = precisions.sum(axis=1)
        scatter = (precisions * (self.means - (precisions @ self.means / total)[:, None]) ** 2).sum(axis=1)
        logs = (np.log(precisions).sum(axis=1) - np.log(total) - scatter) / 2
        odds = np.exp(logs - logs.max()) * _BIASES / (TYPICAL_BIAS**2 + _BIASES**2)
        return odds / odds.sum()


def student_margin(values: Values, least_variance: float, confidence: float) -> float:
    variance = max(float(values.var(ddof=1)), least_variance)
    return student_bound(len(values) - 1, confidence) * math.sqrt(variance / len(values))


def student_tails(degrees: int, bounds: Values) -> Values:
    """The probability that Student's t is further from zero than each bound."""
    return np.interp(bounds, _T, _tails(degrees))


def student_bound(degrees: int, confidence: float) -> float:
    return float(np.interp(confidence - 1, -_tails(degrees), _T))


@lru_cache(maxsize=32)
def _tails(degrees: int) -> Values:
    """At each of `_T`, by integrating the density, so that a comparison needs no SciPy."""
    density = np.exp(-(degrees + 1) / 2 * np.log1p(_T**2 / degrees))
    areas = np.append((density[1:] + density[:-1]) * np.diff(_T), 0)[::-1].cumsum()[::-1]
    return areas / areas[0]
