"""Loss curves."""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import plotly.graph_objects as go

from workbench.experiment.record import VariantRecord
from workbench.results.analysis import Analysis
from workbench.runner import Progress
from workbench.ui.views.palette import Badge, badges, live_badges
from workbench.ui.views.plots.style import frame, hover, legend_name, with_legend

MAX_POINTS = 600
_Curve = tuple[Badge, Sequence[float], Sequence[float]]


def loss_by_step(analysis: Analysis, dark: bool = False) -> go.Figure | None:
    pairs = zip(badges(analysis), analysis.variants, strict=True)
    curves: list[_Curve] = [(badge, range(len(variant.losses)), variant.losses) for badge, variant in pairs]
    dropout = any(variant.parity.dropout_off for variant in analysis.variants)
    note = "Same weights and batches" + (", but each backend draws its own dropout." if dropout else ".")
    return _draw(_whole_steps(frame("Loss by step", dark, note=note, x="step", y="loss"), curves), curves)


def loss_by_time(analysis: Analysis, dark: bool = False) -> go.Figure | None:
    curves: list[_Curve] = [
        (badge, _seconds(measured), measured.curve.losses)
        for badge, measured in zip(badges(analysis), analysis.record.variants, strict=True)
        if badge.fault in ("", "unfinished")
    ]
    note = "Each curve starts after the variant's set-up and its first step."
    return _draw(frame("Loss by time", dark, note=note, x="seconds", y="loss").update_xaxes(rangemode="tozero"), curves)


def live_loss(progress: Progress, dark: bool = False) -> go.Figure | None:
    curves: list[_Curve] = [
        (badge, range(len(variant.losses)), variant.losses)
        for badge, variant in zip(live_badges(progress), progress.variants, strict=True)
    ]
    return _draw(_whole_steps(frame("Loss so far", dark, x="step", y="loss", height=300), curves), curves)


def thin(values: Sequence[float], most: int = MAX_POINTS) -> list[int]:
    """The positions to draw: both ends, and the lowest and highest of each stretch, so that no spike is lost."""
    if len(values) <= most:
        return list(range(len(values)))
    array, kept = np.asarray(values), {0, len(values) - 1}
    for stretch in np.array_split(np.arange(len(values)), most // 2 - 1):
        kept |= {int(stretch[array[stretch].argmin()]), int(stretch[array[stretch].argmax()])}
    return sorted(kept)


def _whole_steps(figure: go.Figure, curves: list[_Curve]) -> go.Figure:
    """Left alone, Plotly puts ticks between the steps of a short curve."""
    return figure.update_xaxes(dtick=1) if all(len(steps) <= 10 for _, steps, _ in curves) else figure


def _seconds(measured: VariantRecord) -> list[float]:
    """The run that gave the curve reused an export or a compilation, so the cold first step stands in for its own."""
    steps_s = [ms / 1000 for ms in measured.curve.step_ms]
    return list(accumulate([measured.first_step_s or steps_s[0], *steps_s[1:]])) if steps_s else []


def _draw(figure: go.Figure, curves: list[_Curve]) -> go.Figure | None:
    drawn = [curve for curve in curves if curve[1] and curve[2]]
    for place, (badge, x, losses) in enumerate(drawn):
        kept = thin(losses[: len(x)])
        figure.add_scatter(
            x=[round(x[i], 4) for i in kept],
            y=[float(f"{losses[i]:.6g}") if math.isfinite(losses[i]) else None for i in kept],
            mode="lines+markers" if len(kept) < 4 else "lines",
            name=legend_name(badge),
            # Curves that agree lie on top of each other; the first is drawn wider so that it still shows.
            line={"color": badge.colour, "width": 1.4 if place else 3, "dash": "dot" if badge.fault else "solid"},
            hovertemplate=hover(badge, "loss %{y} at %{x}"),
        )
    return with_legend(figure, len(drawn)) if drawn else None
