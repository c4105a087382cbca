"""The page: its screens, and the ways from one to another."""

import contextlib

import gradio as gr

from workbench.errors import InputError
from workbench.experiment.spec import Experiment
from workbench.results.analysis import Analysis, analyse
from workbench.ui.forms import Draft
from workbench.ui.forms.follow_ups import follow_ups
from workbench.ui.views import side_by_side
from workbench.ui.views.so_far import TEXT_EVERY_S
from workbench.ui.web import theme
from workbench.ui.web.events import Updates, action, fragment, listen, notice, render, shown_if
from workbench.ui.web.experiment_screen import ExperimentScreen
from workbench.ui.web.graphs_screen import GraphsScreen
from workbench.ui.web.history_screen import Browsing, HistoryScreen
from workbench.ui.web.jobs import Jobs
from workbench.ui.web.progress_panel import ProgressPanel, Watching
from workbench.ui.web.results_screen import ResultsScreen

_NO_RESULT = "Run an experiment, or open a comparison from the history."
_NO_PICKS = "Tick two or more variants in the history, from any comparisons, to see them here."
_ELSEWHERE = "Another process is still running this comparison. Reload the page when it has finished."
_FORGOTTEN = "The app was restarted since this run began. The history has what it stored."


def build_page(jobs: Jobs) -> gr.Blocks:
    with gr.Blocks(title="ORT Workbench", analytics_enabled=False, fill_width=True) as blocks:
        Page(jobs).wire(blocks)
    # As it ships, Gradio's queue looks for work a thousand times a second, which takes time from a measurement.
    blocks._queue.sleep_when_free, blocks._queue.progress_update_sleep_when_free = 0.04, 5.0
    return blocks


