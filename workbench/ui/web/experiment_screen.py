"""The first screen: an experiment to edit, and the buttons that run it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import gradio as gr

from workbench.errors import InputError
from workbench.experiment.spec import DEFAULT_TUNE_BUDGET_S
from workbench.experiment.switches import import_switches
from workbench.inputs.preparing import MAX_EXPERIMENT_BYTES, parse_experiment
from workbench.ui.forms import PRESETS, Draft, device_for, first_draft, in_form_words, tuning, warming
from workbench.ui.web.events import Updates, action, fragment, listen, notice, render
from workbench.ui.web.jobs import Jobs
from workbench.ui.web.variant_editor import VariantEditor
from workbench.ui.web.workload_form import WorkloadForm
from workbench.words import count


@dataclass(frozen=True)
class Form:
    """What one browser tab is editing."""

    draft: Draft
    query: str = ""
    shown: dict[int, dict[str, Any]] = field(default_factory=dict)
    """The properties that each component has in the browser, so that only changes are sent."""


class ExperimentScreen:
    def __init__(self, jobs: Jobs) -> None:
        self._jobs, self._permissions = jobs, jobs.permissions
        self.first = first_draft(self._permissions.models)
        self.form = gr.State()
        self._presets = fragment(elem_id="presets")
        with gr.Row(elem_classes="wb-columns"):
            with gr.Column(scale=1, min_width=340):
                self._workload = WorkloadForm(self._permissions)
                self._lay_out_tuning()
                with gr.Row(elem_classes="wb-buttons"):
                    self._save = gr.Button("Save experiment", size="md")
                    self._load = gr.UploadButton("Load experiment", size="md", elem_id="load-experiment")
                    self._saved = gr.Textbox(visible=False)
            with gr.Column(scale=2, min_width=480):
                self._variants = VariantEditor()
        with gr.Row(elem_id="run-bar", elem_classes="wb-buttons"):
            self._status = fragment(elem_classes="wb-grow")
            self._run = gr.Button("Run comparison", variant="primary", interactive=False)
        self.outputs = [self.form, *self._view(Form(self.first))]

    def _lay_out_tuning(self) -> None:
        with gr.Accordion("Find the best switches", open=False):
            goal, cap, budget = tuning.GOAL, tuning.CAP, tuning.BUDGET
            fragment(notice(tuning.ABOUT, "quiet"))
            self._goal = gr.Radio(list(goal.choices), value=goal.default, label=goal.label, elem_classes="wb-segments")
            with gr.Row(elem_classes=["wb-fields", "wb-two"]):
                self._cap = gr.Textbox(label=cap.label, placeholder=cap.help, max_lines=1, min_width=80)
                self._search_budget = gr.Number(DEFAULT_TUNE_BUDGET_S, label=budget.label, min_width=80)
            self._tune = gr.Button("Tune", size="md")

    def show(self, form: Form, typed_in: Any = None) -> Updates:
        """Bring the browser up to date. The control that is being typed in keeps its text."""
        view, updates = self._view(form), {}
        for component, properties in view.items():
            before = form.shown.get(component._id, {})
            changed = {key: value for key, value in properties.items() if key not in before or before[key] != value}
            if component is typed_in:
                changed.pop("value", None)
                properties.pop("value", None)  # Unknown from now on, so the next edit sets it right.
            if changed:
                updates[component] = gr.update(**changed)
        return updates | {self.form: replace(form, shown={component._id: view[component] for component in view})}

    def edit(self, draft: Draft) -> Updates:
        return self.show(Form(draft)) | {self._variants.switches.search: ""}

    def wire(self, watch: Callable[[str], Updates], watch_outputs: list[Any]) -> None:
        """`watch` takes the page to a job."""
        workload, variants = self._workload, self._variants
        self.outputs.append(variants.switches.search)
        self._on_input(workload.model, lambda draft, model: draft.with_model(model or ""))
        for name, control in workload.fields.items():
            self._on_input(control, lambda d, value, name=name: d.set_field(name, value))
        for name, control in variants.switches.controls.items():
            self._on_input(control, lambda draft, value, name=name: draft.set_switch(name, value))
        self._on_input(variants.backend, Draft.set_backend)
        self._on_input(variants.name, Draft.rename)
        self._on_edit(variants.switches.reset.click, lambda draft: draft.set_switches({}))
        self._on_edit(variants.take_pasted.click, self._import, variants.pasted)
        self._on_edit(workload.upload.upload, self._use_data, workload.upload)
        self._on_edit(workload.forget.click, lambda draft: draft.set_field("data", None))
        self._on_edit(self._load.upload, self._read_experiment, self._load)

        def search(form: Form | None, query: str) -> Updates:
            return self.show(replace(form, query=query)) if form else self._start_again()

        def click(form: Form | None, event: gr.EventData) -> Updates:
            return self._change(form, _clicked(form.draft, action(event))) if form else self._start_again()

        def run(form: Form | None) -> Updates:
            return self._start(form, watch, lambda draft: self._jobs.start(draft.to_experiment()))

        def tune(form: Form | None, goal: Any, cap: str, budget: float | None) -> Updates:
            def start(draft: Draft) -> str:
                searched, runner = tuning.search(draft, goal, cap, budget)
                return self._jobs.start(searched.to_experiment(), runner)

            return self._start(form, watch, start)

        def save(form: Form | None) -> Updates:
            return {self._saved: form.draft.to_experiment().model_dump_json(indent=2)} if form else {}

        searched = variants.switches.search
        listen(searched.input, search, [self.form, searched], self.outputs, trigger_mode="always_last")
        listen([self._presets.click, variants.list.click], click, [self.form], self.outputs)
        outputs = [*self.outputs, *watch_outputs]
        listen(self._run.click, run, [self.form], outputs, trigger_mode="once")
        tuning_inputs = [self.form, self._goal, self._cap, self._search_budget]
        listen(self._tune.click, tune, tuning_inputs, outputs, trigger_mode="once")
        saving = listen(self._save.click, save, [self.form], [self._saved])
        saving.then(None, self._saved, self._saved, js="text => workbench.download('experiment.json', text)")

    def _on_input(self, control: Any, change: Callable[..., Draft]) -> None:
        self._on_edit(control.input, change, control, typed=isinstance(control, gr.Textbox | gr.Number))

    def _on_edit(self, trigger: Any, change: Callable[..., Draft], *sources: Any, typed: bool = False) -> None:
        def edit(form: Form | None, *values: Any) -> Updates:
            if form is None:
                return self._start_again()
            return self._change(form, change(form.draft, *values), sources[0] if typed else None)

        listen(trigger, edit, [self.form, *sources], self.outputs)

    def _change(self, form: Form, draft: Draft, typed_in: Any = None) -> Updates:
        if warming.needs(draft) != warming.needs(form.draft):
            self._jobs.warm_up(draft)
        return self.show(replace(form, draft=draft), typed_in)

    def _start(self, form: Form | None, watch: Callable[[str], Updates], start: Callable[[Draft], str]) -> Updates:
        if form is None:
            return self._start_again()
        try:
            return self.show(form) | watch(start(form.draft))
        except InputError as error:
            stale = replace(form, shown=form.shown | {self._status._id: {}})
            return {self._status: notice(in_form_words(str(error)), "problem"), self.form: stale}

    def _start_again(self) -> Updates:
        gr.Warning("The server no longer has this page's experiment, so the form was reset.", title="Not done")
        return self.edit(self.first)

    def _view(self, form: Form) -> Updates:
        draft = form.draft
        asked = draft.value("device")
        device = device_for(asked)[0]
        size = f" ({draft.value('size')})" if draft.takes("size") else ""
        summary = (
            f"{draft.model}{size} · {count(len(draft.variants), 'variant')} · on {device if asked == 'auto' else asked}"
        )
        chosen = next((preset for preset in PRESETS if preset.is_asked_by(draft)), None)
        return {
            self._presets: {"value": render("presets", presets=PRESETS, chosen=chosen)},
            self._status: {"value": notice(summary, "quiet")},
            self._run: {"interactive": True},
            **self._workload.view(draft),
            **self._variants.view(draft, device, form.query),
        }

    def _import(self, draft: Draft, text: str) -> Draft:
        if not text.strip():
            raise InputError("Paste the settings into the box first.")
        switches = import_switches(text)
        self._permissions.check_switches(switches)
        draft = draft if draft.current.backend == "ort" else draft.add()
        for name, value in switches.items():
            draft = draft.set_switch(name, value)
        gr.Info(f"Imported {count(len(switches), 'switch', 'switches')}.", duration=4, title="Done")
        return draft

    def _use_data(self, draft: Draft, file: str) -> Draft:
        return draft.set_field("data", str(self._permissions.uploads.keep(Path(file))))

    def _read_experiment(self, _: Draft, file: str) -> Draft:
        with Path(file).open("rb") as content:
            return Draft.from_experiment(parse_experiment(content.read(MAX_EXPERIMENT_BYTES + 1)))


def _clicked(draft: Draft, click: dict[str, str]) -> Draft:
    index = int(click["target"]) if click["target"].isdecimal() else 0
    if click["action"] == "preset":
        return PRESETS[index % len(PRESETS)].put_to(draft)
    edits = {"add": Draft.add, "duplicate": Draft.duplicate, "remove": Draft.remove, "baseline": Draft.make_baseline}
    selected = draft.select(index)
    return edits[click["action"]](selected) if click["action"] in edits else selected
