"""A comparison while it runs. The page shares the machine with the measurement, so it does little, and seldom."""

import time
from dataclasses import dataclass, replace

import gradio as gr

from workbench.runner.background import BackgroundRun
from workbench.ui.views import plots, sections
from workbench.ui.views.so_far import PLOTS_EVERY_S
from workbench.ui.web.events import Updates, fragment, render, shown_if
from workbench.ui.web.jobs import Jobs


@dataclass(frozen=True)
class Watching:
    """A job, and what of it the browser already has."""

    key: str
    title: str = ""
    text: str = ""
    steps: int = 0
    plotted_at: float = float("-inf")


class ProgressPanel:
    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        with gr.Column(elem_classes="wb-hidden", elem_id="progress") as self.box, gr.Column(elem_classes="wb-card"):
            with gr.Row(elem_classes="wb-buttons"):
                self._title = fragment(elem_classes="wb-grow")
                self.cancel = gr.Button("Cancel", variant="stop", size="md")
            self._stages = fragment()
            self._loss = gr.Plot(visible=False, show_label=False, container=False, elem_classes="ow-plot")
        self.outputs = [self.box, self._title, self.cancel, self._stages, self._loss]

    def begin(self, key: str, run: BackgroundRun) -> tuple[Watching, Updates]:
        watching, updates = self.advance(Watching(key), run)
        return watching, {
            self.box: shown_if(True),
            self.cancel: gr.update(interactive=True),
            self._loss: gr.update(value=None, visible=False),
        } | updates

    def advance(self, watching: Watching, run: BackgroundRun) -> tuple[Watching, Updates]:
        progress = run.progress
        updates: Updates = {}
        others = {key: other for key, other in self._jobs.unfinished().items() if other is not run}
        if (title := render("running", run=run, others=others)) != watching.title:
            watching, updates[self._title] = replace(watching, title=title), title
        if (text := sections.progress(progress)) != watching.text:
            watching, updates[self._stages] = replace(watching, text=text), text
        steps, now = sum(len(variant.losses) for variant in progress.variants), time.monotonic()
        if steps != watching.steps and now - watching.plotted_at >= PLOTS_EVERY_S:
            figure = plots.live_loss(progress)
            updates[self._loss] = gr.update(value=figure, visible=figure is not None)
            watching = replace(watching, steps=steps, plotted_at=now)
        return watching, updates
