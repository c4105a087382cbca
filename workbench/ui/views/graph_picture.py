"""A graph diff as HTML that needs no script and no outside resource."""

from html import escape
from importlib import resources
from itertools import groupby

from workbench.results.graphs.graph_diff import Change, GraphDiff
from workbench.ui.views.graph_svg import MARKS, draw_region, shorten

_MAX_SENTENCES = 150
_OPEN_AT_FIRST = 3
_MAX_DIFFERENCES = 6


def diff_html(diff: GraphDiff, before_label: str, after_label: str, *, max_regions: int = 24) -> str:
    """The counts, the changes in words, and drawings of the first `max_regions` of them.

    The fragment takes its text colour from the page around it, so it suits any light or dark theme.
    """
    labels = escape(shorten(before_label, 200)), escape(shorten(after_label, 200))
    style = resources.files("workbench.ui.views").joinpath("graph_picture.css").read_text(encoding="utf-8")
    parts = [
        f'<div class="owg"><style>{style}</style>',
        f'<p class="owg-title"><b>{labels[0]}</b> → <b>{labels[1]}</b></p>',
        _counts(diff),
    ]
    if not diff.changes:
        parts.append("<p>The two graphs have the same structure.</p>")
    listed = list(enumerate(diff.changes[:_MAX_SENTENCES]))
    major, minor = ([item for item in listed if item[1].minor is flag] for flag in (False, True))
    parts.append(_by_module(diff, major or minor, labels, max_regions, _OPEN_AT_FIRST))
    if major and minor:
        size = sum(change.size for _, change in minor)
        parts.append(
            f'<details class="owg-module"><summary>Bookkeeping: shapes, reshapes and casts ({size:,} of the nodes)'
            f"</summary>{_by_module(diff, minor, labels, max_regions, 0)}</details>"
        )
    if left_out := len(diff.changes) - len(listed):
        parts.append(f"<p>{left_out:,} more changes are not shown. <code>ort-workbench diff --json</code> has all.</p>")
    return "".join(parts) + "</div>"


def _by_module(
    diff: GraphDiff, listed: list[tuple[int, Change]], labels: tuple[str, str], drawn: int, opened: int
) -> str:
    parts = []
    for module, group in groupby(listed, lambda item: item[1].module):
        changes = list(group)
        layers = len({region.module for _, change in changes for region in change.regions})
        times = f' <span class="owg-times">× {layers:,}</span>' if layers > 1 else ""
        name = f"<code>{escape(shorten(module, 200))}</code>" if module else "Outside any submodule"
        parts.append(f'<div class="owg-module"><p class="owg-name">{name}{times}</p>')
        for position, change in changes:
            sentence = escape(shorten(change.text, 400))
            if position < drawn:
                parts.append(f"<details{' open' * (position < opened)}><summary>{sentence}</summary>")
                parts.append(f"{_figure(diff, change, labels)}</details>")
            else:
                parts.append(f'<p class="owg-plain">{sentence}</p>')
        parts.append("</div>")
    return "".join(parts)


def _counts(diff: GraphDiff) -> str:
    counts = {"added": diff.added, "removed": diff.removed, "changed": diff.changed}
    chips = [
        f'<span class="owg-chip owg-{kind}">{MARKS[kind]} <b>{n:,}</b> {kind}</span>' for kind, n in counts.items()
    ]
    chips.append(f'<span class="owg-chip owg-same"><b>{diff.unchanged:,}</b> unchanged</span>')
    return f'<p class="owg-counts">{" ".join(chips)}</p>'


def _figure(diff: GraphDiff, change: Change, labels: tuple[str, str]) -> str:
    region = change.regions[0]
    panes = "".join(
        f'<div class="owg-pane" style="flex-grow:{max(drawing.width - 100, 40):.0f}">'
        f'<p class="owg-side"><b>{side}</b> {label}</p><div class="owg-scroll">{drawing.html}</div></div>'
        for side, label, drawing in zip(("Before", "After"), labels, draw_region(diff.edits, region), strict=True)
    )
    notes = [
        f"{MARKS['changed']} {diff.edits.before.vertices[index].op}: {difference}."
        for index in region.changed
        for difference in diff.edits.changed[index]
        if difference not in change.text
    ][:_MAX_DIFFERENCES]
    if region.module != change.module:
        notes.append(f"Drawn for {region.module}.")
    caption = "".join(f'<p class="owg-caption">{escape(shorten(note, 300))}</p>' for note in notes)
    return f'<div class="owg-panes">{panes}</div>{caption}'
