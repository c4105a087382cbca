"""A stored comparison, told as a lab report: the verdict, the figures, and then the evidence."""

import gradio as gr

from workbench.results.analysis import Analysis
from workbench.ui.forms.follow_ups import follow_ups
from workbench.ui.views import export, sections
from workbench.ui.views.chapters import EVIDENCE, Chapter
from workbench.ui.web import downloads
from workbench.ui.web.events import Updates, fragment, render, shown_if

CHAPTERS = (
    *EVIDENCE,
    Chapter("Graphs", (), (sections.graphs,)),
    Chapter("Workload", (), (sections.workload,)),
    Chapter("Logs", (), (sections.logs,)),
    Chapter("Reproduce", (), (sections.reproduce, sections.environment)),
    Chapter("Method", (), (sections.method,)),
)
_TO_GRAPHS = (
    '<div class="wb-heading"><h2 class="wb-grow">Graphs</h2>'
    '<button class="wb-button" data-go="graphs">See the changes in Netron</button></div>'
)


class ResultsScreen:
    def __init__(self) -> None:
        self._chapters = []
        with gr.Column(elem_classes="wb-hidden", elem_id="results") as self.box:
            self._contents = fragment(elem_id="contents")
            self.verdict = fragment(elem_id="verdict")
            for chapter in CHAPTERS:
                with gr.Column(elem_id=chapter.title.lower()) as box:
                    fragment(_TO_GRAPHS if chapter.title == "Graphs" else f"<h2>{chapter.title}</h2>")
                    with gr.Column(elem_classes="wb-plots" if chapter.figures else "wb-hidden"):
                        plots = [_plot() for _ in chapter.figures]
                    self._chapters.append((chapter, box, plots, fragment()))
        self.outputs = [self.box, self._contents, self.verdict]
        for _, box, plots, body in self._chapters:
            self.outputs += [box, *plots, body]

    def show(self, analysis: Analysis) -> Updates:
        updates: Updates = {self.box: shown_if(True)}
        told = []
        for chapter, box, plots, body in self._chapters:
            drawn, text = [draw(analysis) for draw in chapter.figures], chapter.write(analysis)
            has_content = bool(text) or any(figure is not None for figure in drawn)
            told += [chapter.title] * has_content
            updates |= {box: shown_if(has_content, "wb-card"), body: text}
            for plot, figure in zip(plots, drawn, strict=True):
                updates[plot] = gr.update(value=figure, visible=figure is not None)
        updates[self._contents] = render("contents", chapters=told)
        id = analysis.record.id
        updates[self.verdict] = render(
            "verdict",
            id=id,
            header=sections.header(analysis),
            recommendation=sections.recommendation(analysis),
            follow_ups=follow_ups(analysis),
            grounds=sections.grounds(analysis),
            reports={name: downloads.url(id, f"report{ending}") for ending, name in export.ENDINGS.items()},
        )
        return updates


def _plot() -> gr.Plot:
    return gr.Plot(visible=False, show_label=False, container=False, elem_classes="ow-plot")
