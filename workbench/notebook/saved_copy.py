"""A plain copy of the result on show. A notebook is saved without its widgets, and so this is what a reader gets."""

import secrets
from html import escape

import ipywidgets as widgets
from IPython.display import display, update_display

from workbench.results.analysis import Analysis
from workbench.ui.views.export import notebook_html

# Hides JupyterLab's "Error displaying widget". While the widget lives, its own stylesheet hides the copy.
_ERROR = ".jp-OutputArea:has(.ow-saved) .jp-OutputArea-output.jupyter-widgets:not(:has(*))"
_STYLE = f"<style>{_ERROR} {{ display: none; }}</style>"
_SVG = "data:image/svg+xml,"


class SavedCopy:
    def __init__(self) -> None:
        self._id: str | None = None
        self._analysis: Analysis | None = None
        self._pictures: dict[str, str] = {}

    def display_below(self, widget: widgets.Widget) -> None:
        self._id = self._id or secrets.token_hex(8)
        display(widget._repr_mimebundle_(), raw=True)
        display(self._bundle(), raw=True, display_id=self._id)

    def show(self, analysis: Analysis | None) -> None:
        if analysis is not self._analysis:
            self._analysis, self._pictures = analysis, {}
            self._update()

    def add_pictures(self, pictures: dict[str, str]) -> None:
        """By figure. The page draws them, since Plotly needs a browser for that."""
        if new := {key: url for key, url in pictures.items() if key not in self._pictures and url.startswith(_SVG)}:
            self._pictures |= new
            self._update()

    def _update(self) -> None:
        if self._id:
            update_display(self._bundle(), raw=True, display_id=self._id)

    def _bundle(self) -> dict[str, str]:
        result = notebook_html(self._analysis) if self._analysis else ""
        pictures = "".join(f'<img alt="A plot of this result" src="{escape(url)}">' for url in self._pictures.values())
        hint = "<p><i>Run this cell to get the controls.</i></p>"
        return {"text/html": f'<div class="ow-saved">{_STYLE}{result}{pictures}{hint}</div>', "text/plain": ""}