class Page:
    """Built once. All that belongs to one browser tab is in a `gr.State` or in that tab's address."""

    def __init__(self, jobs: Jobs) -> None:
        self._jobs, self._store = jobs, jobs.store
        fragment(render("masthead", icon=theme.static("icon.svg")))
        self._elsewhere = fragment()
        self._address = gr.Textbox(elem_classes="wb-hidden", show_label=False, container=False)
        self._watching = gr.State()
        self._timer = gr.Timer(TEXT_EVERY_S, active=False)
        self._wake = gr.Button(elem_id="wake", elem_classes="wb-hidden")  # app.js presses it, and says why.
        with gr.Tabs(selected="experiment") as self._tabs:
            with gr.Tab("Experiment", id="experiment"):
                self._experiment = ExperimentScreen(jobs)
            with gr.Tab("Results", id="results"):
                self._message = fragment(notice(_NO_RESULT))
                self._progress, self._results = ProgressPanel(), ResultsScreen()
            with gr.Tab("Graphs", id="graphs") as self._graphs_tab:
                self._graphs = GraphsScreen(self._store)
            with gr.Tab("History", id="history") as self._history_tab:
                self._history = HistoryScreen(self._store)
            with gr.Tab("Side by side", id="across") as self._across_tab:
                self._across = fragment(elem_id="across")

    def wire(self, blocks: gr.Blocks) -> None:
        shown = [self._address, self._watching, self._timer, self._message, self._elsewhere]
        shown += self._progress.outputs + self._results.outputs
        going = [self._tabs, *shown]
        self._experiment.wire(self._go_to, going)
        anywhere = going + self._experiment.outputs
        self._history.wire(self._history_tab.select, self._act, anywhere)
        self._graphs.wire(self._graphs_tab.select, self._address, self._run, going)

        def act(event: gr.EventData) -> Updates:
            clicked = action(event)
            return self._act(clicked["action"], clicked["target"])

        listen(blocks.load, self._load, [], anywhere)
        listen(self._results.verdict.click, act, [], anywhere, trigger_mode="once")
        listen(self._timer.tick, self._poll, [self._watching], shown, trigger_mode="once")
        listen(self._wake.click, gr.skip, [], [self._wake], concurrency_id="wake")
        cancel = self._progress.cancel
        listen(cancel.click, self._cancel, [self._watching], [cancel], concurrency_id="cancel")
        listen(self._across_tab.select, self._side_by_side, [self._history.browsing], [self._across])
        self._address.change(None, self._address, js="key => workbench.remember(key)")
        self._tabs.change(None, js="() => workbench.enterScreen()")

    def _load(self, request: gr.Request) -> Updates:
        key, draft = dict(request.query_params).get("show", ""), self._experiment.first
        self._jobs.warm_up(draft)
        if not key:
            return self._experiment.edit(draft) | {self._elsewhere: render("elsewhere", runs=self._jobs.unfinished())}
        with contextlib.suppress(InputError):
            run = self._jobs.find(key)
            draft = Draft.from_experiment(run.experiment if run else self._store.load(key).experiment)
        return self._experiment.edit(draft) | self._go_to(key)

    def _act(self, action: str, id: str) -> Updates:
        match action:
            case "open":
                return self._go_to(id)
            case "rerun":
                return self._run(self._store.load(id).experiment)
            case "edit":
                draft = Draft.from_experiment(self._store.load(id).experiment)
                return self._experiment.edit(draft) | {self._tabs: gr.update(selected="experiment")}
            case "repair" | "refine":
                for offered in follow_ups(self._analyse(id)):
                    if offered.key == action:
                        return self._go_to(self._jobs.start(offered.experiment, offered.runner()))
            case "across":
                return {self._tabs: gr.update(selected="across")}
        return {}

    def _run(self, experiment: Experiment) -> Updates:
        return self._go_to(self._jobs.start(experiment))

    def _go_to(self, key: str) -> Updates:
        return self._show(key) | {self._tabs: gr.update(selected="results")}

    def _show(self, key: str) -> Updates:
        """Show a job or a stored comparison, in place of whatever was shown."""
        updates: Updates = {
            self._address: "",
            self._watching: None,
            self._timer: gr.update(active=False),
            self._message: "",
            self._elsewhere: "",
            self._progress.box: shown_if(False),
            self._results.box: shown_if(False),
        }
        run = self._jobs.find(key)
        if run and not run.done:
            watching, progress = self._progress.begin(key, run)
            return (
                updates | progress | {self._address: key, self._watching: watching, self._timer: gr.update(active=True)}
            )
        try:
            if run is None and key.startswith("run-"):
                raise InputError(_FORGOTTEN)
            analysis = run.result if run else self._analyse(key)
            if analysis is None:
                raise InputError(run and run.error)
        except InputError as error:
            return updates | {self._message: notice(str(error), "problem")}
        if analysis.record.state == "running":
            updates[self._message] = notice(_ELSEWHERE)
        return updates | self._results.show(analysis) | {self._address: analysis.record.id}

    def _poll(self, watching: Watching | None) -> Updates:
        if watching is None:
            return {self._timer: gr.update(active=False)}
        run = self._jobs.find(watching.key)
        if run is None or run.done:
            return self._show(watching.key)
        watching, updates = self._progress.advance(watching, run)
        return updates and updates | {self._watching: watching}

    def _cancel(self, watching: Watching | None) -> Updates:
        if watching and (run := self._jobs.find(watching.key)):
            run.cancel()
        return {self._progress.cancel: gr.update(interactive=False)}

    def _side_by_side(self, browsing: Browsing) -> Updates:
        analyses = {id: self._analyse(id) for id in {id for id, _ in browsing.picked}}
        picks = [(analyses[id], index) for id, index in browsing.picked if index < len(analyses[id].variants)]
        if len(picks) < 2:
            return {self._across: notice(_NO_PICKS)}
        return {self._across: f'<section class="wb-card">{side_by_side.side_by_side(picks)}</section>'}

    def _analyse(self, id: str) -> Analysis:
        return analyse(self._store.load(id), self._store)
