"""Finds and reads the widgets that a user would see."""

import ipywidgets

from tests.views.reading import Page


def visible(widget):
    if "owp-hidden" not in widget._dom_classes:
        yield widget
        for child in getattr(widget, "children", ()):
            yield from visible(child)


def find(root, description):
    return next((widget for widget in visible(root) if getattr(widget, "description", "") == description), None)


def words(root):
    return Page(" ".join(widget.value for widget in visible(root) if isinstance(widget, ipywidgets.HTML))).text


def scores(panel):
    """The words of each row of the scoreboard, by its variant's name."""
    rows = (row for row in visible(panel) if "owp-score" in row._dom_classes)
    return {row.children[0].description: words(row) for row in rows}
