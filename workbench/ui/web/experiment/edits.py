"""What each control of the screen does to the form."""

import contextlib
import math
import os
from dataclasses import replace
from pathlib import Path

from pydantic import Field

from workbench.errors import InputError
from workbench.experiment.base import Frozen
from workbench.experiment.spec import Experiment
from workbench.inputs.request import MAX_EXPERIMENT_BYTES, parse_experiment
from workbench.runner import run_experiment
from workbench.runner.background import RunFunction
from workbench.ui.forms import FIELDS, PRESETS, TEXT_FILE, Draft, Editing, Scoreboard, tune_form
from workbench.ui.forms.follow_ups import run_afresh
from workbench.ui.forms.switch_exchange import imported
from workbench.ui.web.experiment.checks import Checks
from workbench.ui.web.experiment.form import Form, Notice, Place, Started
from workbench.ui.web.experiment.runs import Runs
from workbench.ui.web.jobs import Jobs
from workbench.ui.web.permissions import switch_refusal


class Edit(Frozen):
    """One use of a control."""

    action: str
    target: str = ""
    value: str = ""
    typing: bool = False
    """Whether more keys may follow."""
    place: Place = "board"
    """Where a refusal is shown."""
    id: str = Field("0", pattern=r"^[0-9a-f]{1,32}$")
    """Names the run that it starts."""


