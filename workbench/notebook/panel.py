"""The whole workflow in one widget."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from IPython.core.getipython import get_ipython

from workbench.errors import InputError
from workbench.experiment.spec import Experiment
from workbench.inputs import catalog, factories
from workbench.inputs.request import Factory
from workbench.notebook import controls, definitions, jobs
from workbench.notebook.advice import AdviceBox
from workbench.notebook.editor import VariantEditor
from workbench.notebook.form import Entry, Form
from workbench.notebook.found import RankedSwitches, SweptSizes
from workbench.notebook.picker import ModelPicker
from workbench.notebook.plots import Plots
from workbench.notebook.results import Results
from workbench.notebook.run_widget import Runner
from workbench.notebook.starters import Search, Starters
from workbench.notebook.stored_list import StoredList
from workbench.results.analysis import Analysis
from workbench.results.analysis.switch_ranking import Flip
from workbench.runner import Progress, background, run_experiment
from workbench.ui.comparison import Comparison, analysis_of
from workbench.ui.forms import PRESETS, Draft, Scoreboard, tune_form, warm_start
from workbench.ui.forms.follow_ups import FollowUp, continued, run_afresh
from workbench.ui.forms.measurements import changed_file
from workbench.ui.views.scores import Measured


class Panel(controls.Part):
    """Pick a model, flip switches, and see what each does. The settings are those of `workbench.compare`.

    If its cell is run again while a run goes on, the new panel takes that run up.
    """

    def __init__(self, *models: Any, variants: Iterable[str] | None = None, **settings: Any) -> None:
        self._form = form = Form(models, variants, **settings)
        going = [job for job in jobs.going() if form.is_from_the_cell_of(job.owner)][:1]
        for job in going:
            assert isinstance(job.owner, Form)
            form.take_over(job.owner)
            job.owner = form
        self.result: Comparison | None = None
        """The comparison on show."""
        self._change_is_next = False
        self._warm_for: tuple[str, str] | None = None

        self._notice, live_plots = form.notice(), Plots()
        self._runner = Runner(self._finished, _on_news=self._news, _plots=live_plots)
        form.notice(self._runner._notice)
        self._starters = Starters(
            *map(self._guarded, (self.run, self._run_change, self._more, self._afresh, self.try_each_switch))
        )
        self._search = Search(self._guarded(self.tune), self._guarded(self.sweep), self._notice.say)
        self._ranked = RankedSwitches(self._guarded(self._add_flip), self._guarded(self._show_flip))
        self._swept = SweptSizes()
        self._advice = AdviceBox(self._guarded(self._follow_up))
        self._results = Results(_follow=self._guarded(self._follow_up))
        self._stored = StoredList(self._show, self._guarded(self._edit_result))
        self._presets = [
            controls.button(
                preset.question, partial(form.edit, preset.put_to, self._notice), "preset", tooltip=preset.description
            )
            for preset in PRESETS
        ]
        answers = controls.column(self._starters, self._notice, controls.styled(self._runner, "quiet"), kind="answers")
        bench = VariantEditor(
            _form=form,
            _below=[answers, self._advice, self._ranked, self._swept, self._search],
            _on_flip=self._guarded(self._flipped),
            _show_graphs=self._guarded(self._show_graphs),
        )
        super().__init__(
            controls.row(controls.text("ORT Workbench", "brand"), *self._presets),
            controls.styled(ModelPicker(_form=form), "card"),
            controls.styled(bench, "card"),
            live_plots,
            self._stored,
            self._results,
        )
        self._page.on_visit(self._stored.refresh)  # The command line or the app may have stored a comparison.
        self._page.on_visit(form.look_again)
        if shell := get_ipython():
            shell.events.register("post_run_cell", self._after_a_cell)
        changing = self._starters, self._search, self._advice, self._ranked, self._swept, self._stored
        self._page.keep_current(*controls.family(*changing))
        for job in going:
            self._runner._follow(job)
        form.watch_scores(self._redraw_scores)
        form.watch(self._redraw)

    def run(self) -> None:
        """Start the experiment in the form, and return at once."""
        self._form.look_again()
        self._launch(self._form.experiment(), self._form.draft)

    def tune(self) -> None:
        """Start a search for the switches that suit the model in the form, and return at once."""
        self._form.look_again()
        search = self._search
        draft, runner = tune_form.search(self._form.draft, search.goal.value, search.cap.value, search.budget)
        self._launch(self._form.experiment(draft), draft, runner)

    def try_each_switch(self) -> None:
        """Start to find out which switches of the selected variant matter, and return at once."""
        self._form.look_again()
        draft, runner = tune_form.each_switch(self._form.draft, self._search.budget)
        self._launch(self._form.experiment(draft), draft, runner)

    def sweep(self) -> None:
        """Start to compare the variants at several batch sizes, and return at once."""
        form, search = self._form, self._search
        form.look_again()
        sweeper = tune_form.Sweeper.of(
            search.sizes.value, search.cap.value, form.model if callable(form.model) else None
        )
        self._launch(form.experiment(), form.draft, sweeper)

    def cancel(self) -> None:
        self._runner.cancel()

    def wait(self, timeout: float | None = None) -> Comparison | None:
        """Block until the run has ended or `timeout` seconds have passed, and return its comparison."""
        return self._runner.wait(timeout)

    def close(self) -> None:
        if self.comm and (shell := get_ipython()):
            shell.events.unregister("post_run_cell", self._after_a_cell)
        super().close()

    def _ipython_display_(self) -> None:
        self._results._copy.display_below(self)

    def _after_a_cell(self, _result: object) -> None:
        self._form.look_again()

    def _guarded(self, action: Callable[..., None]) -> Callable[..., None]:
        """What a control does. Its refusal is said in one place, which may be far from that control."""

        def guarded(*arguments: Any) -> None:
            with self._form.lock, self._notice.catching():
                self._form.look_again()
                action(*arguments)
            if self._notice.value:
                self._page.reveal("answers")

        return guarded

    def _launch(
        self,
        experiment: Experiment,
        draft: Draft,
        runner: background.RunFunction = run_experiment,
        model: Factory | None = None,
        renews: str = "",
    ) -> None:
        """`draft` says what the run's workload is."""
        form = self._form
        with form.lock:
            sweeper = runner if isinstance(runner, tune_form.Sweeper) else None
            experiment, runner = form.board.with_letters(experiment, runner)
            self._notice.say("Checking the model and the data…", "")  # A Hub can take seconds.
            try:
                job = self._runner._new_job(experiment, model or form.model_named(draft.model), runner, owner=form)
            finally:
                self._notice.say()
            if model is None or definitions.are_same(model, form.model_named(draft.model)):
                form.enter(draft, job.run, renews, sweeper)
            self._runner._follow(job)
        self._page.reveal("answers")

    def _flipped(self) -> None:
        if self._starters.at_once.value:
            self._change_is_next = self._runner.running
            if self._change_is_next:
                self._form.redraw_scores()
            else:
                self._run_change()

    def _run_change(self) -> None:
        if change := self._form.board.change:
            self._form.amend(change.draft)  # First, so that the run has the letters of the rows.
            self._launch(self._form.experiment(change.to_run), change.to_run)

    def _more(self) -> None:
        if more := self._form.board.more:
            self._follow_up(*more)

    def _afresh(self) -> None:
        if rows := self._form.board.afresh:
            self._launch(self._form.experiment(rows), rows, run_afresh, renews=self._form.draft.current.text)

    def _follow_up(self, analysis: Analysis, offer: FollowUp) -> None:
        if why := self._out_of_date(analysis):
            raise InputError(why)
        runner, draft = offer.runner(), self._continued(analysis, offer.experiment)
        # More steps are for the very objects that were measured, even if they are not the panel's.
        measured = factories.recall(analysis.record.id) if offer.adds_to_it else None
        if not (measured or self._is_of(draft, analysis)):
            raise InputError(
                f"That comparison trained another {analysis.record.experiment.workload.name} than this panel has. "
                "Make a panel for that one, or press “Run comparison” to measure this one."
            )
        self._launch(offer.experiment, draft, runner, measured)
        if not offer.adds_to_it:
            self._form.set(draft)

    def _edit_result(self) -> None:
        if self.result:
            analysis = analysis_of(self.result)
            draft = self._continued(analysis, analysis.record.experiment)
            if self._is_of(draft, analysis) and not self._entry_of(analysis):
                self._form.enter(draft, analysis)
            self._form.set(draft)
            self._page.reveal("variants")

    def _is_of(self, draft: Draft, analysis: Analysis) -> bool:
        """Whether it trained the draft's model. Objects have only their class's name, which many share."""
        if catalog.model_kind(analysis.record.experiment.workload.model) != "callable" or self._entry_of(analysis):
            return True
        return definitions.are_same(factories.recall(analysis.record.id), self._form.model_named(draft.model))

    def _out_of_date(self, analysis: Analysis) -> str:
        entry = self._entry_of(analysis)
        why = self._form.board.out_of_date.get(analysis.record.id) or changed_file(analysis.record)
        why = why or (self._form.change_since(entry) if entry else "")
        return why and f"This result is out of date. {why} since it was measured. Run the comparison again."

    def _continued(self, source: Analysis, experiment: Experiment) -> Draft:
        entry = self._entry_of(source)
        draft = continued(self._form.draft, source.record.experiment, entry.workload if entry else None, experiment)
        return draft.with_model(entry.model) if entry else draft

    def _entry_of(self, analysis: Analysis) -> Entry | None:
        entries = ((entry, entry.now.analysis) for entry in self._form.entries)
        return next((entry for entry, found in entries if found and found.record.id == analysis.record.id), None)

    def _news(self, progress: Progress) -> None:
        self._form.redraw_scores()
        # The runner's own table is for the variants that have no row, such as the candidates of a search.
        on_board = {row.badge.name for row in self._form.board.rows if row.stage}
        controls.mark(self._runner, "brief", all(variant.name in on_board for variant in progress.variants))

    def _finished(self, comparison: Comparison | None) -> None:
        with self._form.lock:
            go_on, self._change_is_next = self._change_is_next and not self._form.replaced, False
            if comparison:
                analysis = analysis_of(comparison)
                self._show(comparison)
                entry = self._entry_of(analysis)
                if analysis.record.search and entry and entry.workload == self._form.draft.workload:
                    draft = self._form.draft  # The selection stays where it is, since someone may be typing.
                    with self._notice.catching():
                        self._form.set(draft.including(analysis.record.experiment.variants).select(draft.selected))
            self._form.redraw()
            if go_on and comparison and analysis.record.state != "cancelled":
                self._guarded(self._flipped)()

    def _show(self, comparison: Comparison, tab: str | None = None, graphs: tuple[str, ...] = ()) -> None:
        with self._form.lock:
            self.result = comparison
            self._results._show(analysis_of(comparison), tab, graphs)
            self._stored.select(comparison.id)
            self._form.redraw_scores()

    def _add_flip(self, flip: Flip) -> None:
        self._form.set(self._form.board.with_flip(flip.variant))
        self._page.reveal("variants")

    def _show_flip(self, analysis: Analysis, flip: Flip) -> None:
        if (search := analysis.record.search) and search.base:
            self._open_graphs(analysis, search.base, flip.variant)

    def _show_graphs(self, before: Measured, after: Measured) -> None:
        self._open_graphs(after.analysis, before.result.name, after.result.name)

    def _open_graphs(self, analysis: Analysis, *names: str) -> None:
        self._show(Comparison(analysis), "Graphs", tuple(f"{name}/execution" for name in names))
        self._page.reveal("evidence", at_the_top=True)

    def _redraw_scores(self, board: Scoreboard) -> None:
        running, latest = self._runner.running, board.latest
        self._starters.show(board, running, self._change_is_next)
        for button in self._search.buttons:
            button.disabled = running
        self._ranked.show(board.ranked)
        self._swept.show(self._form.swept)
        self._advice.show(None if running else board.advice)
        self._results._advice.enable(not running)
        is_latest = bool(latest and self.result and latest.record.id == self.result.id)
        if self.result and (why := self._out_of_date(analysis_of(self.result))):
            self._results._advice.withdraw(why)
        else:
            self._results._advice.show_own(analysis_of(self.result) if self.result and not is_latest else None)
        self._stored.offer_editing(bool(self.result) and not is_latest)

    def _redraw(self, draft: Draft) -> None:
        for preset, button in zip(PRESETS, self._presets, strict=True):
            controls.mark(button, "selected", preset.is_asked_by(draft))
        if warm_start.needs(draft) != self._warm_for and not self._runner.running:
            self._warm_for = warm_start.needs(draft)
            warm_start.warm_up(draft)
