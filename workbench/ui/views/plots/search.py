"""What `tune` and a sweep found."""

from collections.abc import Sequence

import plotly.graph_objects as go

from workbench import words
from workbench.experiment.base import Value
from workbench.experiment.search import Candidate
from workbench.experiment.switches import value_text
from workbench.results.analysis import Analysis
from workbench.ui.views.palette import Badge, badges, fault_of
from workbench.ui.views.plots.style import GREY, byte_unit, frame, hover, legend_name, literal, remark, wrapped


def pareto(candidates: Sequence[Candidate]) -> list[Candidate]:
    """The candidates that no other beats in both time and memory, the smallest first."""
    front: list[Candidate] = []
    measured = [c for c in candidates if c.outcome in ("measured", "over_cap") and c.step_ms and c.peak_bytes]
    for candidate in sorted(measured, key=lambda c: (c.peak_bytes, c.step_ms)):
        if not front or (candidate.step_ms or 0) < (front[-1].step_ms or 0):
            front.append(candidate)
    return front


def frontier(analysis: Analysis, dark: bool = False) -> go.Figure | None:
    search = analysis.record.search
    if search is None or search.base:
        return None
    points = {
        c.name: (c.peak_bytes, c.step_ms)
        for c in search.candidates
        if c.outcome in ("measured", "over_cap") and c.step_ms and c.peak_bytes
    }
    if not points:
        return None
    unit, factor = byte_unit(peak for peak, _ in points.values())
    note = "Short trials. Up and to the left is better."
    figure = frame("What tune tried", dark, note=note, x=f"peak memory, {unit}", y="steps a second", height=420)

    def draw(names: list[str], **style: object) -> None:
        figure.add_scatter(
            x=[points[name][0] / factor for name in names],
            y=[1000 / points[name][1] for name in names],
            customdata=[
                f"<b>{wrapped(n, 12)}</b><br>{words.milliseconds(points[n][1])} a step<br>{words.size(points[n][0])}"
                for n in names
            ],
            hovertemplate="%{customdata}<extra></extra>",
            **style,
        )

    draw(list(points), name="candidate", mode="markers", marker={"color": GREY, "size": 8, "symbol": "circle-open"})
    line = {"color": GREY, "shape": "hv", "dash": "dot", "width": 1.5}
    draw([c.name for c in pareto(search.candidates)], name="frontier", mode="lines+markers", line=line)
    for badge in badges(analysis):
        if badge.name in points and not badge.fault:
            best = badge.name == analysis.best
            marker = {"color": badge.colour, "size": 19 if best else 13, "symbol": "star" if best else "circle"}
            draw([badge.name], name=legend_name(badge) + (" (best)" if best else ""), mode="markers", marker=marker)
    if search.memory_cap_bytes:
        cap = search.memory_cap_bytes / factor
        figure.add_vline(cap, line={"color": GREY, "dash": "dash", "width": 1})
        remark(figure, "memory cap", cap, 0.04, yref="paper")
    return figure.update_yaxes(rangemode="tozero")


def sweep_curve(
    parameter: str, points: Sequence[tuple[Value, Analysis | None]], dark: bool = False
) -> go.Figure | None:
    """Throughput and peak memory at each value. `None` stands for a value that did not fit."""
    ran = [analysis for _, analysis in points if analysis]
    if not ran:
        return None
    unit, factor = byte_unit(variant.memory.peak_bytes or 0 for analysis in ran for variant in analysis.variants)
    figure = frame(f"Sweep over {literal(parameter)}", dark, x=literal(parameter), y=f"peak, {unit}", height=520)
    figure.update_layout(yaxis2=figure.layout.yaxis, showlegend=True)
    figure.update_layout(yaxis={"domain": [0, 0.42]}, yaxis2={"domain": [0.5, 1], "title_text": "samples a second"})
    places = list(range(len(points)))
    for index in range(max(len(analysis.variants) for analysis in ran)):
        found = [a.variants[index] if a and index < len(a.variants) else None for _, a in points]
        lettered = next(badges(analysis)[index] for analysis in ran if index < len(analysis.variants))
        badge = Badge(index, _common_name([variant.name for variant in found if variant]), kept=lettered.number)
        sound = [variant if variant and not fault_of(variant) else None for variant in found]
        rates = [variant.samples_per_s if variant else None for variant in sound]
        peaks = [v.memory.peak_bytes / factor if v and v.memory.peak_bytes else None for v in sound]
        for axis, values, said in (("y2", rates, "samples/s"), ("y", peaks, unit)):
            figure.add_scatter(
                x=places,
                y=values,
                yaxis=axis,
                mode="lines+markers",
                line_color=badge.colour,
                name=legend_name(badge),
                legendgroup=badge.letter,
                showlegend=axis == "y2",
                hovertemplate=hover(badge, f"%{{y:.4~r}} {said}"),
            )
    for place, (_, analysis) in enumerate(points):
        faults = [f"{k.letter}: {k.fault}" for k in badges(analysis) if k.fault] if analysis else ["did not fit"]
        if faults:
            remark(figure, f"<i>{'<br>'.join(faults)}</i>", place, 0.46, yref="paper", xanchor="center", xshift=0)
    labels = [wrapped(value_text(value)) for value, _ in points]
    figure.update_xaxes(tickvals=places, ticktext=labels, range=[-0.5, len(points) - 0.5])
    return figure.update_yaxes(rangemode="tozero")


def _common_name(names: list[str]) -> str:
    """A swept switch gives its variant another name at each value; what all the names share names the line."""
    backend = names[0].partition(":")[0]
    settings = [name.partition(":")[2].split(",") for name in names]
    shared = ",".join(setting for setting in settings[0] if all(setting in others for others in settings))
    return f"{backend}:{shared}" if shared else backend
