"""Says what a run would read from the form's data, and warns before a run is spent on it."""

import contextlib
import os
import threading

import ipywidgets as widgets

from workbench.errors import InputError
from workbench.notebook import controls
from workbench.ui.forms import Draft, in_form_words
from workbench.ui.forms.input_checks import check_data, data_settings, task_of
from workbench.ui.views import sections
from workbench.ui.views.tables import Tone


class DataNote(widgets.HTML):
    """It reads in a thread of its own, so that no edit waits for a disk or a Hub."""

    def __init__(self) -> None:
        super().__init__()
        controls.styled(self, "data-note")
        self._asked: object = None
        self._lock = threading.Lock()
        self.reader: threading.Thread | None = None

    def show(self, draft: Draft) -> None:
        given, *reading = data_settings(draft)
        path, changed_at = os.path.expanduser(given or ""), None
        with contextlib.suppress(OSError, ValueError):  # A cell may write the file after the form has named it.
            changed_at = os.stat(path).st_mtime_ns
        with self._lock:
            if (asked := (draft.model, path, changed_at, *reading)) == self._asked:
                return
            self._asked = asked
            self.value = sections.notice(f"Checking {given}…", "") if path else ""
        if path:
            self.reader = threading.Thread(target=self._read, args=(asked, draft.model, path, *reading), daemon=True)
            self.reader.start()

    def _read(self, asked: object, model: str, path: str, *reading: str | None) -> None:
        try:
            said = _lines(model, path, *reading)
        except InputError as error:
            said = [(str(error), "bad")]
        except Exception as error:  # Nobody would see it in this thread.
            said = [(f"The check itself failed: {error!r}.", "bad")]
        with self._lock:
            if asked == self._asked:
                self.value = "".join(sections.notice(in_form_words(text), tone) for text, tone in said)


def _lines(
    model: str, path: str, text_column: str | None, label_column: str | None, encoding: str | None
) -> list[tuple[str, Tone]]:
    checked = check_data(task_of(model, label_column), path, text_column, label_column, encoding)
    if (summary := checked.summary) is None:
        return [(checked.data_problem, "bad")]
    return [(" ".join([summary.sentence(), *summary.notes]), ""), *((text, "warn") for text in summary.warnings)]
