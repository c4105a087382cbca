"""Times the phases of a step, in the same way for every backend."""

import time
from itertools import pairwise

import torch


class Clock:
    """Wall-clock time, for devices that have finished their work when a call returns."""

    def start(self) -> None:
        self._marks = [time.perf_counter()]

    def mark(self) -> None:
        self._marks.append(time.perf_counter())

    def stop(self) -> list[float]:
        """Milliseconds between each mark and the next, from `start` to now."""
        self.mark()
        return [(end - begin) * 1000 for begin, end in pairwise(self._marks)]


class CudaClock(Clock):
    """Waits for the GPU only at both ends of a step: waiting between phases would slow the step down."""

    def start(self) -> None:
        torch.cuda.synchronize()
        self._events: list[torch.cuda.Event] = []
        self._began = time.perf_counter()
        self.mark()

    def mark(self) -> None:
        self._events.append(torch.cuda.Event(enable_timing=True))
        self._events[-1].record()

    def stop(self) -> list[float]:
        torch.cuda.synchronize()
        total_ms = (time.perf_counter() - self._began) * 1000
        spans = [begin.elapsed_time(end) for begin, end in pairwise(self._events)]
        return [*spans, total_ms - sum(spans)]


def clock_for(device: torch.device) -> Clock:
    return CudaClock() if device.type == "cuda" else Clock()
