"""The experiment being edited and the runs made of it, shared by the widgets that show them."""

import os
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import ipywidgets as widgets

from workbench.errors import InputError
from workbench.experiment.spec import Experiment
from workbench.experiment.workload import SIZE_FIELDS
from workbench.inputs import objects
from workbench.inputs.request import DEFAULT_VARIANTS, Factory, build_experiment, name_variants
from workbench.notebook import definitions
from workbench.notebook.controls import Notice
from workbench.results.analysis import Analysis
from workbench.runner.background import BackgroundRun
from workbench.ui.forms import Draft, Editing, Run, Scoreboard, applicable, first_draft, tune_form
from workbench.ui.forms.measurements import changed_file

MAX_RUNS = 32


@dataclass(frozen=True)
class Entry:
    """A run whose figures may show on the scoreboard."""

    model: str
    """The form's name for its model: two functions may have the same name."""
    workload: str
    source: BackgroundRun | Analysis
    trained: definitions.Snapshot
    renews: str = ""
    sweeper: tune_form.Sweeper | None = None

    @property
    def now(self) -> Run:
        if isinstance(self.source, Analysis):
            return Run(self.workload, self.source.record.experiment, self.source)
        return Run.of(self.workload, self.source)


class Form:
    """Controls send edits here, and are redrawn from the draft that results."""

    def __init__(self, models: Iterable[Any] = (), variants: Iterable[str] | None = None, **settings: Any):
        self.own: dict[str, str | Factory] = {}
        """The models that were passed in, by the name that the draft knows them by."""
        models = list(models)
        if len(models) > 1 and isinstance(models[-1], list | tuple) and variants is None:
            variants = models.pop()  # As `workbench.compare` takes them.
        for model in models:
            if not isinstance(model, str | os.PathLike) and not callable(model) and not hasattr(model, "train"):
                raise InputError(
                    f"A {type(model).__name__} is no model. Give each model on its own, and then one list of variants."
                )
        for model in objects.adopt_all(models, settings.pop("batches", None), settings.pop("loss_fn", None)):
            stem = build_experiment(model).workload.model
            names = (stem if number == 1 else f"{stem} ({number})" for number in range(1, len(self.own) + 2))
            self.own[next(name for name in names if self.own.get(name, model) == model)] = model
        self._variables = {name: definitions.variables_of(model) for name, model in self.own.items()}
        first = first_draft(self.own).model
        given = name_variants(DEFAULT_VARIANTS if variants is None else variants)
        # Refuses unknown settings and bad values now, in the cell that gave them.
        experiment = build_experiment(first, given, **settings)
        checked = experiment.model_dump() | experiment.workload.model_dump()
        values = {name: checked.get(name, value) for name, value in settings.items()}
        edited = Draft.from_experiment(build_experiment(first_draft().model, given)).variants
        self._asked = Draft(first, edited, objects.defaults(self.model_named(first)) | values, len(edited) - 1)
        self.editing = Editing(self._asked)
        self.entries: list[Entry] = []
        """Oldest first."""
        self.board = Scoreboard(self.draft)
        self._drawn = self.board.out_of_date, True
        self.replaced = False
        """Whether another form has taken over, so that this one is probably off the page."""
        self.lock = threading.RLock()
        """A run redraws from its own thread."""
        self._listeners: list[Callable[[Draft], None]] = []
        self._score_listeners: list[Callable[[Scoreboard], None]] = []
        self._notices: list[Notice] = []
        self._redrawing = False

    @property
    def draft(self) -> Draft:
        return self.editing.draft

    @property
    def model(self) -> str | Factory:
        return self.model_named(self.draft.model)

    def model_named(self, name: str) -> str | Factory:
        return self.own.get(name, name)

    def choose(self, draft: Draft, name: str) -> Draft:
        """A Trainer's settings come and go with it."""
        leaving = objects.defaults(self.model_named(draft.model))
        gone = {key: None for key, value in leaving.items() if draft.settings.get(key) == value}
        return draft.with_model(name).with_settings(**gone | objects.defaults(self.model_named(name)))

    def fields(self, draft: Draft) -> frozenset[str]:
        """The settings that its model takes. Only a function itself tells which sizes it takes."""
        model = self.model_named(draft.model)
        fixed = set(SIZE_FIELDS) - objects.sizes_taken(model) if callable(model) else set()
        return applicable(draft.model) - fixed

    def settings(self, draft: Draft) -> dict[str, Any]:
        taken = self.fields(draft)
        return {name: value for name, value in draft.run_settings().items() if name in taken}

    def experiment(self, draft: Draft | None = None) -> Experiment:
        draft = draft or self.draft
        return build_experiment(self.model, draft.to_experiment().variants, **self.settings(draft))

    def is_from_the_cell_of(self, other: object) -> bool:
        return isinstance(other, Form) and (other._asked, other._variables) == (self._asked, self._variables)

    def take_over(self, other: "Form") -> None:
        """Go on where `other` stands, since its cell was run again."""
        self.editing, self.entries, other.replaced = other.editing, other.entries, True

    def enter(
        self, draft: Draft, source: BackgroundRun | Analysis, renews: str = "", sweeper: tune_form.Sweeper | None = None
    ) -> None:
        trained = definitions.Snapshot(self.model_named(draft.model))
        workload = tune_form.swept_workload(draft) if sweeper else draft.workload
        self.entries = [*self.entries, Entry(draft.model, workload, source, trained, renews, sweeper)][-MAX_RUNS:]

    @property
    def swept(self) -> tune_form.Sweeper | None:
        """The last sweep of the form's workload that has ended, unless it is out of date."""
        workload = tune_form.swept_workload(self.draft)
        for entry in reversed(self.entries):
            if entry.workload == workload and not (run := entry.now).progress and run.analysis:
                return None if self.change_since(entry) or changed_file(run.analysis.record) else entry.sweeper
        return None

    def change_since(self, entry: Entry) -> str:
        return entry.trained.change(self.model_named(entry.model))

    def look_again(self) -> None:
        """A cell may have defined a model anew, and an editor may have changed its file."""
        with self.lock:
            before = self.own
            self.own = {name: definitions.as_defined_now(own, self._variables[name]) for name, own in before.items()}
            if self.own != before or (self._new_board().out_of_date, self.swept is None) != self._drawn:
                self.redraw()

    def notice(self, given: Notice | None = None) -> Notice:
        """One that the next edit clears, since that edit may be the correction."""
        self._notices.append(given or Notice())
        return self._notices[-1]

    def watch(self, redraw: Callable[[Draft], None]) -> None:
        self._listeners.append(redraw)
        self.redraw()

    def watch_scores(self, redraw: Callable[[Scoreboard], None]) -> None:
        """Called after each edit, and whenever a figure lands."""
        self._score_listeners.append(redraw)
        redraw(self.board)

    def set(self, draft: Draft) -> None:
        self._go(lambda editing: editing.to(draft))

    def amend(self, draft: Draft) -> None:
        self._go(lambda editing: editing.amended(draft))

    def undo(self) -> None:
        self._go(Editing.undo)

    def redo(self) -> None:
        self._go(Editing.redo)

    def edit(self, change: Callable[[Draft], Draft], notice: Notice) -> None:
        with self.lock:
            with notice.catching():
                self.set(change(self.draft))
                return
            self.redraw()  # Puts the control back.

    def bind(self, control: widgets.Widget, change: Callable[[Draft, Any], Draft], notice: Notice) -> None:
        self.on_input(control, lambda value: self.edit(lambda draft: change(draft, value), notice))

    def on_input(self, control: widgets.Widget, action: Callable[[Any], None]) -> None:
        """For a value that the user gave, and not one that a redraw set."""

        def changed(event: dict[str, Any]) -> None:
            with self.lock:
                if not self._redrawing:
                    action(event["new"])

        control.observe(changed, "value")

    def redraw(self) -> None:
        with self.lock:
            self.redraw_scores()
            self._redrawing = True
            try:
                for redraw in self._listeners:
                    redraw(self.draft)
            finally:
                self._redrawing = False

    def redraw_scores(self) -> None:
        with self.lock:
            self.board = self._new_board()
            self._drawn = self.board.out_of_date, self.swept is None
            for redraw in self._score_listeners:
                redraw(self.board)

    def _new_board(self) -> Scoreboard:
        runs = [replace(entry.now, renews=entry.renews, change=self.change_since(entry)) for entry in self.entries]
        return Scoreboard(self.draft, runs)

    def _go(self, step: Callable[[Editing], Editing]) -> None:
        with self.lock:
            self.editing = step(self.editing)
            for notice in self._notices:
                notice.say()
            self.redraw()
