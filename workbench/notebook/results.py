"""A comparison with its plots, graphs, logs and reports."""

import threading
from collections.abc import Callable
from functools import partial

import ipywidgets as widgets

from workbench.errors import InputError
from workbench.experiment.spec import Experiment
from workbench.notebook import controls
from workbench.notebook.advice import AdviceBox, Follow
from workbench.notebook.graphs import GraphExplorer
from workbench.notebook.plans import PlanPicker
from workbench.notebook.plots import Plots
from workbench.notebook.reports import report_tab
from workbench.notebook.saved_copy import SavedCopy
from workbench.results.analysis import Analysis
from workbench.runner import run_experiment
from workbench.ui.comparison import Comparison, analysis_of, comparison_of
from workbench.ui.forms.follow_ups import FollowUp
from workbench.ui.views import sections
from workbench.ui.views.chapters import EVIDENCE, Chapter
from workbench.ui.views.graph_choices import choices

_Tab = Chapter | Callable[[], list[widgets.Widget]]


class Results(controls.Part):
    """The recommendation, the findings, the table, and a tab for each kind of evidence. `tab` names the one to open.

    `comparison` may be the id of a stored one, or `"latest"`.
    """

    def __init__(
        self, comparison: Comparison | str | None = None, tab: str | None = None, *, _follow: Follow | None = None
    ) -> None:
        self._follow = _follow
        self._header, self._advice, self._grounds = widgets.HTML(), AdviceBox(_follow), widgets.HTML()
        self._copy = SavedCopy()
        self._tabs = _Tabs(Plots(on_pictures=self._copy.add_pictures))
        self._body = controls.column(self._header, self._advice, self._grounds, self._tabs)
        super().__init__(self._body)
        self._page.keep_current(*controls.family(self._body))
        self.show(comparison, tab)

    def show(self, comparison: Comparison | str | None, tab: str | None = None) -> None:
        """Show this comparison instead, or none."""
        self._show(None if comparison is None else analysis_of(comparison_of(comparison)), tab)

    def _ipython_display_(self) -> None:
        self._copy.display_below(self)

    def _show(self, analysis: Analysis | None, tab: str | None = None, graphs: tuple[str, ...] = ()) -> None:
        if analysis:
            self._tabs.show(self._tabs_of(analysis, graphs), analysis, tab)
            self._header.value, self._grounds.value = sections.header(analysis), sections.grounds(analysis)
        self._advice.show_own(analysis)
        self._copy.show(analysis)
        controls.mark(self._body, "hidden", analysis is None)

    def _tabs_of(self, analysis: Analysis, graphs: tuple[str, ...]) -> dict[str, _Tab]:
        tabs: dict[str, _Tab] = {
            chapter.title: chapter for chapter in EVIDENCE if chapter.title != "Search" or analysis.record.search
        }
        if choices(analysis):
            tabs["Graphs"] = lambda: [
                GraphExplorer(Comparison(analysis), *graphs),
                widgets.Accordion([widgets.HTML(sections.graphs(analysis))], titles=["Node and operator counts"]),
            ]
        if any(measured.recompute_plans for measured in analysis.record.variants):
            tabs["Recompute"] = lambda: [PlanPicker(analysis, self._follow and partial(self._try_plans, analysis))]
        tabs["Details"] = partial(_details, analysis)
        tabs["Report"] = partial(report_tab, analysis)
        return tabs

    def _try_plans(self, analysis: Analysis, experiment: Experiment) -> None:
        if self._follow:
            self._follow(analysis, FollowUp("plans", "", "", False, experiment, lambda: run_experiment))


class _Tabs(widgets.VBox):
    """The chapters share widgets that last, since a run's thread opens the first and may make none (see `Follower`).

    Each other tab is built when it is first opened.
    """

    def __init__(self, plots: Plots) -> None:
        self._tabs: dict[str, _Tab] = {}
        self._analysis: Analysis | None = None
        self._pages: dict[str, widgets.Widget] = {}
        self._spent: list[widgets.Widget] = []
        self._strip = controls.styled(widgets.ToggleButtons(), "tabs")
        self._plots, self._text = plots, widgets.HTML()
        self._strip.observe(lambda _: self._open(), "value")
        super().__init__([self._strip, self._plots, self._text])
        controls.styled(self, "column", "evidence")

    def show(self, tabs: dict[str, _Tab], analysis: Analysis, first: str | None) -> None:
        by_word = {title.lower(): title for title in tabs}
        if first is not None and first.lower() not in by_word:
            raise InputError(f"This comparison has no tab '{first}'. Its tabs are: {', '.join(tabs)}.")
        self._spent += self._pages.values()
        self._tabs, self._pages, self._analysis = tabs, {}, None
        self._strip.options = list(tabs)
        self._strip.value = by_word[first.lower()] if first else next(iter(tabs))
        self._analysis = analysis
        self._open()

    def _open(self) -> None:
        if not self._analysis:
            return
        title, figures, text = self._strip.value, [], ""
        if isinstance(tab := self._tabs[title], Chapter):
            figures, text = tab.draw(self._analysis), tab.write(self._analysis)
            if not figures and not text:
                text = sections.notice("Nothing of this kind was measured in this comparison.", "")
        elif title not in self._pages:
            self._pages[title] = controls.column(*tab())
        self._plots.show(figures)
        self._text.value = text
        controls.mark(self._plots, "hidden", not figures)
        for other, page in self._pages.items():
            controls.mark(page, "hidden", other != title)
        self.children = (self._strip, self._plots, self._text, *self._pages.values())
        if title in self._pages or threading.current_thread() is threading.main_thread():
            spent, self._spent = self._spent, []
            controls.discard(spent)


def _details(analysis: Analysis) -> list[widgets.Widget]:
    parts = {
        "Logs": sections.logs(analysis),
        "Workload": sections.workload(analysis),
        "Method": sections.method(analysis),
        "Environment": sections.environment(analysis),
    }
    return [
        each for title, html in parts.items() if html for each in (controls.text(title, "group"), widgets.HTML(html))
    ]
