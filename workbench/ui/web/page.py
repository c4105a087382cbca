"""The page: its screens, and the ways from one to another."""

import secrets
from typing import Any

import gradio as gr

from workbench.errors import InputError
from workbench.experiment.spec import Experiment
from workbench.results.analysis import Analysis, analyse
from workbench.runner.tuning import rerun
from workbench.ui.forms import in_form_words
from workbench.ui.forms.follow_ups import follow_ups
from workbench.ui.forms.measurements import changed_file
from workbench.ui.views.so_far import TEXT_EVERY_S
from workbench.ui.web import lookup, theme
from workbench.ui.web.events import Updates, action, fragment, listen, notice, render, shown_if
from workbench.ui.web.experiment import ExperimentScreen
from workbench.ui.web.graphs_screen import GraphsScreen
from workbench.ui.web.history_screen import HistoryScreen
from workbench.ui.web.jobs import Jobs
from workbench.ui.web.progress_panel import ProgressPanel, Watching
from workbench.ui.web.results_screen import ResultsScreen
from workbench.ui.web.side_by_side_screen import SideBySideScreen

_SCREENS = {
    "experiment": "Experiment",
    "results": "Results",
    "graphs": "Graphs",
    "history": "History",
    "side-by-side": "Side by side",
}
_NO_RESULT = "Run an experiment, or open a comparison from the history."
_ELSEWHERE = "Another process is still running this comparison. Reload the page when it has finished."
_FORGOTTEN = "The app was restarted since this run began. The history has what it stored."


def build_page(jobs: Jobs) -> gr.Blocks:
    with gr.Blocks(title="ORT Workbench", analytics_enabled=False, fill_width=True) as blocks:
        Page(jobs).wire(blocks)
    return blocks


class Page:
    """Built once. All that belongs to one browser tab is in a `gr.State` or in that tab's address.

    The address leads, and navigation.js keeps it. To go somewhere, a handler asks the browser to change the address.
    The browser then says where it has arrived, as it does after a reload, Back or a click on a tab.
    """

    def __init__(self, jobs: Jobs) -> None:
        self._jobs, self._store = jobs, jobs.store
        fragment(render("masthead", icon=theme.static("icon.svg")))
        self._elsewhere = fragment()
        self._address = gr.HTML(
            html_template="", js_on_load="workbench.navigate(trigger, props, watch)", elem_classes="wb-hidden"
        )
        self._watching, self._drawn = gr.State(), gr.State()
        self._timer = gr.Timer(TEXT_EVERY_S, active=False)
        with gr.Tabs(selected="experiment") as self._tabs:
            self._screens = {id: gr.Tab(title, id=id) for id, title in _SCREENS.items()}
        with self._screens["experiment"]:
            self._experiment = ExperimentScreen(jobs)
        with self._screens["results"]:
            self._message = fragment()
            self._progress, self._results = ProgressPanel(jobs), ResultsScreen()
        with self._screens["graphs"]:
            self._graphs = GraphsScreen(self._store)
        with self._screens["history"]:
            self._history = HistoryScreen(self._store)
        with self._screens["side-by-side"]:
            self._side_by_side = SideBySideScreen(self._store)

    def wire(self, blocks: gr.Blocks) -> None:
        shown = [self._address, self._watching, self._drawn, self._timer, self._message, self._elsewhere]
        shown += self._progress.outputs + self._results.outputs
        anywhere = [self._address, *self._experiment.outputs]
        self._history.wire(self._screens["history"].select, self._act, anywhere)
        self._graphs.wire(self._run, [self._address])

        def act(event: gr.EventData) -> Updates:
            clicked = action(event)
            return self._act(clicked["action"], clicked["target"])

        listen(blocks.load, self._load, [], [self._elsewhere])
        listen(self._address.click, self._arrive, [self._drawn], [self._tabs, self._side_by_side.table, *shown])
        listen(self._results.verdict.click, act, [], anywhere, trigger_mode="once")
        listen(self._timer.tick, self._poll, [self._watching], shown, trigger_mode="once")
        cancel = self._progress.cancel
        listen(cancel.click, self._cancel, [self._watching], [cancel])
        blocks.load(None, js="() => workbench.arrive()")
        for id, tab in self._screens.items():
            tab.select(None, js=f"() => workbench.enter('{id}')")

    def _load(self, request: gr.Request) -> Updates:
        return (
            {}
            if dict(request.query_params).get("show")
            else {self._elsewhere: render("elsewhere", runs=self._jobs.unfinished())}
        )

    def _arrive(self, drawn: object, event: gr.EventData) -> Updates:
        arrived = action(event)
        screen, key = arrived["action"], arrived["target"]
        # After a click the tab is selected already, and the user may have clicked another since.
        updates = {self._tabs: gr.update(selected=screen)} if screen in _SCREENS and arrived["value"] else {}
        if screen == "side-by-side":
            return updates | self._side_by_side.show(key)
        return updates | (self._show(key, drawn) if screen == "results" else {})

    def _act(self, action: str, id: str) -> Updates:
        analysis = self._analyse(id)
        if action == "rerun":
            return self._go_to(self._jobs.start(*rerun(analysis.record)))
        if action == "edit":
            return self._experiment.edit(id) | self._ask_browser(go={"screen": "experiment"})
        for offered in follow_ups(analysis):
            if offered.key == action:
                return self._go_to(self._jobs.start(offered.experiment, offered.runner()))
        return {}

    def _run(self, experiment: Experiment) -> Updates:
        return self._go_to(self._jobs.start(experiment))

    def _go_to(self, key: str) -> Updates:
        return self._ask_browser(go={"screen": "results", "show": key})

    def _ask_browser(self, **request: Any) -> Updates:
        # The token makes a request that is repeated differ from the last, or the browser would not hear of it.
        return {self._address: gr.update(value=request | {"token": secrets.token_hex(4)})}

    def _show(self, key: str, drawn: object = None) -> Updates:
        """Show a job or a stored comparison, in place of whatever was shown."""
        updates: Updates = {
            self._watching: None,
            self._drawn: None,
            self._timer: gr.update(active=False),
            self._message: "",
            self._progress.box: shown_if(False),
            self._results.box: shown_if(False),
        }
        if not key:
            return updates | {self._message: notice(_NO_RESULT)}
        updates[self._elsewhere] = ""
        run = self._jobs.find(key)
        if run and not run.done:
            watching, progress = self._progress.begin(key, run)
            return updates | progress | {self._watching: watching, self._timer: gr.update(active=True)}
        try:
            if run is None and key.startswith("run-"):
                raise InputError(_FORGOTTEN)
            if run and run.result is None:
                raise InputError(run.error)
            # One that could not be stored is known to its job alone.
            ended = run.result if run else None
            analysis = ended if ended and not ended.record.stored else self._analyse(ended.record.id if ended else key)
        except InputError as error:
            return updates | {self._message: notice(in_form_words(str(error)), "problem")}
        record = analysis.record
        change = changed_file(record)
        edition = hash((record.model_dump_json(), analysis.label, change))
        renamed = self._ask_browser(rename=[key, record.id]) if record.stored and key != record.id else {}
        if edition == drawn:
            return renamed
        if record.state == "running":
            updates[self._message] = notice(_ELSEWHERE)
        elif change:
            updates[self._message] = notice(f"This result is out of date: {change} since. Rerun it.", "warning")
        return updates | self._results.show(analysis) | renamed | {self._drawn: edition}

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

    def _analyse(self, id: str) -> Analysis:
        return analyse(lookup.load(self._store, id), self._store)
