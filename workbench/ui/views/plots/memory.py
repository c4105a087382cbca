"""How much memory each variant takes, when, and for what."""

import plotly.graph_objects as go

from workbench import words
from workbench.experiment.samples import MemoryPoint
from workbench.results.analysis import Analysis
from workbench.results.analysis.schema import Memory
from workbench.ui.views.palette import Badge, badges
from workbench.ui.views.plots.speed import ranked_timings
from workbench.ui.views.plots.style import (
    BAR_WIDTH,
    GREY,
    byte_unit,
    frame,
    hover,
    key,
    legend_name,
    remark,
    row_figure,
    rows_frame,
    shade,
    with_legend,
)

_PARTS = {
    "weights": ("weights_bytes", 0.15, ""),
    "optimizer state": ("optimizer_bytes", 0.1, "/"),
    "gradients": ("gradients_bytes", 0.5, ""),
    "activations": ("activations_bytes", 1.0, ""),
}
_MOMENTS = {"start": "start", "forward": "after forward", "backward": "after backward", "optimizer": "after update"}


def _memories(analysis: Analysis) -> list[tuple[Badge, Memory]]:
    return [(badge, analysis.variants[badge.index].memory) for badge in badges(analysis) if not badge.fault]


def _total(point: MemoryPoint) -> int:
    return sum(getattr(point, field) for field, _, _ in _PARTS.values())


def memory_timeline(analysis: Analysis, dark: bool = False) -> go.Figure | None:
    timelines = [(badge, memory.timeline) for badge, memory in _memories(analysis) if memory.timeline]
    if not timelines:
        return None
    unit, factor = byte_unit(_total(point) for _, points in timelines for point in points)
    figure = frame("Memory through a step", dark, note="Live allocations at the end of each phase.", y=unit)
    width = 0.84 / len(timelines)
    for part, (_, opacity, pattern) in _PARTS.items():
        key(figure, part, shade(GREY, opacity, pattern))
    for place, (badge, points) in enumerate(timelines):
        x = [list(_MOMENTS).index(point.phase) - 0.42 + (place + 0.5) * width for point in points]
        for part, (field, opacity, pattern) in _PARTS.items():
            sizes = [getattr(point, field) for point in points]
            figure.add_bar(
                x=x,
                y=[size / factor for size in sizes],
                width=0.82 * width,
                marker=shade(badge.colour, opacity, pattern),
                showlegend=False,
                customdata=[words.size(size) for size in sizes],
                hovertemplate=hover(badge, f"{part}: %{{customdata}}"),
            )
        for position, point in zip(x, points, strict=True):
            top = _total(point) / factor
            remark(figure, f"<b>{badge.letter}</b>", position, top, xanchor="center", xshift=0, yanchor="bottom")
    figure.update_xaxes(tickvals=list(range(len(_MOMENTS))), ticktext=list(_MOMENTS.values()), showgrid=False)
    return figure.update_layout(barmode="stack")


def memory_peaks(analysis: Analysis, dark: bool = False) -> go.Figure | None:
    peaks = [(badge, memory, memory.peak_bytes) for badge, memory in _memories(analysis) if memory.peak_bytes]
    if not peaks:
        return None
    highest = max(peak for *_, peak in peaks)
    unit, factor = byte_unit([highest])
    figure = rows_frame("Peak memory", dark, badges(analysis), note="Lower is better.", x=unit)
    key(figure, "before the model", shade(GREY, 0.15))
    key(figure, "training", shade(GREY, 1))
    for badge, memory, peak in peaks:
        idle, setup = min(memory.idle_bytes or 0, peak), memory.setup_peak_bytes or 0
        said = f"peak: {words.size(peak)}<br>before the model: {words.size(idle)}<br>set-up: {words.size(setup)}"
        for size, opacity in ((idle, 0.15), (peak - idle, 1)):
            figure.add_bar(
                x=[size / factor],
                y=[badge.index],
                orientation="h",
                width=BAR_WIDTH,
                marker=shade(badge.colour, opacity),
                showlegend=False,
                hovertemplate=hover(badge, said),
            )
        higher = [f"{words.size(setup)} in set-up"] if setup > 1.05 * peak else []
        row_figure(figure, badge, words.size(peak), *higher)
    return figure.update_xaxes(range=[0, 1.02 * highest / factor]).update_layout(barmode="stack")


def speed_against_memory(analysis: Analysis, dark: bool = False) -> go.Figure | None:
    points = [
        (badge, timing.samples_per_s, peak)
        for badge, timing in ranked_timings(analysis)
        if (peak := analysis.variants[badge.index].memory.peak_bytes)
    ]
    if not points:
        return None
    unit, factor = byte_unit(peak for *_, peak in points)
    left_out = ", ".join(f"{badge.letter} ({badge.fault})" for badge in badges(analysis) if badge.fault)
    note = "Up and to the left is better." + (f" Not shown: {left_out}." if left_out else "")
    figure = frame("Speed against memory", dark, note=note, x=f"peak memory, {unit}", y="samples a second")
    for badge, rate, peak in points:
        figure.add_scatter(
            x=[peak / factor],
            y=[rate],
            mode="markers",
            name=legend_name(badge),
            marker={"color": badge.colour, "size": 14},
            hovertemplate=hover(badge, f"{words.number(rate)} samples/s<br>{words.size(peak)}"),
        )
        remark(figure, f"<b>{badge.letter}</b>", peak / factor, rate, xshift=8)
    # Axes fitted to the points alone would blow a difference of 1% up to the whole width.
    sizes = [peak / factor for *_, peak in points]
    figure.update_xaxes(range=[0.85 * min(sizes), 1.15 * max(sizes)])
    figure.update_yaxes(range=[0, 1.2 * max(rate for _, rate, _ in points)])
    return with_legend(figure, len(points))
