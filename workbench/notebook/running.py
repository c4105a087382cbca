"""Runs a comparison beside the kernel, and shows how far it has got."""

import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

import ipywidgets as widgets

from workbench.errors import InputError
from workbench.experiment.spec import Experiment
from workbench.inputs import factories
from workbench.inputs.preparing import Factory, build_experiment, prepare
from workbench.notebook import controls
from workbench.notebook.plots import Plots
from workbench.results.store import Store
from workbench.runner import background, run_experiment
from workbench.runner.background import BackgroundRun
from workbench.ui.comparison import Comparison
from workbench.ui.views import plots, sections
from workbench.ui.views.so_far import PLOTS_EVERY_S, TEXT_EVERY_S, so_far


class Runner(controls.Part):
    """Live progress and Cancel. Other cells can run meanwhile; `on_done` is called from the run's own thread."""

    def __init__(self, on_done: Callable[[Comparison | None], None] = lambda _: None) -> None:
        self.result: Comparison | None = None
        """The last run's comparison, once it has ended."""
        self._on_done = on_done
        self._factory: Factory | None = None
        self._run: BackgroundRun | None = None
        self._idle = threading.Event()
        self._idle.set()
        self._text_due = self._plots_due = 0.0
        self._news: list[str] = []
        self._progress, self._plots, self._notice = controls.styled(widgets.HTML(), "grow"), Plots(), controls.Notice()
        self._cancel = controls.button("Cancel", self.cancel, "danger")
        self._live = controls.column(controls.row(self._progress, self._cancel, kind="status"), self._plots)
        controls.styled(self._live, "card", "hidden")
        super().__init__(self._live, self._notice)

    @property
    def running(self) -> bool:
        return not self._idle.is_set()

    def start(self, model: str | Factory, variants: Iterable[str] | None = None, **settings: Any) -> "Runner":
        """Start what `workbench.compare` would run, and return at once."""
        weights = settings.pop("save_weights", None)
        self.launch(build_experiment(model, variants, **settings), model, weights=weights)
        return self

    def launch(
        self,
        experiment: Experiment,
        model: str | Factory,
        runner: background.RunFunction = run_experiment,
        weights: str | None = None,
    ) -> None:
        if self.running:
            raise InputError("A comparison is running already. Wait for it, or cancel it.")
        self._factory = model if callable(model) else None
        prepared = prepare(experiment, self._factory, weights)
        self._idle.clear()
        self.result, self._cancel.disabled = None, False
        self._notice.say()
        self._plots.show([])
        self._progress.value = sections.notice("Starting", "")
        controls.mark(self._live, "hidden", False)
        self._run = BackgroundRun(prepared, Store(), runner=runner, on_change=self._changed)

    def cancel(self) -> None:
        """Stop the run. What was finished is kept."""
        if self._run and self.running:
            self._cancel.disabled = True
            self._run.cancel()

    def wait(self, timeout: float | None = None) -> Comparison | None:
        """Block until the run has ended or `timeout` seconds have passed, and return `result`."""
        self._idle.wait(timeout)
        return self.result

    def _changed(self, run: BackgroundRun) -> None:
        if run.done:
            self._finish(run)
            return
        now, progress = time.monotonic(), run.progress
        news = [progress.activity, *(cell.tag for known in so_far(progress) for cell in (known.training, known.speed))]
        if now >= self._text_due or news != self._news:  # A new verdict does not wait.
            self._text_due, self._news = now + TEXT_EVERY_S, news
            self._progress.value = sections.progress(progress)
        if now >= self._plots_due and any(len(variant.losses) > 1 for variant in progress.variants):
            self._plots_due = now + PLOTS_EVERY_S
            self._plots.show([plots.live_loss(progress), plots.live_throughput(progress)])

    def _finish(self, run: BackgroundRun) -> None:
        try:
            controls.mark(self._live, "hidden", True)
            self.result = Comparison(run.result) if run.result else None
            if run.result:
                record = run.result.record
                if self._factory:
                    factories.remember(record.id, self._factory)
                outcome = f"{f'Stored as {record.id}' if record.stored else 'Not stored'}: {run.result.headline}"
                self._notice.say(outcome, "" if run.result.ok else "warn")
            else:
                self._notice.say(run.error or "")
            self._on_done(self.result)
        finally:
            self._idle.set()
