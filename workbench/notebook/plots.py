"""Plotly figures in a notebook.

Plotly's `FigureWidget` carries 5 MB of script in the state of every figure, which would cross the connection for each
of a dozen plots and be saved with the notebook. Here the page asks for the script once.
"""

import gzip
from collections.abc import Iterable
from functools import cache

import anywidget
import plotly.graph_objects as go
import traitlets
from plotly.offline import get_plotlyjs

from workbench.notebook.page import own_file


@cache
def _packed_library() -> bytes:
    return gzip.compress(get_plotlyjs().encode(), compresslevel=3)


class Plots(anywidget.AnyWidget):
    _esm = own_file("plots.js")
    _figures = traitlets.List(traitlets.Unicode()).tag(sync=True)

    def __init__(self, figures: Iterable[go.Figure | None] = ()) -> None:
        super().__init__()
        self.on_msg(lambda *_: self.send({}, [_packed_library()]))
        self.show(figures)

    def show(self, figures: Iterable[go.Figure | None]) -> None:
        self._figures = [figure.to_json() for figure in figures if figure is not None]
