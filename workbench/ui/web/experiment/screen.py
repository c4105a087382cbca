"""One Gradio component. The browser sends its whole form with its edits, and gets both back as the next form."""

import secrets
import traceback
from typing import Any

import gradio as gr
from pydantic import TypeAdapter

from workbench.errors import InputError
from workbench.ui.forms import Draft, Editing, first_draft, warm_start
from workbench.ui.views.so_far import TEXT_EVERY_S
from workbench.ui.web.events import Updates, render
from workbench.ui.web.experiment.checks import Checks
from workbench.ui.web.experiment.edits import Edit, Editor
from workbench.ui.web.experiment.form import Form, Notice
from workbench.ui.web.experiment.html_parts import draw
from workbench.ui.web.experiment.runs import Runs
from workbench.ui.web.jobs import Jobs

_EDITS = TypeAdapter(list[Edit])


class ExperimentScreen:
    def __init__(self, jobs: Jobs) -> None:
        self._jobs, self._runs, self._checks = jobs, Runs(jobs), Checks(jobs.permissions)
        self._editor = Editor(jobs, self._runs, self._checks)
        self._component = gr.HTML(
            "",
            html_template=render("experiment/frame"),
            js_on_load="workbench.experiment({element, props, server, upload, watch})",
            server_functions=[self._exchange()],
            apply_default_css=False,
            elem_id="experiment",
        )
        self.outputs = [self._component]

    def edit(self, id: str) -> Updates:
        """Have the form take over a stored comparison."""
        Draft.from_stored(self._jobs.store.load(id).experiment)  # Refused on the screen that asked.
        return {self._component: f"{id} {secrets.token_hex(4)}"}

    def _exchange(self) -> Any:
        def exchange(message: dict[str, Any]) -> dict[str, Any]:
            try:
                return self._answer(message["form"], _EDITS.validate_python(message["edits"]))
            except Exception as error:  # The browser takes no answer for a lost connection, and would ask forever.
                traceback.print_exc()
                return {"fault": f"The workbench itself failed: {type(error).__name__}. The last edit was not made."}

        return exchange

    def _answer(self, text: str, edits: list[Edit]) -> dict[str, Any]:
        form = Form.read(text) or Form(editing=Editing(first_draft(self._jobs.permissions.models)))
        needed, file = warm_start.needs(form.draft), ""
        for edit in edits:
            try:
                form = self._editor.apply(form, edit)
                if edit.action == "save":
                    file = self._jobs.permissions.with_typed_paths(form.draft.to_experiment()).saved()
            except InputError as error:
                form = form.but(notices=(Notice(text=str(error), kind="problem", place=edit.place),))
        if warm_start.needs(form.draft) != needed or any(edit.action == "load" for edit in edits):
            self._jobs.warm_up(form.draft)
        form = self._runs.settle(form)
        runs, checked = self._runs.of(form), self._checks.of(form.draft)
        busy = checked is None or any(run.progress for run in runs.values())
        # One that is still being admitted is unknown to the other screens.
        known = [key for key, run in runs.items() if run.analysis or self._jobs.find(key)]
        return {
            "file": file,
            "form": form.model_dump_json(),
            "parts": draw(form, runs, checked, self._jobs.permissions, self._runs.swept(form)),
            "newest": known[-1] if known else "",
            "askAgainMs": 1000 * TEXT_EVERY_S if busy else 0,
        }
