"""The experiment being edited, shared by the widgets that edit it."""

from collections.abc import Callable, Iterable
from typing import Any

import ipywidgets as widgets

from workbench.experiment.spec import Experiment
from workbench.inputs.preparing import DEFAULT_VARIANTS, Factory, build_experiment, name_variants
from workbench.notebook.controls import Notice
from workbench.ui.forms import Draft, device_for, first_draft


class Form:
    """Controls send edits here, and are redrawn from the draft that results."""

    def __init__(self, models: Iterable[str | Factory] = (), variants: Iterable[str] | None = None, **settings: Any):
        self.own: dict[str, str | Factory] = {}
        """The models that were passed in, by the name that the draft knows them by."""
        for model in models:
            stem = build_experiment(model).workload.model
            names = (stem if number == 1 else f"{stem} ({number})" for number in range(1, len(self.own) + 2))
            self.own[next(name for name in names if self.own.get(name, model) == model)] = model
        first = first_draft(self.own).model
        given = name_variants(DEFAULT_VARIANTS if variants is None else variants)
        # Refuses unknown settings and bad values now, in the cell that gave them.
        experiment = build_experiment(first, given, **settings)
        checked = experiment.model_dump() | experiment.workload.model_dump()
        values = {name: checked.get(name, value) for name, value in settings.items()}
        edited = Draft.from_experiment(build_experiment(first_draft().model, given)).variants
        self.draft = Draft(first, edited, values, len(edited) - 1)
        self._listeners: list[Callable[[Draft], None]] = []
        self._redrawing = False

    @property
    def model(self) -> str | Factory:
        return self.own.get(self.draft.model, self.draft.model)

    @property
    def device(self) -> str:
        """The device that decides which switches are available."""
        return device_for(str(self.draft.value("device")))[0]

    def experiment(self, draft: Draft | None = None) -> Experiment:
        draft = draft or self.draft
        return build_experiment(self.model, draft.to_experiment().variants, **draft.run_settings())

    def watch(self, redraw: Callable[[Draft], None]) -> None:
        self._listeners.append(redraw)
        self.set(self.draft)

    def set(self, draft: Draft) -> None:
        self.draft, self._redrawing = draft, True
        try:
            for redraw in self._listeners:
                redraw(draft)
        finally:
            self._redrawing = False

    def edit(self, change: Callable[[Draft], Draft], notice: Notice) -> None:
        draft = self.draft
        with notice.catching():
            draft = change(draft)
        self.set(draft)  # After a refusal too, which puts the control back.

    def bind(self, control: widgets.Widget, change: Callable[[Draft, Any], Draft], notice: Notice) -> None:
        def changed(event: dict[str, Any]) -> None:
            if not self._redrawing:
                self.edit(lambda draft: change(draft, event["new"]), notice)

        control.observe(changed, "value")
