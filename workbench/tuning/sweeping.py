"""Runs one comparison for each value of a switch, the batch size or the sequence length."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench import options
from workbench.analysis import Analysis
from workbench.comparison import analyse
from workbench.errors import InputError
from workbench.experiment.base import Value
from workbench.experiment.spec import Experiment, Prepared
from workbench.preparing import Factory, TooLargeError, prepare, with_workload
from workbench.runner import Watch, run_experiment
from workbench.runner.fork_server import ForkServers
from workbench.store import Store

SIZES = ("batch_size", "seq_len")
MAX_POINTS = 32


@dataclass(frozen=True)
class Sweep:
    """Each point is a stored comparison of its own, or `None` for a size that was not run because it cannot fit."""

    over: str
    _points: Sequence[tuple[Value, Analysis | None]]
    _cap_bytes: int | None = None

    @property
    def ids(self) -> list[str]:
        """The comparisons, for `workbench.load`."""
        return [analysis.record.id for _, analysis in self._points if analysis]

    @property
    def largest_that_fits(self) -> dict[str, int]:
        """For a sweep over a size: each variant's largest value that trained, within the memory cap if there is one."""
        fitting = [(value, name) for value, analysis in self._points for name in _fitting(analysis, self._cap_bytes)]
        return {name: value for value, name in fitting if self.over in SIZES and isinstance(value, int)}

    @property
    def ok(self) -> bool:
        """Whether nothing went wrong but running out of memory, which is what a sweep looks for."""
        variants = [variant for _, analysis in self._points if analysis for variant in analysis.variants]
        return all(v.status in ("ok", "out_of_memory") and v.parity.verdict != "mismatch" for v in variants)

    def to_dict(self) -> dict[str, Any]:
        """What `sweep --json` prints."""
        points = [{"value": value, "comparison": analysis and analysis.to_dict()} for value, analysis in self._points]
        return {"format": 1, "over": self.over, "points": points, "largest_that_fits": self.largest_that_fits}

    def figure(self) -> Any:
        """The curve, as a Plotly figure."""
        from workbench.views.figures import sweep_curve

        return sweep_curve(self.over, self._points)

    def _repr_html_(self) -> str | None:
        figure = self.figure()
        return None if figure is None else str(figure.to_html(full_html=False))

    def draw(self, path: Path) -> None:
        from workbench.store import write_atomically

        figure = self.figure()
        try:
            write_atomically(path, "<p>No value trained.</p>" if figure is None else figure.to_html())
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}.") from error


def run_sweep(
    experiment: Experiment,
    over: str,
    values: Sequence[object],
    store: Store,
    watch: Watch,
    factory: Factory | None = None,
    cap_bytes: int | None = None,
) -> Sweep:
    """A size rises until no variant fits any more. A switch is set in every `ort` variant."""
    if not 1 <= len(values) <= MAX_POINTS:
        raise InputError(f"A sweep takes 1 to {MAX_POINTS} values, as in batch_size=8,16,32; here are {len(values)}.")
    planned = _plan(experiment, over, values, factory)  # All of it first, so that a bad value is refused at once.
    points: list[tuple[Value, Analysis | None]] = []
    with contextlib.closing(ForkServers()) as servers:
        for value, prepared in planned:
            analysis = None
            if prepared:
                record = run_experiment(prepared, store, watch, servers)
                store.set_label(record.id, f"sweep: {over}={options.value_text(value)}"[:200])
                analysis = analyse(record, store)
            points.append((value, analysis))
            if watch.cancel.requested or (over in SIZES and not _fitting(analysis, cap_bytes)):
                break
    return Sweep(over, points, cap_bytes)


def _plan(
    experiment: Experiment, over: str, values: Sequence[object], factory: Factory | None
) -> list[tuple[Value, Prepared | None]]:
    planned: list[tuple[Value, Prepared | None]] = []
    for given in values:
        if over in SIZES:
            point = with_workload(experiment, **{over: given})
            value: Value = getattr(point.workload, over)
        else:
            value = options.check_switches({over: given})[over]
            if not any(variant.backend == "ort" for variant in experiment.variants):
                raise InputError(f"{over} is a switch of the ort backend. Add an ort variant.")
            variants = tuple(
                v.model_copy(update={"switches": v.switches | {over: value}}) if v.backend == "ort" else v
                for v in experiment.variants
            )
            point = experiment.model_copy(update={"variants": variants})
        try:
            planned.append((value, prepare(point, factory)))
        except TooLargeError:
            if over not in SIZES:
                raise
            planned.append((value, None))
    return sorted(planned, key=lambda pair: pair[0]) if over in SIZES else planned


def _fitting(analysis: Analysis | None, cap_bytes: int | None) -> list[str]:
    return [
        variant.name
        for variant in (analysis.variants if analysis else ())
        if variant.status == "ok" and (cap_bytes is None or (variant.memory.peak_bytes or 0) <= cap_bytes)
    ]
