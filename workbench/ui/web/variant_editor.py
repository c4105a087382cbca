"""The list of variants, and the controls for the selected one."""

import gradio as gr

from workbench.experiment.switches import BACKENDS, export_env, export_json, export_wrap_call, value_text
from workbench.ui.forms import MAX_DRAFT_VARIANTS, Draft, DraftVariant
from workbench.ui.forms.draft import MAX_NAME
from workbench.ui.web.events import Updates, fragment, render
from workbench.ui.web.switch_controls import SwitchControls

_FORMS = {
    "In your training loop": export_wrap_call,
    "As environment variables": export_env,
    "As ORTModule's JSON configuration": export_json,
}


class VariantEditor:
    def __init__(self) -> None:
        with gr.Column(elem_classes="wb-card"):
            self.list = fragment(elem_id="variants")
            with gr.Row(elem_classes=["wb-buttons", "wb-selected"]):
                self.backend = gr.Radio(list(BACKENDS), label="Backend", elem_classes="wb-segments")
                self.name = gr.Textbox(label="Name", max_lines=1, max_length=MAX_NAME, elem_classes="wb-grow")
            self.switches = SwitchControls()
        with gr.Accordion("Import and export this variant's switches", open=False):
            self.pasted = gr.Textbox(
                label="Switches to import",
                info="ORTMODULE variables, a whole launch script, or ORTModule's JSON configuration.",
                placeholder="export ORTMODULE_MEMORY_OPT_LEVEL=1",
                lines=3,
                max_lines=10,
            )
            with gr.Row(elem_classes="wb-buttons"):
                self.take_pasted = gr.Button("Import switches", size="md")
            self._exports = fragment(elem_id="exports")

    def view(self, draft: Draft, device: str, query: str) -> Updates:
        rows = [
            {"variant": variant, "name": name, "problem": variant.problem(device)}
            for variant, name in zip(draft.variants, draft.names, strict=True)
        ]
        listing = render("variants", rows=rows, selected=draft.selected, most=MAX_DRAFT_VARIANTS, value_text=value_text)
        return {
            self.list: {"value": listing},
            self.backend: {"value": draft.current.backend},
            self.name: {"value": draft.current.label, "placeholder": draft.current.text},
            self._exports: {"value": _exports(draft.current)},
        } | self.switches.view(draft.current, device, query)


def _exports(variant: DraftVariant) -> str:
    if variant.backend != "ort" or variant.problem():
        return ""
    return render("exports", forms={title: export(variant.switches) for title, export in _FORMS.items()})
