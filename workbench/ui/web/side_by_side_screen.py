"""The variants that are ticked in the history, side by side."""

import re

from workbench.errors import InputError
from workbench.results.analysis import analyse
from workbench.results.store import Store
from workbench.ui.views.side_by_side import side_by_side
from workbench.ui.web import lookup
from workbench.ui.web.events import Updates, fragment, notice

MAX_PICKED = 8
_NO_PICKS = "Tick two or more variants in the history, from any comparisons, to see them here."


class SideBySideScreen:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.table = fragment(elem_id="side-by-side")

    def show(self, address: str) -> Updates:
        """`address` is `ID/POSITION,ID/POSITION,…`."""
        picked = [(id, int(place)) for id, place in re.findall(r"([^,/]+)/(\d{1,3})", address)[:MAX_PICKED]]
        analyses, problems = {}, ""
        for id in dict.fromkeys(id for id, _ in picked):
            try:
                analyses[id] = analyse(lookup.load(self._store, id), self._store)
            except InputError as error:
                problems += notice(str(error), "problem")
        picks = [(analyses[id], i) for id, i in picked if id in analyses and i < len(analyses[id].variants)]
        table = f'<section class="wb-card">{side_by_side(picks)}</section>' if len(picks) > 1 else notice(_NO_PICKS)
        return {self.table: problems + table}