class Editor:
    def __init__(self, jobs: Jobs, runs: Runs, checks: Checks) -> None:
        self._jobs, self._runs, self._checks = jobs, runs, checks

    def apply(self, form: Form, edit: Edit) -> Form:
        if edit.action == "load":
            return self._loaded(form, edit.value)
        if not edit.typing:
            form = form.but(editing=replace(form.editing, typing=""))
        before, form = form, form.but(notices=())
        groups = self._edit_workload, self._edit_variants, self._edit_switches, self._run, self._search, self._edit_form
        for group in groups:
            if changed := group(form, edit):
                return changed
        return before

    def _loaded(self, form: Form, key: str) -> Form:
        """A new tab starts from the comparison that its address names."""
        with contextlib.suppress(InputError):
            if key:
                form = self._opened(form, key)
                return form.but(editing=Editing(form.draft))
        return form

    def _opened(self, form: Form, key: str) -> Form:
        if key.startswith("run-") and (job := self._jobs.find(key)):
            draft = Draft.from_stored(job.experiment)
        else:
            record = self._runs.analysis(key).record
            key, draft = record.id, Draft.from_stored(record.experiment)
        return form.to(draft).with_run(Started(key=key, workload=draft.workload)).but(query="")

    def _edit_workload(self, form: Form, edit: Edit) -> Form | None:
        draft = form.draft
        match edit.action:
            case "model":
                draft = draft.with_model(edit.value)
            case "hub-id":
                draft = draft.with_model(f"hf:{edit.value.strip().removeprefix('hf:')}")
            case "field" if edit.target in FIELDS:
                draft = draft.set_field(edit.target, _typed(edit.value, edit.target))
            case "field" if edit.target in (field.name for field in TEXT_FILE):
                draft = draft.with_settings(**{edit.target: edit.value or None})
            case "data":
                draft = draft.set_field("data", str(self._jobs.permissions.uploads.keep(_uploaded(edit.value))))
            case "no-data":
                draft = draft.set_field("data", None)
            case "check-again":
                pass
            case "preset" if edit.target.isdecimal():
                draft = PRESETS[int(edit.target) % len(PRESETS)].put_to(draft)
            case "experiment":
                draft = _read_draft(_uploaded(edit.value))
                draft = draft.with_model(self._jobs.permissions.model_typed_as(draft.model))
            case _:
                return None
        if edit.action != "field":
            self._checks.forget(draft)
        return form.to(draft, edit.target if edit.typing else "")

    def _edit_variants(self, form: Form, edit: Edit) -> Form | None:
        draft = form.draft
        # A row that has gone since it was drawn is not mistaken for the one in its place.
        place = next((place for place, variant in enumerate(draft.variants) if variant.key == edit.target), None)
        match edit.action:
            case "select" if place is not None:
                return form.to(draft.select(place))
            case "remove" if place is not None:
                return form.to(draft.remove(place))
            case "add":
                return form.to(draft.add())
            case "duplicate":
                return form.to(draft.duplicate())
            case "baseline":
                return form.to(draft.make_baseline())
            case "backend":
                return form.to(draft.set_backend(edit.value))
            case "name":
                return form.to(draft.rename(edit.value), "name")
        return None

    def _edit_switches(self, form: Form, edit: Edit) -> Form | None:
        name, draft = edit.target, form.draft
        match edit.action:
            case "switch":
                draft = Scoreboard(form.editing.before(name), self._runs.of(form).values()).flip(name, edit.value)
            case "tick":
                name, _, item = edit.target.partition("=")
                state = draft.switch_states.get(name)
                items = [other for other in state.value if other != item] if state else []
                draft = self._board(form).flip(name, items + [item] * (edit.value == "true"))
            case "reset":
                return form.to(self._board(form).edit(lambda draft: draft.set_switches({})))
            case "import":
                draft, done, skipped = imported(self._board(form), edit.value, switch_refusal)
                warnings = [Notice(text=text, kind="warning", place="import") for text in skipped]
                return form.to(draft).saying(Notice(text=done, place="import"), *warnings)
            case _:
                return None
        form = form.to(draft, name if edit.typing else "")
        return self._run_change(form, edit) if form.at_once and not edit.typing else form

    def _run(self, form: Form, edit: Edit) -> Form | None:
        match edit.action:
            case "run-next" if self._board(form).change_is_next:
                return self._run_change(form, edit)
            case "run-next" if any(run.progress for run in self._runs.of(form).values()):
                return form.saying(Notice(text="A run is under way. “Run comparison” queues another."))
            case "run" | "run-next":
                return self._start(form, edit, form.draft.to_experiment())
            case "run-change":
                return self._run_change(form, edit)
            case "follow-up":
                advice = self._board(form).advice  # A page that is behind may offer what no longer holds.
                for offered in advice.follow_ups if advice and advice.analysis.record.id == edit.target else ():
                    if offered.key == edit.value:
                        if (runner := offered.runner()) is run_experiment:
                            form = form.to(form.draft.including(offered.experiment.variants))
                        return self._start(form, edit, offered.experiment, runner, offered.key)
            case "more" if more := self._board(form).more:
                return self._start(form, edit, more[1].experiment, more[1].runner(), more[1].key)
            case "afresh" if rows := self._board(form).afresh:
                return self._start(form, edit, rows.to_experiment(), run_afresh, renews=form.draft.current.text)
            case "cancel":
                self._runs.cancel(edit.target)
        return None

    def _search(self, form: Form, edit: Edit) -> Form | None:
        goal, cap, budget, sizes = (form.search.get(field.name, "") for field in tune_form.FIELDS)
        match edit.action:
            case "tune":
                searched, runner = tune_form.search(
                    form.draft, goal or str(tune_form.GOAL.default), cap, _number(budget)
                )
            case "switches":
                searched, runner = tune_form.each_switch(form.draft, _number(budget))
            case "sweep":
                self._runs.follow_sweep(f"run-{edit.id}", sweeper := tune_form.Sweeper.of(sizes, cap))
                searched, runner = form.draft, sweeper
            case "add-flip":
                return form.to(self._board(form).with_flip(edit.value))
            case _:
                return None
        return self._start(form, edit, searched.to_experiment(), runner, edit.action)

    def _edit_form(self, form: Form, edit: Edit) -> Form | None:
        match edit.action:
            case "undo":
                return form.but(editing=form.editing.undo())
            case "redo":
                return form.but(editing=form.editing.redo())
            case "open":
                return self._opened(form, edit.value)
            case "query":
                return form.but(query=edit.value)
            case "at-once":
                return form.but(at_once=edit.value == "true")
            case "search" if edit.target in (field.name for field in tune_form.FIELDS):
                return form.but(search=form.search | {edit.target: edit.value})
        return None

    def _run_change(self, form: Form, edit: Edit) -> Form:
        change = self._board(form).change
        if change is None:
            return form
        # The origin's new row belongs to the flip, so one undo takes back both.
        return self._start(form.but(editing=form.editing.amended(change.draft)), edit, change.to_run.to_experiment())

    def _start(
        self,
        form: Form,
        edit: Edit,
        experiment: Experiment,
        runner: RunFunction = run_experiment,
        purpose: str = "run",
        renews: str = "",
    ) -> Form:
        # A sweep's figures are for other batch sizes than the rows'.
        workload = tune_form.swept_workload(form.draft) if purpose == "sweep" else form.draft.workload
        started = Started(key=f"run-{edit.id}", workload=workload, purpose=purpose, renews=renews)
        experiment, runner = self._board(form).with_letters(experiment, runner)
        if self._runs.has_going(form, started, experiment):
            return form.saying(Notice(text="That run is under way already."))
        self._runs.start(started.key, experiment, runner)
        return form.with_run(started)

    def _board(self, form: Form) -> Scoreboard:
        return Scoreboard(form.draft, self._runs.of(form).values())


def _typed(text: str, name: str) -> str | float | None:
    field = FIELDS[name]
    return text == "true" if isinstance(field.default, bool) else text if field.choices else _number(text)


def _number(text: str) -> str | float | None:
    """What is no number stays as it was typed, for the form to show and to refuse."""
    try:
        number = float(text)
    except ValueError:
        return text.strip() or None
    return text if not math.isfinite(number) else int(number) if number.is_integer() else number


def _read_draft(file: Path) -> Draft:
    try:
        with file.open("rb") as content:
            return Draft.from_experiment(parse_experiment(content.read(MAX_EXPERIMENT_BYTES + 1)))
    except InputError as error:
        cause = "It is not JSON." if "not valid JSON" in str(error) else error
        raise InputError(
            f"{file.name} was not loaded. {cause} Load a file from “Save experiment”, or a JSON report."
        ) from error


def _uploaded(path: str) -> Path:
    """The browser says where Gradio put its file, and could name any other."""
    file = Path(os.path.realpath(path.replace("\0", "")))
    if not (file.is_relative_to(os.path.realpath(os.environ["GRADIO_TEMP_DIR"])) and os.path.isfile(file)):
        raise InputError("That file did not reach the app. Upload it again.")
    return file
