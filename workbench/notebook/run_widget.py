"""Runs a comparison beside the kernel, and shows how far it has got."""

import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

import ipywidgets as widgets

from workbench.errors import InputError
from workbench.experiment.spec import Experiment
from workbench.inputs import objects
from workbench.inputs.request import Factory, build_experiment, prepare_at_once
from workbench.notebook import controls, jobs
from workbench.notebook.jobs import Job
from workbench.notebook.plots import Plots
from workbench.runner import Progress, background, run_experiment
from workbench.runner.background import BackgroundRun
from workbench.ui.comparison import Comparison, brief_interrupt
from workbench.ui.forms import in_form_words
from workbench.ui.views import plots, sections
from workbench.ui.views.so_far import PLOTS_EVERY_S, TEXT_EVERY_S, so_far


class Runner(controls.Part):
    """Live progress and Cancel. Other cells can run meanwhile; `on_done` is called from the run's own thread."""

    def __init__(
        self,
        on_done: Callable[[Comparison | None], None] = lambda _: None,
        *,
        _on_news: Callable[[Progress], None] = lambda _: None,
        _plots: Plots | None = None,
    ) -> None:
        self.result: Comparison | None = None
        """The last run's comparison, once it has ended."""
        self._on_done, self._on_news = on_done, _on_news
        self._job: Job | None = None
        self._turn = threading.Condition()
        self._unfinished = 0
        """Runs whose `on_done` has not returned. There are two while it starts the next."""
        self._text_due = self._plots_due = 0.0
        self._news: list[str] = []
        self._progress, self._notice = controls.styled(widgets.HTML(), "grow"), controls.Notice()
        self._plots = controls.styled(_plots or Plots(), "live-plots")
        self._cancel = controls.button("Cancel", self.cancel, "danger")
        self._earlier = controls.button("Cancel the earlier run", self._cancel_earlier, "hidden")
        status = controls.row(self._progress, self._earlier, self._cancel, kind="status")
        self._live = controls.styled(
            controls.column(status, *[] if _plots else [self._plots]), "card", "live", "hidden"
        )
        super().__init__(self._live, self._notice)
        self._page.keep_current(self._live, self._progress, self._plots, self._notice, self._cancel, self._earlier)

    @property
    def running(self) -> bool:
        return self._job is not None

    def start(self, model: Any, variants: Iterable[str] | None = None, **settings: Any) -> "Runner":
        """Start what `workbench.compare` would run, and return at once."""
        weights = settings.pop("save_weights", None)
        model = objects.adopt(model, settings.pop("batches", None), settings.pop("loss_fn", None))
        self.launch(build_experiment(model, variants, **settings), model, weights=weights)
        return self

    def launch(
        self,
        experiment: Experiment,
        model: str | Factory,
        runner: background.RunFunction = run_experiment,
        weights: str | None = None,
    ) -> None:
        self._follow(self._new_job(experiment, model, runner, weights))

    def cancel(self) -> None:
        """Stop the run. What was finished is kept."""
        if job := self._job:
            self._cancel.disabled = True
            job.run.cancel()

    def wait(self, timeout: float | None = None) -> Comparison | None:
        """Block until the run has ended or `timeout` seconds have passed, and return `result`."""
        with brief_interrupt("The run goes on."), self._turn:
            self._turn.wait_for(lambda: not self._unfinished, timeout)
        return self.result

    def _new_job(
        self,
        experiment: Experiment,
        model: str | Factory,
        runner: background.RunFunction,
        weights: str | None = None,
        owner: object = None,
    ) -> Job:
        if self.running:
            raise InputError("A comparison is running already. Wait for it, or cancel it.")
        factory = model if callable(model) else None
        return Job(prepare_at_once(experiment, factory, weights), factory, runner, owner)

    def _follow(self, job: Job) -> None:
        with self._turn:
            self._unfinished += 1
        self._job, self.result, self._cancel.disabled = job, None, False
        self._text_due = self._plots_due = 0.0
        self._notice.say()
        self._show(job.run.progress)
        controls.mark(self._live, "hidden", False)
        job.follow(lambda run: self._finish(run) if run.done else self._show(run.progress))

    def _waits_for(self) -> Job | None:
        """An earlier run, whose own widget is gone if its cell was run again."""
        return next((job for job in jobs.going()[:1] if job is not self._job), None)

    def _cancel_earlier(self) -> None:
        if earlier := self._waits_for():
            earlier.run.cancel()

    def _show(self, progress: Progress) -> None:
        now = time.monotonic()
        news = [progress.activity, *(cell.tag for known in so_far(progress) for cell in (known.training, known.speed))]
        if now >= self._text_due or news != self._news:  # A new verdict does not wait.
            self._text_due, self._news = now + TEXT_EVERY_S, news
            self._progress.value = sections.progress(progress)
            controls.mark(self._earlier, "hidden", progress.id or not self._waits_for())
            self._on_news(progress)
        if now >= self._plots_due and any(len(variant.losses) > 1 for variant in progress.variants):
            self._plots_due = now + PLOTS_EVERY_S
            self._plots.show([plots.live_loss(progress), plots.live_throughput(progress)])

    def _finish(self, run: BackgroundRun) -> None:
        try:
            controls.mark(self._live, "hidden", True)
            self._plots.show([])
            self.result = Comparison(run.result) if run.result else None
            if run.result:
                record = run.result.record
                outcome = f"{f'Stored as {record.id}' if record.stored else 'Not stored'}: {run.result.headline}"
                self._notice.say(outcome, "" if run.result.ok else "warn")
            else:
                self._notice.say(in_form_words(run.error or ""))
            self._job = None
            self._on_done(self.result)
        finally:
            with self._turn:
                self._unfinished -= 1
                self._turn.notify_all()
