"""The order in which the evidence is told, for the HTML report and the notebook's tabs."""

from collections.abc import Callable
from dataclasses import dataclass

import plotly.graph_objects as go

from workbench.results.analysis import Analysis
from workbench.ui.views import plots, sections


@dataclass(frozen=True)
class Chapter:
    title: str
    figures: tuple[Callable[[Analysis], go.Figure | None], ...] = ()
    sections: tuple[Callable[[Analysis], str], ...] = ()

    def draw(self, analysis: Analysis) -> list[go.Figure]:
        return [figure for make in self.figures if (figure := make(analysis)) is not None]

    def write(self, analysis: Analysis) -> str:
        return "".join(section(analysis) for section in self.sections)


EVIDENCE = (
    Chapter("Search", (plots.frontier,), (sections.ranked_switches, sections.candidates)),
    Chapter("Speed", (plots.throughput, plots.step_times, plots.step_split)),
    Chapter("Memory", (plots.memory_peaks, plots.memory_timeline, plots.speed_against_memory), (sections.memory,)),
    Chapter("Loss", (plots.loss_by_step, plots.loss_by_time)),
    Chapter("Parity", (), (sections.parity,)),
    Chapter("Operators", (plots.operator_families,), (sections.left_to_pytorch, sections.operators)),
)
