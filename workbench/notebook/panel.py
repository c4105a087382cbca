"""The whole workflow in one widget."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import ipywidgets as widgets

from workbench.experiment.spec import Experiment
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
from workbench.ui.comparison import Comparison
from workbench.ui.forms import PRESETS, Draft, Preset, stored_choices, tuning, warming


class Panel(controls.Part):
    """Pick a model, set switches, run, and read the result. The settings are those of `workbench.compare`."""

    def __init__(self, *models: str | Factory, variants: Iterable[str] | None = None, **settings: Any) -> None:
        self._form = Form(models, variants, **settings)
        self.result: Comparison | None = None
        """The comparison on show."""
        self._sources: dict[str, str] = {}
        """For each comparison made here, the form's name of its model: two functions may have the same name."""
        self._running_model = ""
        self._warm_for: tuple[str, str] | None = None
        self._notice, self._runner = controls.Notice(), Runner(self._finished)
        self._results = Results(_run=lambda *run: self._guarded(partial(self._follow_up, *run)))
        self._history = controls.styled(widgets.Dropdown(description="Stored comparisons"), "field", "wide")
        self._list_history()
        self._history.observe(self._open, "value")

        self._goal = widgets.Dropdown(description=tuning.GOAL.label, options=tuning.GOAL.choices)
        self._budget = widgets.FloatText(tuning.BUDGET.default, description=tuning.BUDGET.label)
        self._cap = widgets.Text(description=tuning.CAP.label, placeholder=tuning.CAP.help)
        self._starters = [
            controls.button("Run comparison", partial(self._guarded, self.run), "primary"),
            controls.button("Tune", partial(self._guarded, self.tune), tooltip=tuning.ABOUT),
        ]
        search = [controls.styled(control, "field") for control in (self._goal, self._budget, self._cap)]
        self._presets = [
            controls.button(p.question, partial(self._preset, p), "preset", tooltip=p.description) for p in PRESETS
        ]
        super().__init__(
            controls.row(controls.text("ORT Workbench", "brand"), *self._presets),
            controls.styled(ModelPicker(_form=self._form), "card"),
            controls.styled(VariantEditor(_form=self._form), "card"),
            controls.row(self._starters[0], controls.row(*search, self._starters[1], kind="fields"), kind="actions"),
            self._notice,
            controls.styled(self._runner, "quiet"),
            controls.styled(controls.row(self._history, kind="fields"), "history"),
            self._results,
        )
        self._form.watch(self._mark_presets)
        self._form.watch(self._warm_up)

    def run(self) -> None:
        """Start the experiment in the form, and return at once."""
        self._launch(self._form.experiment(), self._form.draft.model)

    def tune(self) -> None:
        """Start a search for the switches that suit the model in the form, and return at once."""
        draft, runner = tuning.search(self._form.draft, self._goal.value, self._cap.value, self._budget.value)
        self._launch(self._form.experiment(draft), draft.model, runner)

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

    def _follow_up(
        self, experiment: Experiment, make_runner: Callable[[], background.RunFunction] | None = None
    ) -> None:
        """Run what the comparison on show led to. If that is another experiment, the form takes it over."""
        model = self._sources.get(self.result.id if self.result else "", experiment.workload.model)
        runner = make_runner() if make_runner else run_experiment
        self._launch(experiment, model, runner)
        if runner is run_experiment:
            self._form.set(Draft.from_experiment(experiment).with_model(model))

    def _enable(self, enabled: bool) -> None:
        for button in self._starters:
            button.disabled = not enabled
        controls.mark(self._results, "stale", not enabled)

    def _preset(self, preset: Preset) -> None:
        self._form.set(preset.put_to(self._form.draft))

    def _mark_presets(self, draft: Draft) -> None:
        for preset, button in zip(PRESETS, self._presets, strict=True):
            controls.mark(button, "selected", preset.is_asked_by(draft))

    def _warm_up(self, draft: Draft) -> None:
        if warming.needs(draft) != self._warm_for and not self._runner.running:
            self._warm_for = warming.needs(draft)
            warming.warm_up(draft)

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
            offered += stored_choices(Store())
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
