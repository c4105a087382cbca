"""The controls for the model, its data and how it trains."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import gradio as gr

from workbench.errors import InputError
from workbench.inputs import catalog, data
from workbench.ui import forms
from workbench.ui.forms import FIELDS, Draft, Field
from workbench.ui.web.events import Updates, fragment, notice, render
from workbench.ui.web.permissions import Permissions

HUB_EXAMPLES = ("hf:distilbert/distilbert-base-uncased", "hf:distilbert/distilgpt2", "hf:google-t5/t5-small")
_MAIN_ROWS = (("size", "batch_size", "seq_len"), ("precision", "optimizer", "device"))
_TEXT_FILE = {field.name: field.label for field in forms.TEXT_FILE}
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
        view: Updates = {
            self.model: {"value": draft.model},
            self._about: {"value": notice(forms.model_note(draft.model, draft.value("size")), "quiet")},
            self._device: {"value": notice(forms.device_for(draft.value("device"))[1], "quiet")},
        }
        for name, field in FIELDS.items():
            applies = draft.takes(name)
            view[self.fields[name]] = {"value": draft.value(name), "interactive": applies}
            if not field.choices and not isinstance(field.default, bool):
                view[self.fields[name]] |= {"placeholder": draft.placeholder(name)} | (
                    {} if applies else {"value": None}
                )
        return view | self._data_view(draft)

    def _data_view(self, draft: Draft) -> Updates:
        takes_data = draft.takes("data")
        path = draft.value("data") if takes_data else None
        summary, problem, columns = _inspect(self._permissions, draft.model, path, *map(draft.value, _TEXT_FILE))
        name = Path(path).name if path else ""
        text = render("data", name=name, summary=summary, problem=problem, takes_data=takes_data)
        options = dict.fromkeys(_TEXT_FILE, columns) | {"encoding": _ENCODINGS if draft.takes("encoding") else ()}
        return {
            self._data_box: {"label": f"Your own data: {name}" if path else "Your own data"},
            self._data: {"value": text},
            self.upload: {"interactive": takes_data},
            self.forget: {"visible": bool(path)},
        } | {
            self.fields[name]: {
                "value": draft.value(name) or "",
                "choices": [("Find it", ""), *((value, value) for value in dict.fromkeys(values) if value)],
                "visible": bool(values),
            }
            for name, values in options.items()
        }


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
        problem = forms.in_form_words(str(error)).replace(path, Path(path).name)
        try:
            return None, problem, data.inspect(path, "1", encoding=encoding, task="causal-lm").columns
        except InputError:
            return None, problem, ()
    return summary.model_copy(update={"notes": tuple(map(forms.in_form_words, summary.notes))}), "", summary.columns
