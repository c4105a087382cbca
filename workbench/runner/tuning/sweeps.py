"""Runs one comparison for each value of a switch, the batch size or the sequence length."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from workbench.errors import InputError
from workbench.experiment.base import Value
from workbench.experiment.packed import Packed
from workbench.experiment.spec import Experiment, Prepared
from workbench.experiment.switches import value_text
from workbench.experiment.switches.table import find_switch
from workbench.experiment.workload import SIZE_FIELDS
from workbench.inputs.request import Factory, TooLargeError, prepare, with_workload
from workbench.results.analysis import Analysis, analyse
from workbench.results.store import Store
from workbench.runner import CancelledError, Watch, run_experiment
from workbench.words import listing

SIZES = SIZE_FIELDS
MAX_POINTS = 32
_CANCELLED = "It was cancelled."


Point = tuple[Value, Analysis | None]
"""A value and its comparison, which is `None` for a size that was not run because it cannot fit."""


def run_sweep(
    experiment: Experiment,
    over: str,
    values: Sequence[object],
    store: Store,
    watch: Watch,
    factory: Factory | None = None,
    cap_bytes: int | None = None,
    packed: Packed | None = None,
) -> tuple[list[Point], str]:
    """A size rises until no variant fits any more. A switch is set in every variant that takes it.

    Returns the points, and why the sweep was cut short, if it was.
    """
    if not 1 <= len(values) <= MAX_POINTS:
        raise InputError(f"A sweep takes 1 to {MAX_POINTS} values, as in batch_size=8,16,32; here are {len(values)}.")
    planned = _plan(experiment, over, values, factory, packed)  # All first, so that a bad value is refused at once.
    points: list[Point] = []
    for value, prepared in planned:
        analysis = None
        if prepared:
            try:
                record = run_experiment(prepared, store, _naming(watch, f"{over}={value_text(value)}"))
            except (InputError, CancelledError) as error:
                if not points:
                    raise
                return points, str(error) or _CANCELLED
            with contextlib.suppress(OSError, InputError):  # The record says so if the store is full.
                store.set_label(record.id, f"sweep: {over}={value_text(value)}"[:200])
            analysis = analyse(record, store)
        points.append((value, analysis))
        if watch.cancel.requested:
            return points, _CANCELLED
        if analysis and not analysis.record.stored:
            return points, analysis.record.unsaved[-1]
        if over in SIZES and not fitting_variants(analysis, cap_bytes):
            break
    return points, ""


def _naming(watch: Watch, point: str) -> Watch:
    return Watch(watch.cancel, lambda now: watch.on_progress(replace(now, activity=f"{now.activity} ({point})")))


def _plan(
    experiment: Experiment, over: str, values: Sequence[object], factory: Factory | None, packed: Packed | None = None
) -> list[tuple[Value, Prepared | None]]:
    planned: list[tuple[Value, Prepared | None]] = []
    for given in values:
        if over in SIZES:
            point = with_workload(experiment, **{over: given})
            value: Value = getattr(point.workload, over)
        else:
            switch = find_switch(over)
            value = switch.coerce(given)
            # A plain baseline stays as it is, unless nothing else takes the switch.
            swept = [v for v in experiment.variants if v.backend in switch.backends]
            swept = [v for v in swept if not (v.is_plain and v is experiment.variants[0])] or swept
            if not swept:
                raise InputError(f"{over} is a switch of {listing(switch.backends)}. Add such a variant.")
            variants = tuple(
                v.model_copy(update={"switches": v.switches | {over: value}}) if v in swept else v
                for v in experiment.variants
            )
            point = experiment.model_copy(update={"variants": variants})
        try:
            prepared = prepare(point, factory, packed=packed)
            planned.append((value, prepared))
            packed = prepared.factory
        except TooLargeError:
            if over not in SIZES:
                raise
            planned.append((value, None))
    return sorted(planned, key=lambda pair: pair[0]) if over in SIZES else planned


def largest_that_fits(points: Sequence[Point], cap_bytes: int | None) -> dict[str, int]:
    """For sizes in rising order."""
    fitting = [(value, name) for value, analysis in points for name in fitting_variants(analysis, cap_bytes)]
    return {name: value for value, name in fitting if isinstance(value, int)}


def fitting_variants(analysis: Analysis | None, cap_bytes: int | None) -> list[str]:
    return [
        variant.name
        for variant in (analysis.variants if analysis else ())
        if variant.status == "ok" and (cap_bytes is None or (variant.memory.peak_bytes or 0) <= cap_bytes)
    ]
