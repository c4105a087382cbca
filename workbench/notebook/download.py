"""A button that gives the browser a file, wherever the kernel runs."""

from collections.abc import Callable
from pathlib import Path

import anywidget
import traitlets

from workbench.errors import InputError
from workbench.notebook.controls import Notice
from workbench.notebook.page import own_file


class Download(anywidget.AnyWidget):
    """`make` gives the file's name and content. It is called on a click, so nothing is saved with the notebook."""

    _esm = own_file("download.js")
    description = traitlets.Unicode().tag(sync=True)

    def __init__(self, label: str, make: Callable[[], tuple[str, str | Path]], notice: Notice) -> None:
        super().__init__(description=label)
        self._make, self._notice = make, notice
        self.on_msg(self._answer)

    def _answer(self, _widget: object, request: dict[str, str], _buffers: object) -> None:
        with self._notice.catching():
            name, content = self._make()
            try:
                data = content.read_bytes() if isinstance(content, Path) else content.encode(errors="backslashreplace")
            except OSError as error:
                raise InputError(f"Cannot read {content}: {error.strerror}.") from error
            self.send({"view": request.get("view"), "name": name}, [data])
