"""Netron in a notebook. It travels over the widget channel, so a remote kernel needs no further port."""

import gzip
import os
import re
from collections.abc import Sequence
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


class _Carrier(anywidget.AnyWidget):
    """Graphs are sent when the widget is displayed, and so never swell a saved notebook."""

    # A widget is one module, so ours are joined.
    _esm = re.sub(r"(?m)^import .*", "", "".join(map(files.own_file, ("frame.js", "explorer.js", "widget.js"))))
    _version = traitlets.Int(0).tag(sync=True)

    def __init__(self, **traits: Any) -> None:
        super().__init__(**traits)
        self._paths: list[Path] = []
        self._diff: dict[str, Any] | None = None
        self.on_msg(self._answer)

    def _carry(self, paths: Sequence[Path], diff: dict[str, Any] | None = None) -> None:
        for file in paths:
            if not os.path.isfile(file):
                raise InputError(f"{file} does not exist. Give the path of an .onnx file.")
            if file.stat().st_size > MAX_GRAPH_BYTES:
                raise InputError(
                    f"{file} is over {MAX_GRAPH_BYTES >> 20} MiB, too large to send to the browser. "
                    "Save it with external weights."
                )
        self._paths, self._diff = list(paths), diff
        self._version = self._version + 1 if paths else 0

    def _answer(self, _widget: object, request: dict[str, Any], _buffers: object) -> None:
        if not self._paths:
            return
        reply = {"view": request.get("view")}
        try:
            graphs = [graph_for_display(path) for path in self._paths]
        except OSError as error:
            self.send(reply | {"error": f"Cannot read {error.filename}: {error.strerror}."})
        else:
            page = [_packed_page()] if request.get("needs_page") else []
            self.send(reply | {"diff": self._diff, "has_page": bool(page)}, graphs + page)


class NetronView(_Carrier):
    """One Netron pane."""

    height = traitlets.Int(600, min=100).tag(sync=True)
    """In pixels."""

    def __init__(self, path: str | os.PathLike[str] | None = None, **traits: Any) -> None:
        traits.setdefault("layout", {"width": "100%", "min_width": "0", "border": "1px solid #8884"})
        super().__init__(**traits)
        self.show(path)

    def show(self, path: str | os.PathLike[str] | None) -> None:
        """Show this `.onnx` file, or nothing."""
        self._carry([] if path is None else [Path(os.path.expanduser(path)).absolute()])


class ChangesView(_Carrier):
    """The list of changes, and both graphs with those changes marked."""

    _css = files.own_file("explorer.css")

    def show(self, paths: Sequence[Path] = (), diff: dict[str, Any] | None = None) -> None:
        """Show two `.onnx` files and their `GraphChanges.to_json()`, or nothing."""
        self._carry(paths, diff)
