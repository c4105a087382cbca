"""The whole workflow in one widget."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import ipywidgets as widgets

from workbench.experiment.spec import Experiment
from workbench.inputs import catalog
from workbench.inputs.preparing import Factory
from workbench.notebook import controls
from workbench.notebook.editor import VariantEditor
from workbench.notebook.form import Form
from workbench.notebook.picker import ModelPicker
from workbench.notebook.results import Results
from workbench.notebook.running import Runner
from workbench.results.analysis import analyse
from workbench.results.store import Store
from workbench.runner import background, run_experiment
from workbench.runner.tuning import tuner
from workbench.ui.comparison import Comparison
from workbench.ui.forms import PRESETS, Draft, Preset

_HISTORY = 200
_TUNE_BUDGET_S = 60


class Panel(controls.Part):
    """Pick a model, set switches, run, and read the result. The settings are those of `workbench.compare`."""

    def __init__(self, *models: str | Factory, variants: Iterable[str] | None = None, **settings: Any) -> None:
        self._form = Form(models, variants, **settings)
        self.result: Comparison | None = None
        """The comparison on show."""
        self._sources: dict[str, str] = {}
        """For each comparison made here, the form's name of its model: two functions may have the same name."""
        self._running_model = ""
        self._notice, self._runner = controls.Notice(), Runner(self._finished)
        self._results = Results(_run=lambda experiment: self._guarded(partial(self._run_edited, experiment)))
        self._history = controls.styled(widgets.Dropdown(description="Stored comparisons"), "field", "wide")
        self._list_history()
        self._history.observe(self._open, "value")

        self._goal = widgets.Dropdown(description="Or tune for", options=("speed", "memory"))
        self._budget = widgets.FloatText(_TUNE_BUDGET_S, description="Search time (s)")
        self._cap = widgets.Text(description="Memory cap", placeholder="such as 4GiB")
        self._starters = [
            controls.button("Run comparison", partial(self._guarded, self.run), "primary"),
            controls.button("Tune", partial(self._guarded, self.tune)),
        ]
        tuning = [controls.styled(control, "field") for control in (self._goal, self._budget, self._cap)]
        presets = [
            controls.button(p.question, partial(self._preset, p), "preset", tooltip=p.description) for p in PRESETS
        ]
        super().__init__(
            controls.row(controls.text("ORT Workbench", "brand"), *presets),
            controls.styled(ModelPicker(_form=self._form), "card"),
            controls.styled(VariantEditor(_form=self._form), "card"),
            controls.row(self._starters[0], controls.row(*tuning, self._starters[1], kind="fields"), kind="actions"),
            self._notice,
            controls.styled(self._runner, "quiet"),
            controls.styled(controls.row(self._history, kind="fields"), "history"),
            self._results,
        )

    def run(self) -> None:
        """Start the experiment in the form, and return at once."""
        self._launch(self._form.experiment(), self._form.draft.model)

    def tune(self) -> None:
        """Start a search for the switches that suit the model in the form, and return at once."""
        runner = tuner(self._goal.value, self._cap.value.strip() or None)
        draft = replace(self._form.draft, variants=PRESETS[0].draft.variants, selected=0)
        experiment = self._form.experiment(draft.with_settings(budget=self._budget.value, steps=None))
        self._launch(experiment, draft.model, runner)

    def cancel(self) -> None:
        self._runner.cancel()

    def wait(self, timeout: float | None = None) -> Comparison | None:
        """Block until the run has ended or `timeout` seconds have passed, and return its comparison."""
        return self._runner.wait(timeout)

    def _guarded(self, action: Callable[[], None]) -> None:
        with self._notice.catching():
            action()

    def _launch(self, experiment: Experiment, model: str, runner: background.RunFunction = run_experiment) -> None:
        was_running = self._runner.running
        # Before the start, since a run that ends at once enables the buttons again from its own thread.
        self._enable(False)
        self._running_model = self._running_model if was_running else model
        try:
            self._runner.launch(experiment, self._form.own.get(model, model), runner)
        except BaseException:
            self._enable(not self._runner.running)
            raise

    def _run_edited(self, experiment: Experiment) -> None:
        model = self._sources.get(self.result.id if self.result else "", experiment.workload.model)
        self._launch(experiment, model)
        self._form.set(Draft.from_experiment(experiment).with_model(model))

    def _enable(self, enabled: bool) -> None:
        for button in self._starters:
            button.disabled = not enabled
        controls.mark(self._results, "stale", not enabled)

    def _preset(self, preset: Preset) -> None:
        """The question is put to the user's own model, if one is chosen."""
        draft = self._form.draft
        model = preset.draft.model if draft.model in catalog.BUILTINS else draft.model
        self._form.set(replace(preset.draft, model=model, settings=draft.settings))

    def _finished(self, comparison: Comparison | None) -> None:
        try:
            if comparison:
                self._sources[comparison.id] = self._running_model
                self._show(comparison)
                self._list_history()
        finally:
            self._enable(True)

    def _show(self, comparison: Comparison) -> None:
        self.result = comparison
        self._results.show(comparison)

    def _list_history(self) -> None:
        offered: list[tuple[str, str | None]] = [("Open one…", None)]
        with self._notice.catching():
            for summary in Store().summaries()[:_HISTORY]:
                about = [summary.id, summary.label or summary.model, summary.headline or summary.state]
                offered.append((" · ".join(filter(None, about))[:160], summary.id))
        self._history.value = None
        self._history.options = offered
        ids = [id for _, id in offered]
        self._history.index = ids.index(self.result.id) if self.result and self.result.id in ids else 0
        controls.mark(self._history, "hidden", len(offered) == 1)

    def _open(self, event: dict[str, Any]) -> None:
        if event["new"] and not (self.result and self.result.id == event["new"]):
            with self._notice.catching():
                store = Store()
                self._show(Comparison(analyse(store.load(event["new"]), store)))
