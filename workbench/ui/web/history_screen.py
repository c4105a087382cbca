"""The stored comparisons: search them, and open, label, rerun, edit, delete or pick from one."""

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
from workbench.ui.web.events import Updates, action, listen, render
from workbench.ui.web.lookup import find

PAGE_SIZE = 20
MAX_PICKED = 8

Pick = tuple[str, int]
"""A comparison's id, and the position of one of its variants."""


@dataclass
class Browsing:
    """One tab's place in the history. It changes in place, or one of two quick clicks would undo the other."""

    query: str = ""
    page: int = 0
    picked: tuple[Pick, ...] = ()


class HistoryScreen:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self.browsing = gr.State(Browsing())
        self._search = gr.Textbox(
            label="Search the history",
            placeholder="Search by model, size, label, variant, result, date or id",
            show_label=False,
            max_lines=1,
        )
        # Gradio would patch the rows in place, and so hand a label that is being typed to another comparison.
        self._list = gr.HTML(
            html_template="<div></div>",
            js_on_load="workbench.history(element, trigger, props, watch)",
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
            if clicked["action"] == "label":  # No redraw, which would swallow the click that left the field.
                self._label(clicked["target"], clicked["value"])
                return {}
            with self._lock:
                changed = self._change(browsing, **clicked)
            return self._show(browsing) if changed else go(clicked["action"], clicked["target"])

        own = [self._list]
        listen(opened, refresh, [self.browsing], own)
        listen(self._search.change, search, [self.browsing, self._search], own, trigger_mode="always_last")
        listen(self._list.click, click, [self.browsing], own + go_outputs)

    def _label(self, id: str, label: str) -> None:
        try:
            self._store.set_label(find(self._store, id), label)
        except OSError as error:
            raise InputError(f"Cannot store the label: {error.strerror}.") from error

    def _change(self, browsing: Browsing, action: str, target: str, value: str) -> bool:
        match action:
            case "page" if target.isdecimal():
                browsing.page = int(target)
            case "delete":
                if target in self._store.ids():
                    self._store.delete(target)
            case "pick" if value.isdecimal():
                browsing.picked = _toggle(browsing.picked, (target, int(value)))
            case "unpick":
                browsing.picked = ()
            case _:
                return False
        return True

    def _show(self, browsing: Browsing) -> Updates:
        stored = history.listed(self._store)
        ids = {summary.id for summary in stored}
        with self._lock:
            words = browsing.query.casefold().split()
            found = [summary for summary in stored if _matches(summary, words)]
            browsing.picked = picked = tuple(pick for pick in browsing.picked if pick[0] in ids)
            browsing.page = page = max(0, min(browsing.page, (len(found) - 1) // PAGE_SIZE))
        first = page * PAGE_SIZE
        listing = render(
            "history",
            rows=found[first : first + PAGE_SIZE],
            first=first,
            page=page,
            found=len(found),
            stored=len(stored),
            picked=picked,
            facts=facts,
            max_label=MAX_LABEL,
        )
        return {self._list: listing}


def _matches(summary: Summary, words: list[str]) -> bool:
    about = (summary.id, facts.when(summary.created) if summary.created else "", summary.label, summary.state)
    text = " ".join((*about, summary.model, summary.size, summary.device, summary.headline, *summary.variants))
    text = text.casefold()
    return all(word in text for word in words)


def _toggle(picked: tuple[Pick, ...], pick: Pick) -> tuple[Pick, ...]:
    if pick in picked:
        return tuple(other for other in picked if other != pick)
    if len(picked) >= MAX_PICKED:
        raise InputError(f"Up to {MAX_PICKED} variants go side by side. Untick one first.")
    return (*picked, pick)
