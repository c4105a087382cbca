"""A comparison with its plots, graphs, logs and reports."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import ipywidgets as widgets

from workbench.errors import InputError
from workbench.notebook import controls
from workbench.notebook.download import Download
from workbench.notebook.graphs import GraphExplorer
from workbench.notebook.plans import PlanPicker
from workbench.notebook.plots import Plots
from workbench.results.analysis import Analysis
from workbench.ui.comparison import Comparison, analysis_of
from workbench.ui.forms.follow_ups import follow_ups
from workbench.ui.views import export, sections
from workbench.ui.views.chapters import EVIDENCE, Chapter
from workbench.ui.views.palette import looks

_Tab = Callable[[], list[widgets.Widget]]


class Results(controls.Part):
    """The recommendation, the findings, the table, and a tab for each kind of evidence. `tab` names the one to open."""

    def __init__(
        self,
        comparison: Comparison | None = None,
        tab: str | None = None,
        *,
        _run: Callable[..., None] | None = None,
    ) -> None:
        self._run, self._body = _run, controls.column()
        super().__init__(self._body)
        self.show(comparison, tab)

    def show(self, comparison: Comparison | None, tab: str | None = None) -> None:
        """Show this comparison instead, or none."""
        if comparison is None:
            controls.refill(self._body, [])
            return
        analysis = analysis_of(comparison)
        tabs = _Tabs(self._tabs(comparison), tab)
        decision = widgets.HTML(sections.header(analysis) + sections.recommendation(analysis))
        controls.refill(
            self._body, [decision, *self._follow_ups(analysis), widgets.HTML(sections.grounds(analysis)), tabs]
        )

    def _follow_ups(self, analysis: Analysis) -> list[widgets.Widget]:
        """Only the panel can run them."""
        buttons = [
            controls.button(
                each.label,
                partial(self._run, each.experiment, each.runner),
                *["primary"] * each.advised,
                tooltip=each.help,
            )
            for each in follow_ups(analysis)
            if self._run
        ]
        return [controls.row(*buttons)] if buttons else []

    def _tabs(self, comparison: Comparison) -> dict[str, _Tab]:
        analysis = analysis_of(comparison)
        tabs: dict[str, _Tab] = {
            chapter.title: partial(_chapter, chapter, analysis)
            for chapter in EVIDENCE
            if chapter.title != "Search" or analysis.record.search
        }
        if any(variant.graphs for variant in analysis.variants):
            counts = sections.graphs(analysis)
            tabs["Graphs"] = lambda: [
                widgets.Accordion([widgets.HTML(counts)], titles=["Node and operator counts"]),
                GraphExplorer(comparison),
            ]
        if any(measured.recompute_plans for measured in analysis.record.variants):
            tabs["Recompute"] = lambda: [PlanPicker(analysis, self._run)]
        tabs["Details"] = partial(_details, analysis)
        tabs["Report"] = partial(_reports, analysis)
        return tabs


class _Tabs(widgets.VBox):
    """Builds a tab when it is first opened."""

    def __init__(self, tabs: dict[str, _Tab], first: str | None) -> None:
        by_word = {title.lower(): title for title in tabs}
        if first is not None and first.lower() not in by_word:
            raise InputError(f"This comparison has no tab '{first}'. Its tabs are: {', '.join(tabs)}.")
        self._tabs = tabs
        self._pages: dict[str, widgets.Widget] = {}
        chosen = by_word[first.lower()] if first else next(iter(tabs))
        self._strip = controls.styled(widgets.ToggleButtons(options=list(tabs), value=chosen), "tabs")
        self._strip.observe(lambda _: self._open(), "value")
        super().__init__([self._strip])
        controls.styled(self, "column")
        self._open()

    def _open(self) -> None:
        title = self._strip.value
        if title not in self._pages:
            self._pages[title] = controls.column(*self._tabs[title]())
        for other, page in self._pages.items():
            controls.mark(page, "hidden", other != title)
        self.children = (self._strip, *self._pages.values())


def _chapter(chapter: Chapter, analysis: Analysis) -> list[widgets.Widget]:
    figures, html = chapter.draw(analysis), chapter.write(analysis)
    if not figures and not html:
        return [controls.text("Nothing of this kind was measured in this comparison.")]
    return [*([Plots(figures)] if figures else []), widgets.HTML(html)]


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


def _reports(analysis: Analysis) -> list[widgets.Widget]:
    notice, stem = controls.Notice(), f"comparison-{analysis.record.id}"
    path = widgets.Text(f"{stem}.html", description="Or save it where the kernel runs")

    def report(ending: str) -> tuple[str, str]:
        return stem + ending, export.report_text(analysis, stem + ending)

    def trace(letter: str, file: str) -> tuple[str, Path]:
        return f"{stem}-trace-{letter}.json", Path(file)

    def save() -> None:
        with notice.catching():
            notice.say(f"Saved {export.write_report(analysis, path.value.strip()).absolute()}", "good")

    downloads = [
        Download(f"Download {name}", partial(report, ending), notice) for ending, name in export.ENDINGS.items()
    ]
    traces = [
        Download(f"Trace of {look.letter}", partial(trace, look.letter, variant.trace), notice)
        for look, variant in zip(looks(analysis), analysis.variants, strict=True)
        if variant.trace
    ]
    return [
        controls.row(*downloads),
        controls.row(controls.styled(path, "field", "wide"), controls.button("Save", save), kind="fields"),
        notice,
        *([controls.text("Profiles for Perfetto", "group"), controls.row(*traces)] if traces else []),
        controls.text("Reproduce", "group"),
        widgets.HTML(sections.reproduce(analysis)),
    ]
