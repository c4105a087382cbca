"""Looks at a draft's Hub model and data in threads of their own, so that no edit waits for a disk or a Hub."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait

from workbench.errors import InputError
from workbench.inputs import catalog
from workbench.ui.forms import Draft
from workbench.ui.forms.input_checks import Checked, check_data, data_settings
from workbench.ui.web.permissions import Permissions

PATIENCE_S = 0.2
"""What is done by then is in the answer to the edit. The rest is asked for again."""
_MAX_KEPT = 64


class Checks:
    def __init__(self, permissions: Permissions) -> None:
        self._permissions = permissions
        self._threads = ThreadPoolExecutor(4, "check")
        self._asked: dict[tuple[str | None, ...], Future[Checked]] = {}
        self._lock = threading.Lock()

    def of(self, draft: Draft) -> Checked | None:
        """Nothing while it is being checked."""
        question = _question(draft)
        if catalog.model_kind(draft.model) != "hf" and not question[1]:
            return Checked()
        with self._lock:
            is_new = question not in self._asked
            future = self._asked.pop(question, None) or self._threads.submit(self._check, draft.model, *question[1:])
            self._asked = dict([*self._asked.items(), (question, future)][-_MAX_KEPT:])
        if not wait([future], PATIENCE_S if is_new else 0).done:
            return None
        error = future.exception()
        return Checked(model_problem=f"The check itself failed: {error!r}.") if error else future.result()

    def forget(self, draft: Draft) -> None:
        """The Hub may answer now, or the data be uploaded again."""
        with self._lock:
            if (future := self._asked.get(_question(draft))) and future.done():
                del self._asked[_question(draft)]

    def _check(self, model: str, path: str | None, *reading: str | None) -> Checked:
        text_column, label_column, encoding = reading
        try:
            task = self._permissions.task(model, label_column)
        except InputError as error:
            return Checked(model_problem=str(error))
        if not path:
            return Checked(task)
        if not self._permissions.uploads.holds(path):
            return Checked(task, data_problem="This data was not uploaded to the app, or is gone. Upload it to run.")
        return check_data(task, path, text_column, label_column, encoding)


def _question(draft: Draft) -> tuple[str | None, ...]:
    return draft.model, *data_settings(draft)
