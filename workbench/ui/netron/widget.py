"""Netron in a notebook. It travels over the widget channel, so a remote kernel needs no further port."""

import gzip
import os
from functools import cache
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from workbench.errors import InputError
from workbench.ui.netron import files
from workbench.ui.netron.embedded import embedded_page
from workbench.ui.netron.weights import graph_for_display

MAX_GRAPH_BYTES = 256 << 20


@cache
def _packed_page() -> bytes:
    return gzip.compress(embedded_page().encode(), compresslevel=5)


class NetronView(anywidget.AnyWidget):
    """One Netron pane. The graph is sent when the pane is displayed, and so never swells a saved notebook."""

    _esm = files.own_file("widget.js")
    _version = traitlets.Int(0).tag(sync=True)
    height = traitlets.Int(600, min=100).tag(sync=True)
    """In pixels."""

    def __init__(self, path: str | os.PathLike[str] | None = None, **traits: Any) -> None:
        traits.setdefault("layout", {"width": "100%", "min_width": "0", "border": "1px solid #8884"})
        super().__init__(**traits)
        self._path: Path | None = None
        self.on_msg(self._answer)
        self.show(path)

    def show(self, path: str | os.PathLike[str] | None) -> None:
        """Show this `.onnx` file, or nothing."""
        file = None if path is None else Path(os.path.expanduser(path)).absolute()
        if file and not os.path.isfile(file):
            raise InputError(f"{file} does not exist. Give the path of an .onnx file.")
        if file and file.stat().st_size > MAX_GRAPH_BYTES:
            raise InputError(
                f"{file} is over {MAX_GRAPH_BYTES >> 20} MiB, too large to send to the browser. "
                "Save it with external weights."
            )
        self._path = file
        self._version = self._version + 1 if file else 0

    def _answer(self, _widget: object, request: dict[str, Any], _buffers: object) -> None:
        if self._path is None:
            return
        reply = {"view": request.get("view")}
        try:
            graph = graph_for_display(self._path)
        except OSError as error:
            self.send(reply | {"error": f"Cannot read {self._path}: {error.strerror}."})
        else:
            self.send(reply, [graph, _packed_page()] if request.get("needs_page") else [graph])
