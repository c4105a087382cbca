"""Tells the front end how far a run has got. It hears of it while no worker computes."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any

from workbench.experiment.letters import letters_of
from workbench.experiment.record import Record
from workbench.results.analysis import Analysis
from workbench.runner.progress import Progress, VariantProgress

REPORT_EVERY_S = 0.5


class Reporter:
    def __init__(self, record: Record, on_progress: Callable[[Progress], None]) -> None:
        self._on_progress = on_progress
        self._began, self._reported = time.monotonic(), 0.0
        self._end: float | None = None
        asked = record.experiment.variants
        variants = (VariantProgress(v.name, letter=at) for v, at in zip(asked, letters_of(asked), strict=True))
        self._progress = Progress("", tuple(variants), record.id)

    def announce(self, activity: str) -> None:
        self._report(activity=activity)

    def publish(self, analysis: Analysis) -> None:
        self._report(analysis=analysis)

    def expect(self, seconds: float) -> None:
        """How much longer the comparison may take."""
        self._end = time.monotonic() + seconds

    def show(self, index: int, **fields: Any) -> None:
        """Update what is shown of one variant."""
        variants = list(self._progress.variants)
        changed = fields.get("stage", variants[index].stage) != variants[index].stage
        variants[index] = dataclasses.replace(variants[index], **fields)
        self._progress = dataclasses.replace(self._progress, variants=tuple(variants))
        if changed or time.monotonic() - self._reported > REPORT_EVERY_S:
            self._report()

    def _report(self, **fields: Any) -> None:
        self._reported = now = time.monotonic()
        if self._end is not None:
            left, elapsed = max(1.0, self._end - now), now - self._began
            fields |= {"seconds_left": left, "fraction": max(self._progress.fraction, elapsed / (elapsed + left))}
        self._progress = dataclasses.replace(self._progress, **fields)
        # The curves are lists that go on growing; a snapshot must not.
        variants = tuple(dataclasses.replace(v, losses=tuple(v.losses)) for v in self._progress.variants)
        self._on_progress(dataclasses.replace(self._progress, variants=variants))
