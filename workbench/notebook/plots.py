"""Plotly figures in a notebook.

Plotly's `FigureWidget` carries 5 MB of script in the state of every figure, which would cross the connection for each
of a dozen plots and be saved with the notebook. Here the page asks for the script once.
"""

import gzip
from collections.abc import Callable, Iterable
from functools import cache

import anywidget
import plotly.graph_objects as go
import traitlets
from plotly.offline import get_plotlyjs

from workbench.notebook.page import own_file


@cache
def _packed_library() -> bytes:
    return gzip.compress(get_plotlyjs().encode(), compresslevel=3)


OnPictures = Callable[[dict[str, str]], None]
"""Gets the address of an SVG picture for each figure that the page has drawn."""


class Plots(anywidget.AnyWidget):
    _esm = own_file("plots.js")
    _figures = traitlets.List(traitlets.Unicode()).tag(sync=True)
    _wants_pictures = traitlets.Bool(False).tag(sync=True)

    def __init__(self, figures: Iterable[go.Figure | None] = (), on_pictures: OnPictures | None = None) -> None:
        super().__init__(_wants_pictures=bool(on_pictures))
        self._on_pictures = on_pictures
        self.on_msg(self._hear)
        self.show(figures)

    def show(self, figures: Iterable[go.Figure | None]) -> None:
        self._figures = [figure.to_json() for figure in figures if figure is not None]

    def _hear(self, _widget: object, pictures: dict[str, str], _buffers: object) -> None:
        """An empty message asks for Plotly."""
        if not pictures:
            self.send({}, [_packed_library()])
        elif self._on_pictures:
            self._on_pictures({figure: url for figure, url in pictures.items() if figure in self._figures})
