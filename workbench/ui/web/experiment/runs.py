"""The runs that a form names: it starts them, and finds out how they stand."""

from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import lru_cache

from workbench.errors import InputError
from workbench.experiment.spec import Experiment
from workbench.results.analysis import Analysis, analyse
from workbench.runner import Progress
from workbench.runner.background import RunFunction
from workbench.ui.forms import Run, tune_form
from workbench.ui.forms.measurements import changed_file
from workbench.ui.views import sections
from workbench.ui.web.experiment.checks import PATIENCE_S
from workbench.ui.web.experiment.form import Form, Notice, Started, Swept
from workbench.ui.web.jobs import MAX_REMEMBERED, Jobs

_FORGOTTEN = "The app was restarted during a run. The history has what that run stored."


class Runs:
    def __init__(self, jobs: Jobs) -> None:
        self._jobs, self._store = jobs, jobs.store
        self._threads = ThreadPoolExecutor(4, "admit")
        self._admitted: dict[str, tuple[Experiment, Future[str]]] = {}
        self._sweepers: dict[str, tune_form.Sweeper] = {}
        self._analysis_at = lru_cache(MAX_REMEMBERED)(lambda id, _: analyse(self._store.load(id), self._store))

    def start(self, key: str, experiment: Experiment, runner: RunFunction) -> None:
        """Its checks go on beside the form. A browser that lost the answer asks again, and starts nothing new."""
        if key not in self._admitted:
            self._admitted[key] = experiment, self._threads.submit(self._jobs.start, experiment, runner, key)
            for old in list(self._admitted)[:-MAX_REMEMBERED]:
                self._admitted.pop(old, None)
                self._sweepers.pop(old, None)
        wait([self._admitted[key][1]], PATIENCE_S)

    def follow_sweep(self, key: str, sweeper: tune_form.Sweeper) -> None:
        self._sweepers.setdefault(key, sweeper)

    def swept(self, form: Form) -> str:
        """The last sweep as HTML, while it is of the form's workload."""
        if not (swept := form.swept) or swept.workload != tune_form.swept_workload(form.draft):
            return ""
        try:
            points = [(size, self.analysis(id) if id else None) for size, id in swept.points]
        except InputError:  # One of its comparisons was deleted.
            return ""
        if why := next(filter(None, (changed_file(analysis.record) for _, analysis in points if analysis)), ""):
            return sections.notice(f"This sweep is out of date: {why} since.", "warn")
        return sections.swept(points, swept.cap_bytes, swept.cut_short)

    def has_going(self, form: Form, started: Started, experiment: Experiment) -> bool:
        """Whether the form has just this run under way, as after a key that was pressed twice."""
        keys = [run.key for run in form.runs if (run.purpose, run.renews) == (started.purpose, started.renews)]
        asked = [key for key in keys if key in self._admitted and self._admitted[key][0] == experiment]
        return not all(map(self._has_ended, asked))

    def _has_ended(self, key: str) -> bool:
        job, admitted = self._jobs.find(key), self._admitted[key][1]
        return job.done if job else admitted.done()

    def cancel(self, key: str) -> None:
        def cancel_job(_: object = None) -> None:
            if job := self._jobs.find(key):
                job.cancel()

        if admitted := self._admitted.get(key):
            admitted[1].add_done_callback(cancel_job)
        else:
            cancel_job()

    def analysis(self, id: str) -> Analysis:
        """Loaded again only when it has changed."""
        try:
            return self._analysis_at(id, self._store.folder(self._store.find(id)).record.stat().st_mtime_ns)
        except OSError as error:
            raise InputError(f"Comparison {id} cannot be read: {error.strerror}.") from error

    def settle(self, form: Form) -> Form:
        """A job that has ended goes by its comparison's id from now on, or says why it has none."""
        before, form = form.runs, form.but(runs=())
        for started in before:
            try:
                result = self._result(started.key) if started.key.startswith("run-") else None
            except InputError as error:
                form = form.saying(Notice(text=str(error), kind="problem"))
                continue
            if result and result.record.search and started.purpose in ("tune", "switches"):
                form = _with_finalists(form, result) if started.workload == form.draft.workload else form
            if result and (done := self._sweepers.get(started.key)):
                points = tuple((size, analysis.record.id if analysis else None) for size, analysis in done.points)
                swept = Swept(
                    workload=started.workload, points=points, cap_bytes=done.cap_bytes, cut_short=done.cut_short
                )
                form = form.but(swept=swept)
            if result:
                key = result.record.id if result.record.stored else started.key
                started = Started(key=key, workload=started.workload, renews=started.renews)
            form = form.with_run(started)
        return form

    def of(self, form: Form) -> dict[str, Run]:
        """By key, oldest first. A comparison that was deleted is left out."""
        runs = {}
        for started in form.runs:
            key, workload = started.key, started.workload
            if not key.startswith("run-"):
                try:
                    analysis = self.analysis(key)
                except InputError:
                    continue
                runs[key] = Run(workload, analysis.record.experiment, analysis)
            elif job := self._jobs.find(key):
                # One that ended just now still counts as going on, so that the browser asks once more.
                runs[key] = Run.of(workload, job, ended=bool(job.result and not job.result.record.stored))
            elif key in self._admitted:
                runs[key] = Run(workload, self._admitted[key][0], None, Progress("Checking the model and its data"))
        renews = {started.key: started.renews for started in form.runs}
        return {key: replace(run, renews=renews[key]) for key, run in runs.items()}

    def _result(self, key: str) -> Analysis | None:
        if admitted := self._admitted.get(key):
            if not admitted[1].done():
                return None
            if error := admitted[1].exception():
                raise InputError(error if isinstance(error, InputError) else f"The workbench itself failed: {error!r}")
        if (job := self._jobs.find(key)) is None:
            raise InputError(_FORGOTTEN)
        if job.done and job.result is None:
            raise InputError(job.error)
        return job.result


def _with_finalists(form: Form, search: Analysis) -> Form:
    """The selection stays where it is, since someone may be typing."""
    try:
        return form.to(form.draft.including(search.record.experiment.variants).select(form.draft.selected))
    except InputError as error:
        return form.saying(Notice(text=str(error), kind="warning"))
