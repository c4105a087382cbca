"""What several runs of one workload say of a variant together, and which of them no longer count."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PurePath

from workbench.experiment.record import Record
from workbench.experiment.spec import Experiment
from workbench.results.analysis import Analysis, speeds
from workbench.runner import Progress, fingerprint
from workbench.runner.background import BackgroundRun
from workbench.ui.forms.draft import DraftVariant
from workbench.ui.views.scores import Measured


@dataclass(frozen=True)
class Run:
    """A run as it stands at one moment."""

    workload: str
    """`Draft.workload` of the draft that started it."""
    experiment: Experiment
    analysis: Analysis | None
    progress: Progress | None = None
    """Until it has ended."""
    renews: str = ""
    """The text of a variant that it measures afresh, so that earlier runs of that variant no longer count."""
    change: str = ""
    """What the front end knows to have changed since, such as a notebook's variable."""

    @classmethod
    def of(cls, workload: str, run: BackgroundRun, ended: bool | None = None) -> "Run":
        """`ended` overrules the run's own word, for a caller that has yet to deal with its end."""
        progress = None if (run.done if ended is None else ended) else run.progress
        analysis = progress.analysis if progress else run.result
        return cls(workload, analysis.record.experiment if analysis else run.experiment, analysis, progress)

    def places(self, variant: DraftVariant) -> list[int]:
        return [place for place, asked in enumerate(self.experiment.variants) if variant.runs_like(asked)]


def changes(runs: Sequence[Run]) -> list[str]:
    """For each of the runs of one form's workload, newest first: why it is out of date, or nothing.

    An edited file shows at once. Any other change shows when a later run finds that PyTorch computes something else.
    """
    records = [run.analysis.record if run.analysis else None for run in runs]
    seen = [run.change or (changed_file(record) if record else "") for run, record in zip(runs, records, strict=True)]
    known = [record for record, why in zip(records, seen, strict=True) if record and record.fingerprint and not why]
    present = max(known, key=lambda record: record.created, default=None)

    def differs(record: Record | None) -> bool:
        if not (record and present) or record.fingerprint == present.fingerprint:
            return False
        return bool(record.fingerprint) or record.created < present.created

    other = "The model, its data or the software has changed"
    return [why or other * differs(record) for why, record in zip(seen, records, strict=True)]


def changed_file(record: Record) -> str:
    """A file that is gone says nothing of the model: the workload may have made it for itself."""
    for path, known in record.sources.items():
        try:
            status = os.stat(path)
        except OSError:
            continue
        if _hash(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns) != known:
            return f"{PurePath(path).name} has changed"
    return ""


@lru_cache(maxsize=1024)
def _hash(path: str, *_status: int) -> str | None:
    """Once for each state of a file, since a page asks while steps are being timed."""
    return fingerprint.hash_files([path]).get(path)


class Measurements:
    """The best evidence counts, not the newest. `nth` tells equal variants apart, since each has its own figures."""

    def __init__(self, runs: Sequence[Run]) -> None:
        """`runs` come newest first. Of a comparison that was measured further, the newest state counts."""
        self._runs = [(run, run.analysis) for run in runs if run.analysis]
        ids = [analysis.record.id for _, analysis in self._runs]
        distinct = [pair for place, pair in enumerate(self._runs) if ids.index(ids[place]) == place]
        self._distinct = sorted(distinct, key=lambda pair: pair[1].record.created, reverse=True)

    def of(self, variant: DraftVariant, nth: int = 0) -> list[Measured]:
        """The newest first, back to the last that was made afresh."""
        afresh = {analysis.record.id for run, analysis in self._runs if run.renews and run.renews == variant.text}
        found = []
        for run, analysis in self._distinct:
            if places := run.places(variant)[nth:]:
                found.append(Measured(analysis, places[0]))
                if analysis.record.id in afresh and found[-1].result.status != "cancelled":
                    break
        return found

    def standing(self, variant: DraftVariant, nth: int = 0) -> Measured | None:
        """A mismatch stands, since a shorter run may just not reach it. A failure stands until a run gets as far."""
        found = self.of(variant, nth)
        for age, own in enumerate(found):
            steps = len(own.result.losses) if own.result.status == "failed" else 0
            is_past = any(later.result.status == "ok" and len(later.result.losses) >= steps for later in found[:age])
            if own.result.parity.verdict == "mismatch" or (own.has_fault and not is_past):
                return own
        return max((own for own in found if not own.has_fault), key=_weight, default=None)

    def together(self, variant: DraftVariant, other: DraftVariant, nth: int = 0) -> tuple[Measured, Measured] | None:
        """The two in the run that compares them best. Only variants that were timed together are compared."""
        pairs = [(own, beside) for own in self.of(variant, nth) if (beside := own.beside(other.runs_like))]
        return max(pairs, key=lambda pair: _certainty(*pair), default=None)


def _weight(own: Measured) -> tuple[bool, bool, int]:
    result = own.result
    return result.status == "ok", result.parity.verdict == "match", result.timing.steps if result.timing else 0


def _certainty(own: Measured, other: Measured) -> tuple[float, ...]:
    if (speedup := speeds.between(own.analysis.pairs, other.result, own.result)) is None:
        return (0, bool(own.result.step_ms and other.result.step_ms))
    is_checked = not (speeds.is_unchecked(own.result) or speeds.is_unchecked(other.result))
    return (1, is_checked, speedup.verdict != "inconclusive", round(speedup.low / speedup.high, 6))
