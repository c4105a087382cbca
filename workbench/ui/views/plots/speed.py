"""How fast each variant is, and where its time goes."""

import numpy as np
import plotly.graph_objects as go

from workbench import words
from workbench.results.analysis import Analysis, speeds
from workbench.results.analysis.reasons import least_step_ms, time_by_family
from workbench.results.analysis.schema import Timing
from workbench.runner import Progress
from workbench.ui.views.palette import Badge, badges, live_badges
from workbench.ui.views.plots.style import (
    BAR_WIDTH,
    GREY,
    frame,
    hover,
    key,
    legend_name,
    row_figure,
    rows_frame,
    shade,
    tint,
)

_MAX_POINTS = 201
_MAX_FAMILIES = 9
_PHASES = {"forward": (1.0, ""), "backward": (0.45, ""), "optimizer": (0.1, "/")}


def ranked_timings(analysis: Analysis) -> list[tuple[Badge, Timing]]:
    pairs = zip(badges(analysis), analysis.variants, strict=True)
    return [(badge, variant.timing) for badge, variant in pairs if variant.timing and not badge.fault]


def throughput_interval(timing: Timing) -> tuple[float, float] | None:
    if timing.step_low_ms is None or timing.step_high_ms is None:
        return None
    work = timing.samples_per_s * timing.step_ms
    return work / timing.step_high_ms, work / timing.step_low_ms


def throughput(analysis: Analysis, dark: bool = False) -> go.Figure | None:
    if not (timed := ranked_timings(analysis)):
        return None
    # A rate's own interval holds the machine's drift, which cancels between variants that took turns.
    paired = any(variant.speedup for variant in analysis.variants)
    note = f"Higher is better. Whiskers are 99% intervals{' against the baseline' * paired}."
    figure = rows_frame("Throughput", dark, badges(analysis), note=note, x="samples a second")
    # An interval from two processes can be many times its estimate, and must not squeeze every bar to nothing.
    limit, widest = 2 * max(timing.samples_per_s for _, timing in timed), 0.0
    for badge, timing in timed:
        variant, rate, interval = analysis.variants[badge.index], timing.samples_per_s, throughput_interval(timing)
        speedup = variant.speedup
        if paired:
            interval = (rate * speedup.low / speedup.ratio, rate * speedup.high / speedup.ratio) if speedup else None
        low, high = interval or (rate, rate)
        said = words.interval(low, high) if interval else "no interval"
        figure.add_bar(
            x=[rate],
            y=[badge.index],
            orientation="h",
            width=BAR_WIDTH,
            marker_color=badge.colour,
            error_x={"array": [high - rate], "arrayminus": [rate - low], "color": GREY, "visible": bool(interval)},
            hovertemplate=hover(badge, f"{words.number(rate)} samples/s<br>{said}"),
        )
        lines = [words.number(rate)]
        if speedup:
            lines = [f"{lines[0]} · {speeds.factor(speedup)}", speeds.verdict(speedup, variant, analysis.variants[0])]
        row_figure(figure, badge, *lines)
        widest = max(widest, min(high, limit))
    return figure.update_xaxes(range=[0, 1.02 * widest])


def step_times(analysis: Analysis, dark: bool = False) -> go.Figure | None:
    if not (timed := ranked_timings(analysis)):
        return None
    note = "Steady steps. Boxes span the middle half."
    figure = rows_frame("Step times", dark, badges(analysis), note=note, x="milliseconds")
    for badge, _ in timed:
        times = np.array(analysis.steady_steps_ms(badge.index))
        if len(times) > _MAX_POINTS:
            # Evenly spaced ranks keep the shape, the quartiles and both extremes.
            times = np.quantile(times, np.linspace(0, 1, _MAX_POINTS), method="nearest")
        figure.add_box(
            x=[float(f"{ms:.5g}") for ms in times],
            y0=badge.index,
            orientation="h",
            width=BAR_WIDTH,
            boxpoints="all",
            jitter=0.7,
            pointpos=0,
            marker={"color": badge.colour, "size": 3, "opacity": 0.5},
            line={"color": badge.colour, "width": 1.5},
            fillcolor=tint(badge.colour, 0.15),
            hoveron="points",
            hovertemplate=hover(badge, "%{x} ms"),
        )
    if any(max(box.x) > 8 * np.median(box.x) for box in figure.data):
        return figure.update_xaxes(type="log", title_text="milliseconds, on a log scale")
    return figure.update_xaxes(rangemode="tozero")


def step_split(analysis: Analysis, dark: bool = False) -> go.Figure | None:
    if not (timed := ranked_timings(analysis)):
        return None
    least_ms = least_step_ms(analysis.record, analysis.variants)
    note = "Shorter is better." + (" Dashed: the matrix arithmetic at the machine's best rate." if least_ms else "")
    figure = rows_frame("The phases of a step", dark, badges(analysis), note=note, x="milliseconds")
    if least_ms:
        figure.add_vline(least_ms, line={"color": GREY, "dash": "dash", "width": 1.5})
    for phase, shading in _PHASES.items():
        key(figure, phase, shade(GREY, *shading))
        for badge, timing in timed:
            ms = getattr(timing, f"{phase}_ms")
            figure.add_bar(
                x=[ms],
                y=[badge.index],
                orientation="h",
                width=BAR_WIDTH,
                marker=shade(badge.colour, *shading),
                showlegend=False,
                hovertemplate=hover(badge, f"{phase}: {words.milliseconds(ms)}"),
            )
    for badge, timing in timed:
        row_figure(figure, badge, words.milliseconds(timing.step_ms))
    return figure.update_layout(barmode="stack")


def operator_families(analysis: Analysis, dark: bool = False) -> go.Figure | None:
    profiles = [
        (badge, time_by_family(measured.operators))
        for badge, measured in zip(badges(analysis), analysis.record.variants, strict=True)
        if measured.operators and not badge.fault
    ]
    if not profiles:
        return None
    named = {family for _, times in profiles for family in times} - {"other"}
    families = sorted(named, key=lambda f: (-max(times.get(f, 0) for _, times in profiles), f))[:_MAX_FAMILIES]
    figure = frame(
        "Time by kind of operator",
        dark,
        note="Forward and backward, from each backend's own profiler.",
        x="milliseconds a batch",
        height=170 + (len(families) + 1) * (12 + 9 * len(profiles)),
    )
    for badge, times in profiles:
        rest = sum(ms for family, ms in times.items() if family not in families)
        figure.add_bar(
            x=[*(times.get(family, 0) for family in families), rest],
            y=[*families, "everything else"],
            orientation="h",
            name=legend_name(badge),
            marker_color=badge.colour,
            hovertemplate=hover(badge, "%{y}: %{x:.3~r} ms"),
        )
    return figure.update_yaxes(autorange="reversed", showgrid=False).update_layout(showlegend=True, bargap=0.25)


def live_throughput(progress: Progress, dark: bool = False) -> go.Figure | None:
    rates = [variant.samples_per_s or 0 for variant in progress.variants]
    if not any(rates):
        return None
    shown = live_badges(progress)
    note = "A rough figure, not yet a verdict."
    figure = rows_frame("Throughput so far", dark, shown, note=note, x="samples a second")
    for badge, rate in zip(shown, rates, strict=True):
        if rate:
            marker = shade(badge.colour, 0.5)
            figure.add_bar(x=[rate], y=[badge.index], orientation="h", width=BAR_WIDTH, marker=marker, hoverinfo="skip")
            row_figure(figure, badge, words.number(rate))
    return figure.update_xaxes(range=[0, 1.02 * max(rates)]).update_layout(height=max(300, figure.layout.height))
