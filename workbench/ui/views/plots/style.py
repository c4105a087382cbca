"""What all figures share: the frame, the labels and the shades."""

import re
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

import plotly.graph_objects as go

from workbench.ui.views.palette import Badge

GREY = "#808590"
HEIGHT = 380
BAR_WIDTH = 0.42
_GRID = "rgba(128,128,128,0.18)"
# Plotly offers to upload a figure to its cloud unless told not to.
_UNWANTED_BUTTONS = ["sendChartToCloud", "select", "lasso", "autoscale"]
_LINE_CHARS = 28
_MAX_LINES = 3
_LEGEND_CHARS = 48
_ROW_CHARS = 54
_CHAR_PIXELS = 7.5


def frame(title: str, dark: bool, *, note: str = "", x: str = "", y: str = "", height: int = HEIGHT) -> go.Figure:
    axis = {"gridcolor": _GRID, "zeroline": False, "automargin": True}
    return go.Figure(
        layout={
            "template": "none",
            "title": {
                "text": f"<b>{title}</b>",
                "subtitle": {"text": note, "font": {"size": 12}},
                "font": {"size": 15},
                "x": 0,
                "y": 1,
                "yanchor": "top",
                "pad": {"l": 14, "t": 14},
            },
            "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#c9ced6" if dark else "#747a85"},
            "paper_bgcolor": "rgba(0,0,0,0)",
            "plot_bgcolor": "rgba(0,0,0,0)",
            "height": height,
            "margin": {"l": 16, "r": 16, "t": 68, "b": 16},
            "xaxis": axis | {"title": {"text": x, "standoff": 8, "font": {"size": 12}}},
            "yaxis": axis | {"title": {"text": y, "standoff": 8, "font": {"size": 12}}, "ticklabelstandoff": 6},
            "legend": {"orientation": "h", "yref": "container", "y": 0, "yanchor": "bottom", "traceorder": "normal"},
            "hoverlabel": {"bgcolor": "#23272f", "font": {"color": "#ffffff"}, "align": "left"},
            "modebar": {"bgcolor": "rgba(0,0,0,0)", "color": GREY, "remove": _UNWANTED_BUTTONS},
        }
    )


def with_legend(figure: go.Figure, entries: int) -> go.Figure:
    """Long names take a line each, and must not squeeze the plot."""
    return figure.update_layout(showlegend=True, height=figure.layout.height + 19 * max(0, entries - 3))


def rows_frame(title: str, dark: bool, badges: Sequence[Badge], *, note: str = "", x: str = "") -> go.Figure:
    """A frame with a row for each variant, at y = its index. One with a fault says so in place of a figure.

    A name stands above its row, so however long it is, it takes no width from the plot.
    """
    figure = frame(title, dark, note=note, x=x, height=max(260, 150 + 52 * len(badges)))
    figure.update_yaxes(
        tickvals=[badge.index for badge in badges],
        ticktext=[f"<b>{badge.letter}</b>" for badge in badges],
        range=[len(badges) - 0.65, -0.7],
        showgrid=False,
        fixedrange=True,
    )
    figure.update_layout(showlegend=False)
    for badge in badges:
        name = _shortened(badge.name, _ROW_CHARS)
        remark(figure, name, 0, badge.index - BAR_WIDTH / 2, xref="paper", xshift=0, yanchor="bottom")
        if badge.fault:
            remark(figure, f"<i>not shown: {badge.fault}</i>", 0, badge.index, xref="paper")
    return figure


def row_figure(figure: go.Figure, badge: Badge, *lines: str) -> None:
    """A row's figure, and any lines below it. They get a margin of their own, so no width of the plot cuts them off."""
    text = "<br>".join([f"<b>{lines[0]}</b>", *lines[1:]])
    remark(figure, text, 1, badge.index, xref="paper", xshift=8, align="left")
    figure.update_layout(margin_r=max(figure.layout.margin.r, 20 + _CHAR_PIXELS * max(map(len, lines))))


def remark(figure: go.Figure, text: str, x: float, y: float, **more: Any) -> None:
    figure.add_annotation({"text": text, "x": x, "y": y, "showarrow": False, "xanchor": "left", "xshift": 5} | more)


def key(figure: go.Figure, name: str, marker: dict[str, Any]) -> None:
    """A legend entry that explains a shade and draws nothing."""
    figure.add_bar(x=[None], y=[None], name=name, marker=marker, showlegend=True, hoverinfo="skip")
    figure.update_layout(showlegend=True, legend={"itemclick": False, "itemdoubleclick": False})


def shade(colour: str, opacity: float, pattern: str = "") -> dict[str, Any]:
    """A bar's marker in a tint of `colour`, so that the parts of a bar keep their variant's hue."""
    marker: dict[str, Any] = {"color": tint(colour, opacity), "line": {"color": colour, "width": 1}}
    if pattern:
        marker["pattern"] = {"shape": pattern, "fgcolor": colour, "bgcolor": tint(colour, opacity), "size": 6}
    return marker


def tint(colour: str, opacity: float) -> str:
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgba({red},{green},{blue},{opacity})"


def literal(text: str) -> str:
    """Text that Plotly shows as it is: it reads tags, `%{…}` fields and `$…$` formulas."""
    return escape(" ".join(text.split()), quote=False).replace("%{", "%&#123;").replace("$", "&#36;")


def wrapped(name: str, most_lines: int = _MAX_LINES) -> str:
    """A variant's name on a few short lines, broken between its switches where possible."""
    lines = [""]
    for piece in re.findall(r"[^,:+ ]{1,40}[,:+ ]?|.", name):
        if len(lines[-1]) > 4 and len(lines[-1]) + len(piece) > _LINE_CHARS:
            lines.append("")
        lines[-1] += piece
    return "<br>".join(map(literal, lines[:most_lines])) + ("…" if len(lines) > most_lines else "")


def legend_name(badge: Badge) -> str:
    name = _shortened(badge.name, _LEGEND_CHARS)
    return f"<b>{badge.letter}</b> {name}" + (f" <i>({badge.fault})</i>" if badge.fault else "")


def _shortened(name: str, most: int) -> str:
    """Variants mostly share their first switches and differ in the last, so the middle goes."""
    return literal(name if len(name) <= most else f"{name[: most // 2]}…{name[1 - most // 2 :]}")


def hover(badge: Badge, text: str) -> str:
    return f"<b>{wrapped(badge.name, 12)}</b><br>{text}<extra></extra>"


def byte_unit(values: Iterable[float]) -> tuple[str, int]:
    largest = max(values, default=0)
    return ("GiB", 1 << 30) if largest >= 4 << 30 else ("MiB", 1 << 20) if largest >= 2 << 20 else ("KiB", 1 << 10)
