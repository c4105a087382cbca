"""Chooses the model and how it trains."""

from html import escape
from typing import Any

import ipywidgets as widgets

from workbench.inputs import catalog
from workbench.inputs.request import Factory
from workbench.notebook import controls
from workbench.notebook.data_note import DataNote
from workbench.notebook.form import Form
from workbench.ui.forms import DATA, FIELDS, TEXT_FILE, Draft, Field, device_for, model_note

_OTHER = "Another model…"
_OWN_KINDS = {"callable": "function", "module": "module", "trainer": "Trainer of"}
_MAIN = ("size", "batch_size", "seq_len", "lora", "data", "precision", "device", "budget")


class ModelPicker(controls.Part):
    """Use it alone as `workbench.compare(picker.model, **picker.settings)`."""

    def __init__(self, *models: Any, _form: Form | None = None, **settings: Any) -> None:
        self._form = form = _form or Form(models, **settings)
        self._notice = form.notice()
        self._names = list(dict.fromkeys([*form.own, *catalog.BUILTINS]))
        labels = [(_label(name), name) for name in self._names]
        self._model = _field(widgets.Dropdown(description="Model", options=[*labels, (_OTHER, "")]), "wide")
        self._other = _field(_text_box("Its name", "hf:ID or FILE.py:FUNCTION"), "wide")
        self._note, self._device = controls.text(""), controls.text("")
        self._data = DataNote()
        for control in (self._model, self._other):
            form.bind(control, form.choose, self._notice)
        self._controls = {field.name: self._control(field) for field in (*FIELDS.values(), DATA, *TEXT_FILE)}
        main = [self._controls[name] for name in _MAIN]
        more = controls.row(*(control for name, control in self._controls.items() if name not in _MAIN), kind="fields")
        super().__init__(
            controls.row(self._model, self._other, controls.styled(self._note, "beside"), kind="fields"),
            controls.row(*main, kind="fields"),
            self._device,
            self._data,
            widgets.Accordion([more], titles=["More settings"]),
            self._notice,
        )
        self._page.keep_current(self._data)
        form.watch(self._redraw)

    @property
    def model(self) -> str | Factory:
        return self._form.model

    @property
    def settings(self) -> dict[str, Any]:
        """Keyword arguments for `workbench.compare`."""
        experiment = self._form.experiment()
        typed = experiment.model_dump() | experiment.workload.model_dump()
        return {name: typed.get(name, typed.get(f"{name}_s")) for name in self._form.settings(self._form.draft)}

    def _control(self, field: Field) -> widgets.Widget:
        if field.choices:
            control = _field(widgets.Dropdown(description=field.label, options=field.choices))
        elif isinstance(field.default, bool):
            control = controls.styled(widgets.Checkbox(description=field.label, indent=False), "toggle")
        else:
            control = _field(_text_box(field.label, ""), *["wide"] * (field is DATA))
        control.tooltip = field.help or None
        self._form.bind(control, lambda draft, value: draft.set_field(field.name, value), self._notice)
        return control

    def _redraw(self, draft: Draft) -> None:
        listed = draft.model in self._names
        self._model.value = draft.model if listed else ""
        self._other.value = "" if listed else draft.model
        controls.mark(self._other, "hidden", listed)
        self._note.value = escape(model_note(draft.model, draft.value("size")))
        self._device.value = escape(device_for(str(draft.value("device")))[1])
        self._data.show(draft)
        taken = self._form.fields(draft)
        for name, control in self._controls.items():
            controls.mark(control, "hidden", name not in taken)
            control.disabled = not draft.takes(name)
            if isinstance(control, widgets.Text):
                control.placeholder = draft.placeholder(name)
                control.value = "" if draft.settings.get(name) is None else str(draft.settings[name])
                continue
            if isinstance(control, widgets.Dropdown) and draft.value(name) not in control.options:
                control.options = (*control.options, draft.value(name))
            control.value = draft.value(name)


def _label(model: str) -> str:
    kind, _, name = model.partition(":")
    return f"your {_OWN_KINDS[kind]} {name}" if kind in _OWN_KINDS else model


def _text_box(label: str, placeholder: str) -> widgets.Text:
    return widgets.Text(description=label, placeholder=placeholder, continuous_update=False)


def _field(control: widgets.Widget, *classes: str) -> Any:
    return controls.styled(control, "field", *classes)
