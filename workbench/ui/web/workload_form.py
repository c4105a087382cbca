"""The controls for the model, its data and how it trains."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import gradio as gr

from workbench import doctor
from workbench.errors import InputError
from workbench.inputs import catalog, data
from workbench.ui import forms
from workbench.ui.forms import FIELDS, Draft, Field
from workbench.ui.web.events import Updates, fragment, notice, render
from workbench.ui.web.permissions import Permissions

HUB_EXAMPLES = ("hf:distilbert/distilbert-base-uncased", "hf:distilbert/distilgpt2", "hf:google-t5/t5-small")
_MAIN_ROWS = (("size", "batch_size", "seq_len"), ("precision", "optimizer", "device"))
_TEXT_FILE = {"text_column": "Text column", "label_column": "Label column", "encoding": "Encoding"}
_ENCODINGS = ("utf-8", "cp1252", "cp1250", "cp1251", "mac-roman", "cp932", "gb18030", "utf-16-le")


class WorkloadForm:
    def __init__(self, permissions: Permissions) -> None:
        self._permissions = permissions
        self.fields: dict[str, Any] = {}
        with gr.Column(elem_classes="wb-card"):
            fragment("<h2>Workload</h2>")
            self.model = gr.Dropdown(
                [*permissions.models, *catalog.BUILTINS, *HUB_EXAMPLES],
                label="Model",
                info="Pick one, or type hf: and any Hub id.",
                allow_custom_value=True,
                elem_id="model",
            )
            self._about = fragment()
            for names in _MAIN_ROWS:
                with gr.Row(elem_classes="wb-fields"):
                    self.fields |= {name: _control(FIELDS[name]) for name in names}
            self._device = fragment(elem_id="device-reason")
        with gr.Accordion("Budget and training", open=False), gr.Row(elem_classes=["wb-fields", "wb-two"]):
            self.fields |= {name: _control(field) for name, field in FIELDS.items() if name not in self.fields}
        with gr.Accordion("Your own data", open=False) as self._data_box:
            self._data = fragment(elem_id="data-summary")
            with gr.Row(elem_classes=["wb-fields", "wb-two"]):
                self.fields |= {
                    name: gr.Dropdown(label=label, allow_custom_value=True, interactive=True, min_width=100)
                    for name, label in _TEXT_FILE.items()
                }
            with gr.Row(elem_classes="wb-buttons"):
                self.upload = gr.UploadButton("Upload data", size="md", elem_id="upload-data")
                self.forget = gr.Button("Use generated batches", size="md")

    def view(self, draft: Draft) -> Updates:
        taken = forms.applicable(draft.model)
        view: Updates = {
            self.model: {"value": draft.model},
            self._about: {"value": notice(forms.model_note(draft.model, draft.value("size")), "quiet")},
            self._device: {"value": notice(device_for(draft.value("device"))[1], "quiet")},
        }
        builtin = catalog.BUILTINS.get(draft.model)
        shape = builtin.sizes.get(draft.value("size")) if builtin else None
        for name, field in FIELDS.items():
            applies = name in taken and not (name == "budget" and draft.value("steps") is not None)
            view[self.fields[name]] = {"value": draft.value(name), "interactive": applies}
            if not field.choices and not isinstance(field.default, bool):
                usual = getattr(shape, name, None) or field.default or ("none" if name == "steps" else "auto")
                view[self.fields[name]] |= {"placeholder": str(usual) if applies else "–"}
                view[self.fields[name]] |= {} if applies else {"value": None}
        return view | self._data_view(draft, taken)

    def _data_view(self, draft: Draft, taken: frozenset[str]) -> Updates:
        path = draft.value("data") if "data" in taken else None
        summary, problem, columns = _inspect(self._permissions, draft.model, path, *map(draft.value, _TEXT_FILE))
        name = Path(path).name if path else ""
        text = render("data", name=name, summary=summary, problem=problem, takes_data="data" in taken)
        options = dict.fromkeys(_TEXT_FILE, columns) | {"encoding": _ENCODINGS if path and "encoding" in taken else ()}
        return {
            self._data_box: {"label": f"Your own data: {name}" if path else "Your own data"},
            self._data: {"value": text},
            self.upload: {"interactive": "data" in taken},
            self.forget: {"visible": bool(path)},
        } | {
            self.fields[name]: {
                "value": draft.value(name) or "",
                "choices": [("Find it", ""), *((value, value) for value in dict.fromkeys(values) if value)],
                "visible": bool(values),
            }
            for name, values in options.items()
        }


@lru_cache(maxsize=32)
def device_for(requested: str) -> tuple[str, str]:
    """The device that a choice comes to, and why."""
    if requested == "ort":
        return "cpu", "Experimental: tensors live in ONNX Runtime, and eager runs there operator by operator."
    try:
        device, reason = doctor.choose_device(requested)
    except InputError as error:
        return requested, str(error)
    return device, "" if requested == "cpu" else reason


def in_app_words(message: str) -> str:
    """A message that names flags of the command line, with the form's fields in their place."""
    labels = {name: field.label for name, field in FIELDS.items()} | _TEXT_FILE
    for name, label in labels.items():
        message = message.replace(f"--{name.replace('_', '-')}", f"“{label}”")
    return message


def _control(field: Field) -> Any:
    common: dict[str, Any] = {"label": field.label, "info": field.help or None, "interactive": True}
    if isinstance(field.default, bool):
        return gr.Checkbox(elem_classes="wb-toggle", **common)
    if field.choices:
        # A loaded experiment may name a device such as cuda:1.
        is_open = field.name == "device"
        return gr.Dropdown(list(field.choices), filterable=is_open, allow_custom_value=is_open, min_width=80, **common)
    return gr.Number(min_width=80, **common)


@lru_cache(maxsize=32)
def _inspect(
    permissions: Permissions,
    model: str,
    path: str | None,
    text_column: str | None,
    label_column: str | None,
    encoding: str | None,
) -> tuple[data.DataSummary | None, str, tuple[str, ...]]:
    """What a run would read, or why it cannot; and the columns to choose from."""
    if not path:
        return None, "", ()
    if not permissions.uploads.holds(path):
        return None, "This data was not uploaded to the app, or is gone. Upload it to run this experiment.", ()
    try:
        summary = data.inspect(path, text_column, label_column, encoding, task=permissions.task(model, label_column))
    except InputError as error:
        problem = in_app_words(str(error)).replace(path, Path(path).name).replace("--data", "Data")
        try:
            return None, problem, data.inspect(path, "1", encoding=encoding, task="causal-lm").columns
        except InputError:
            return None, problem, ()
    return summary.model_copy(update={"notes": tuple(map(in_app_words, summary.notes))}), "", summary.columns
