"""What trying each switch found, and what a sweep found, below the scoreboard."""

from collections.abc import Callable

import ipywidgets as widgets

from workbench.notebook import controls
from workbench.notebook.plots import Plots
from workbench.results.analysis import Analysis
from workbench.results.analysis.switch_ranking import Flip, ranking
from workbench.ui.forms import tune_form
from workbench.ui.views import plots, sections


class RankedSwitches(widgets.VBox):
    """One list stands in for a button in each row, since a run's thread may make no widget."""

    def __init__(self, add: Callable[[Flip], None], show_graphs: Callable[[Analysis, Flip], None]) -> None:
        self._analysis: Analysis | None = None
        self._chart = widgets.HTML()
        self._flip = controls.styled(widgets.Dropdown(description="Switch"), "field", "wide")
        self._graphs = controls.button(
            "See its change", lambda: show_graphs(self._analysis, self._flip.value) if self._analysis else None
        )
        self._controls = controls.row(
            self._flip, controls.button("Add as a row", lambda: add(self._flip.value)), self._graphs, kind="fields"
        )
        self._flip.observe(lambda _: self._offer(), "value")
        super().__init__([controls.text(tune_form.EACH_SWITCH, "group"), self._chart, self._controls])
        controls.styled(self, "column", "hidden")

    def show(self, analysis: Analysis | None) -> None:
        if analysis is not self._analysis:
            self._analysis, flips = analysis, ranking(analysis.record.search if analysis else None)
            self._chart.value = sections.ranked_switches(analysis) if analysis else ""
            self._flip.options = [(flip.change, flip) for flip in flips]
            self._flip.index = 0 if flips else None
            controls.mark(self._controls, "hidden", not flips)
            controls.mark(self, "hidden", analysis is None)

    def _offer(self) -> None:
        self._graphs.disabled = not (self._flip.value and self._flip.value.graph_index)


class SweptSizes(widgets.VBox):
    def __init__(self) -> None:
        self._shown: tune_form.Sweeper | None = None
        self._table, self._curve = widgets.HTML(), Plots()
        super().__init__([controls.text("Against the batch size", "group"), self._table, self._curve])
        controls.styled(self, "column", "hidden")

    def show(self, sweep: tune_form.Sweeper | None) -> None:
        if sweep is not self._shown:
            self._shown = sweep
            self._table.value = sections.swept(sweep.points, sweep.cap_bytes, sweep.cut_short) if sweep else ""
            self._curve.show([plots.sweep_curve("batch_size", sweep.points)] if sweep else [])
            controls.mark(self, "hidden", sweep is None)
