"""The variants that are ticked in the history, side by side."""

from typing import Any

import gradio as gr

from workbench.errors import InputError
from workbench.results.analysis import analyse
from workbench.results.store import Store
from workbench.ui.views.side_by_side import side_by_side
from workbench.ui.web import lookup
from workbench.ui.web.events import Updates, fragment, listen, notice
from workbench.ui.web.history_screen import Browsing

_NO_PICKS = "Tick two or more variants in the history, from any comparisons, to see them here."


class SideBySideScreen:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._table = fragment(elem_id="side-by-side")

    def wire(self, opened: Any, browsing: gr.State) -> None:
        listen(opened, self._show, [browsing], [self._table])

    def _show(self, browsing: Browsing) -> Updates:
        analyses, problems = {}, ""
        for id in dict.fromkeys(id for id, _ in browsing.picked):
            try:
                analyses[id] = analyse(lookup.load(self._store, id), self._store)
            except InputError as error:
                problems += notice(str(error), "problem")
        picks = [(analyses[id], i) for id, i in browsing.picked if id in analyses and i < len(analyses[id].variants)]
        table = f'<section class="wb-card">{side_by_side(picks)}</section>' if len(picks) > 1 else notice(_NO_PICKS)
        return {self._table: problems + table}
