"""The scoreboard: a row for each variant, which selects it and shows what is known of it."""

from collections.abc import Callable
from functools import partial
from html import escape

import ipywidgets as widgets

from workbench.notebook import controls
from workbench.notebook.form import Form
from workbench.ui.forms import MAX_DRAFT_VARIANTS, Scoreboard
from workbench.ui.views import scores
from workbench.ui.views.markup import render
from workbench.ui.views.palette import Badge
from workbench.ui.views.scores import Measured, Score

ShowGraphs = Callable[[Measured, Measured], None]


class ScoreRows(widgets.VBox):
    """Without `show_graphs` nothing runs the variants, and the rows are only their names."""

    def __init__(self, form: Form, notice: controls.Notice, show_graphs: ShowGraphs | None = None) -> None:
        self._form, self._notice, self._show_graphs = form, notice, show_graphs
        self._rows = [
            _Row(partial(self._select, place), partial(self._open, place)) for place in range(MAX_DRAFT_VARIANTS)
        ]
        titles = widgets.HTML("".join(f"<div>{title}</div>" for title in scores.COLUMNS))
        super().__init__([*[controls.styled(titles, "score-titles")] * bool(show_graphs), *self._rows])
        controls.styled(self, "variants")
        form.watch_scores(self._redraw)

    def _redraw(self, board: Scoreboard) -> None:
        for place, row in enumerate(self._rows):
            controls.mark(row, "hidden", place >= len(board.rows))
            if place < len(board.rows):
                row.show(board.rows[place], with_figures=bool(self._show_graphs))
                controls.mark(row, "selected", place == board.draft.selected)

    def _select(self, place: int) -> None:
        self._form.edit(lambda draft: draft.select(place), self._notice)

    def _open(self, place: int) -> None:
        for score in self._form.board.rows[place : place + 1]:
            if self._show_graphs and score.graph_before and score.graph_of:
                self._show_graphs(score.graph_before, score.graph_of)


class _Row(widgets.Box):
    def __init__(self, select: Callable[[], None], open_graphs: Callable[[], None]) -> None:
        self._name, self._about = controls.button("", select, "variant"), controls.text("")
        self._graphs = controls.button("See in the graph", open_graphs, "link")
        self._cells = controls.styled(widgets.HTML(), "score-cells")
        super().__init__([self._name, self._about, self._graphs, self._cells])
        controls.styled(self, "score")
        self._badge = ""

    def show(self, score: Score, with_figures: bool) -> None:
        origin = score.origin.letter if isinstance(score.origin, Badge) else score.origin
        known = any(score.cells)
        state = f"{score.stage}…" if score.stage else "not run yet" if with_figures and not known else ""
        if (badge := f"variant-{score.badge.index}") != self._badge:
            controls.mark(self, self._badge, False)
            controls.mark(self, badge, True)
            self._badge = badge
        self._name.description = score.badge.name
        self._about.value = escape(" · ".join(filter(None, [origin and f"from {origin}", state])))
        self._cells.value = (
            render("score_cells.html", row=score, columns=scores.COLUMNS) if known or score.stage else ""
        )
        controls.mark(self._graphs, "hidden", not score.graphs_differ or score.stage)
