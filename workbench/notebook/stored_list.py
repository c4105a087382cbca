"""The list of stored comparisons."""

from collections.abc import Callable
from typing import Any

import ipywidgets as widgets
from IPython.core.getipython import get_ipython

from workbench.notebook import controls
from workbench.results.store import Store
from workbench.ui.comparison import Comparison, comparison_of
from workbench.ui.forms import stored_choices


class StoredList(widgets.VBox):
    """It is read again after each cell, since a cell may have stored or deleted a comparison."""

    def __init__(self, on_open: Callable[[Comparison], None], on_edit: Callable[[], None]) -> None:
        self._on_open, self._notice = on_open, controls.Notice()
        self._shown: str | None = None
        self._listing = False
        self._list = controls.styled(widgets.Dropdown(description="Stored comparisons"), "field", "wide")
        self._list.observe(self._open, "value")
        self._edit = controls.button("Put it in the form", on_edit, "hidden")
        super().__init__([controls.row(self._list, self._edit, kind="fields"), self._notice])
        controls.styled(self, "column", "history")
        self.refresh()
        if shell := get_ipython():
            shell.events.register("post_run_cell", self.refresh)

    def close(self) -> None:
        if self.comm and (shell := get_ipython()):
            shell.events.unregister("post_run_cell", self.refresh)
        super().close()

    def select(self, id: str | None) -> None:
        self._shown = id
        self.refresh()

    def offer_editing(self, offered: bool) -> None:
        controls.mark(self._edit, "hidden", not offered)

    def refresh(self, *_: object) -> None:
        stored: list[tuple[str, str]] = []
        with self._notice.catching():
            stored = stored_choices(Store())
        self._listing = True
        try:
            offered = (("Open one…" if stored else "None yet", ""), *stored)
            if offered != self._list.options:
                self._list.options = offered
            self._list.value = self._shown if any(id == self._shown for _, id in stored) else ""
        finally:
            self._listing = False

    def _open(self, event: dict[str, Any]) -> None:
        if event["new"] and not self._listing:
            with self._notice.catching():
                self._on_open(comparison_of(event["new"]))
