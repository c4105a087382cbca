"""The order in which the evidence is told, for the HTML report and the notebook's tabs."""

from collections.abc import Callable
from dataclasses import dataclass

import plotly.graph_objects as go

from workbench.analysis import Analysis
from workbench.views import figures, sections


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
    Chapter("Search", (figures.frontier,), (sections.candidates,)),
    Chapter("Speed", (figures.throughput, figures.step_times, figures.step_split)),
    Chapter(
        "Memory", (figures.memory_peaks, figures.memory_timeline, figures.speed_against_memory), (sections.memory,)
    ),
    Chapter("Loss", (figures.loss_by_step, figures.loss_by_time)),
    Chapter("Parity", (), (sections.parity,)),
    Chapter("Operators", (figures.operator_families,), (sections.operators,)),
)
