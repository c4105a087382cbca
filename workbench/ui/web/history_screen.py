"""The stored comparisons: search them, and open, label, rerun, edit, delete or pick from one.

The picks are in the address, so reading.js keeps them.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gradio as gr

from workbench.errors import InputError
from workbench.results.analysis import history
from workbench.results.store import Store, Summary
from workbench.results.store.store import MAX_LABEL
from workbench.ui.views import facts
from workbench.ui.web.events import Updates, action, listen, notice, render
from workbench.ui.web.lookup import find
from workbench.ui.web.side_by_side_screen import MAX_PICKED

PAGE_SIZE = 20


@dataclass
class Browsing:
    """One tab's place in the history. It changes in place, or one of two quick clicks would undo the other."""

    query: str = ""
    page: int = 0


class HistoryScreen:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._browsing = gr.State(Browsing())
        self._search = gr.Textbox(
            label="Search the history",
            placeholder="Search by model, data, label, variant, result, date or id",
            show_label=False,
            max_lines=1,
        )
        # Gradio would patch the rows in place, and so hand a label that is being typed to another comparison.
        self._list = gr.HTML(
            html_template="<div></div>",
            js_on_load="workbench.history(element, trigger, props, watch, server)",
            server_functions=[self._label()],
            apply_default_css=False,
            elem_id="history",
        )

    def wire(self, opened: Any, go: Callable[[str, str], Updates], go_outputs: list[Any]) -> None:
        """`go(action, id)` does what leads to another screen."""

        def refresh(browsing: Browsing) -> Updates:
            return self._show(browsing)

        def search(browsing: Browsing, query: str) -> Updates:
            with self._lock:
                browsing.query, browsing.page = query, 0
            return self._show(browsing)

        def click(browsing: Browsing, event: gr.EventData) -> Updates:
            clicked = action(event)
            with self._lock:
                changed = self._change(browsing, clicked["action"], clicked["target"])
            return self._show(browsing) if changed else go(clicked["action"], clicked["target"])

        own = [self._list]
        listen(opened, refresh, [self._browsing], own)
        listen(self._search.change, search, [self._browsing, self._search], own, trigger_mode="always_last")
        listen(self._list.click, click, [self._browsing], own + go_outputs)

    def _label(self) -> Any:
        def label(message: dict[str, str]) -> dict[str, str]:
            """The browser keeps a label until it has an answer. No redraw, which would swallow a click."""
            try:
                self._store.set_label(find(self._store, str(message["id"])), str(message["text"]))
            except (InputError, OSError) as error:
                reason = f"{error.strerror}." if isinstance(error, OSError) else error
                return {"refusal": notice(f"The label was not stored. {reason}", "problem")}
            return {"refusal": ""}

        return label

    def _change(self, browsing: Browsing, action: str, target: str) -> bool:
        match action:
            case "page" if target.isdecimal():
                browsing.page = int(target)
            case "delete":
                if target in self._store.ids():
                    self._store.delete(target)
            case "refresh":
                pass
            case _:
                return False
        return True

    def _show(self, browsing: Browsing) -> Updates:
        stored = history.listed(self._store)
        with self._lock:
            words = browsing.query.casefold().split()
            found = [summary for summary in stored if _matches(summary, words)]
            browsing.page = page = max(0, min(browsing.page, (len(found) - 1) // PAGE_SIZE))
        first = page * PAGE_SIZE
        listing = render(
            "history",
            rows=found[first : first + PAGE_SIZE],
            first=first,
            page=page,
            found=len(found),
            stored=len(stored),
            max_picked=MAX_PICKED,
            facts=facts,
            max_label=MAX_LABEL,
        )
        return {self._list: listing}


def _matches(summary: Summary, words: list[str]) -> bool:
    about = (summary.id, facts.when(summary.created) if summary.created else "", summary.label, summary.state)
    text = " ".join((*about, summary.model, summary.size, *summary.settings, summary.device, summary.headline))
    text = " ".join((text, *summary.variants)).casefold()
    return all(word in text for word in words)
