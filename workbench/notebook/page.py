"""What a widget needs of the notebook's page: its stylesheet, the keyboard, scrolling, and word of a reload."""

from collections.abc import Callable
from importlib import resources

import anywidget
import ipywidgets as widgets
import traitlets

from workbench.ui.views import sections
from workbench.ui.views.markup import asset
from workbench.ui.views.palette import Badge

_LETTERS = 104
"""More than the variants of all the runs that a panel remembers."""


def own_file(name: str) -> str:
    return resources.files("workbench.notebook").joinpath(name).read_text(encoding="utf-8")


class Page(anywidget.AnyWidget):
    """An invisible child of each `Part`."""

    _esm = asset("copy.js") + own_file("page.js")
    _css = sections.CSS + own_file("panel.css")
    _css += "".join(
        f'.owp-variant-{badge.index} {{ --ow-c: {badge.colour}; --owp-letter: "{badge.letter}"; }}'
        for badge in (Badge(index, "") for index in range(_LETTERS))
    )
    _wants_visits = traitlets.Bool(False).tag(sync=True)

    def __init__(self) -> None:
        super().__init__(_dom_classes=["owp-hidden"])

    def keep_current(self, *changing: widgets.Widget) -> None:
        """For widgets that a run changes. A page that is reloading drops their updates, so it gets them again."""

        def resend() -> None:
            for widget in changing:
                widget.send_state()

        self._on("shown", resend)

    def on_visit(self, action: Callable[[], None]) -> None:
        """Whenever the pointer or the focus comes into the part."""
        self._wants_visits = True
        self._on("visited", action)

    def reveal(self, name: str, at_the_top: bool = False) -> None:
        """Scroll to the element of the class `owp-NAME`, if the last click was in this part."""
        self.send({"selector": f".owp-{name}", "block": "start" if at_the_top else "nearest"})

    def _on(self, event: str, action: Callable[[], None]) -> None:
        self.on_msg(lambda _widget, said, _buffers: action() if said == event else None)
