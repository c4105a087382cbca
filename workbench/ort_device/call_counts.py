"""Counts the operators that ran on ORT's kernels, and those that fell back to PyTorch's."""

import threading
from collections import Counter

from workbench.experiment.observations import DeviceUsage

_lock = threading.Lock()
_calls: Counter[str | None] = Counter()
"""By the operator that fell back. None stands for ORT."""
_seconds = {"ort": 0.0, "fallback": 0.0}


def count_ort(seconds: float) -> None:
    with _lock:
        _calls[None] += 1
        _seconds["ort"] += seconds


def count_fallback(operator: str, seconds: float) -> None:
    with _lock:
        _calls[operator] += 1
        _seconds["fallback"] += seconds


def reset_usage() -> None:
    """Start counting anew."""
    with _lock:
        _calls.clear()
        _seconds.update(ort=0.0, fallback=0.0)


def usage() -> DeviceUsage:
    """Return the counts since `reset_usage`. Views, allocations and transfers compute nothing, and are left out."""
    with _lock:
        fallbacks = {operator: calls for operator, calls in _calls.most_common() if operator}
        return DeviceUsage(
            ort_calls=_calls[None],
            ort_s=_seconds["ort"],
            fallback_calls=sum(fallbacks.values()),
            fallback_s=_seconds["fallback"],
            fallbacks=fallbacks,
        )
