"""What the widgets are built from. Their looks are in panel.css."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from html import escape
from typing import Any

import ipywidgets as widgets

from workbench.errors import InputError
from workbench.notebook.page import Page
from workbench.ui.forms import in_form_words
from workbench.ui.views import sections
from workbench.ui.views.tables import Tone


def styled(widget: Any, *classes: str) -> Any:
    for name in classes:
        widget.add_class(f"owp-{name}")
    return widget


def mark(widget: widgets.DOMWidget, name: str, on: object) -> None:
    (widget.add_class if on else widget.remove_class)(f"owp-{name}")


def row(*children: widgets.Widget, kind: str = "row") -> widgets.Box:
    return styled(widgets.Box(children), kind)


def column(*children: widgets.Widget, kind: str = "column") -> widgets.VBox:
    return styled(widgets.VBox(children), kind)


def text(words: str, kind: str = "hint") -> widgets.HTML:
    return styled(widgets.HTML(escape(words)), kind)


def button(label: str, action: Callable[[], object], *classes: str, **traits: Any) -> widgets.Button:
    made = widgets.Button(description=label, **traits)
    made.on_click(lambda _: action())
    return styled(made, *classes)


class Maker:
    """Makes widgets that share one layout and style. Those are widgets too, and each costs the page time to load."""

    def __init__(self) -> None:
        self._shared: dict[type, widgets.Widget] = {}

    def __call__(self, kind: type[widgets.Widget], *classes: str, **traits: Any) -> Any:
        for name, trait in kind.class_traits().items():
            if name in ("layout", "style"):
                traits[name] = self._shared.get(trait.klass) or self._shared.setdefault(trait.klass, trait.klass())
        return kind(_dom_classes=[f"owp-{name}" for name in classes], **traits)


def family(*parents: widgets.Widget) -> Iterator[widgets.Widget]:
    """These widgets and all inside them."""
    for parent in parents:
        yield from family(*getattr(parent, "children", ()))
        yield parent


def discard(children: Iterable[widgets.Widget]) -> None:
    """The kernel and the browser keep a widget until it is closed."""
    for child in family(*children):
        parts = [getattr(child, name, None) for name in ("layout", "style")]
        for widget in (child, *parts):
            if isinstance(widget, widgets.Widget):
                widget.close()


def refill(box: widgets.Box, children: Iterable[widgets.Widget]) -> None:
    before, box.children = box.children, tuple(children)
    discard(before)


class Notice(widgets.HTML):
    """Where a part says what went wrong: an exception in a widget's callback would reach no reader."""

    def say(self, message: str = "", tone: Tone = "bad") -> None:
        self.value = sections.notice(message, tone)

    @contextlib.contextmanager
    def catching(self) -> Iterator[None]:
        self.say()
        try:
            yield
        except InputError as error:
            self.say(in_form_words(str(error)))


class Part(widgets.VBox):
    """A widget that brings its stylesheet, so that it can be displayed on its own."""

    def __init__(self, *children: widgets.Widget) -> None:
        self._page = Page()
        super().__init__([self._page, *children])
        for name in ("owp", "tex2jax_ignore", "mathjax_ignore"):
            self.add_class(name)

    def __repr__(self) -> str:
        # The inherited one spells out every child, and is saved in the notebook.
        return f"{type(self).__name__}(run this cell to see the widgets)"
