"""Two graphs side by side in Netron, with what changed between them."""

from functools import partial
from pathlib import Path

import ipywidgets as widgets

from workbench.errors import InputError, did_you_mean
from workbench.notebook import controls
from workbench.notebook.download import Download
from workbench.ui.comparison import Comparison, analysis_of, comparison_of
from workbench.ui.netron.widget import ChangesView
from workbench.ui.views.graph_changes import GraphChanges
from workbench.ui.views.graph_choices import GraphChoice, Question, choices, first_pair, questions


class GraphExplorer(controls.Part):
    """`before` and `after` are `VARIANT/STAGE`. By default they are the two graphs that say most."""

    def __init__(self, comparison: Comparison | str, before: str | None = None, after: str | None = None) -> None:
        comparison = comparison_of(comparison)
        self._analysis = analysis_of(comparison)
        offered = choices(self._analysis)
        self._id, self._notice = comparison.id, controls.Notice()
        if (usual := first_pair(self._analysis)) is None:
            self._notice.say("This comparison has no graphs. Only an ort variant that was exported has them.", "")
            super().__init__(self._notice)
            return
        self._sides = [
            widgets.Dropdown(
                description=label,
                options=[(choice.label, choice) for choice in offered],
                value=default if name is None else _find(name, offered),
            )
            for label, name, default in zip(("Before", "After"), (before, after), usual, strict=True)
        ]
        self._questions = controls.row()
        self._changes, self._picture = ChangesView(), widgets.HTML()
        self._asking = False
        pickers = [
            controls.row(controls.styled(side, "field", "wide"), self._download(side), kind="fields")
            for side in self._sides
        ]
        for side in self._sides:
            side.observe(lambda _: None if self._asking else self._redraw(), "value")
        drawings = widgets.Accordion([self._picture], titles=["The changes as small drawings"])
        super().__init__(self._questions, controls.row(*pickers, kind="panes"), self._notice, self._changes, drawings)
        self._redraw()

    def _download(self, side: widgets.Dropdown) -> Download:
        def make() -> tuple[str, Path]:
            return f"{self._id}-{side.value.index}-{side.value.stage}.onnx", side.value.path

        return Download(".onnx", make, self._notice)

    def _ask(self, question: Question) -> None:
        self._asking = True  # The pair on the way, with one side moved, is not worth a diff.
        self._sides[0].value, self._sides[1].value = question.before, question.after
        self._asking = False
        self._redraw()

    def _redraw(self) -> None:
        before, after = (side.value for side in self._sides)
        buttons = []
        for question in questions(self._analysis, after.index):
            buttons.append(
                controls.button(question.text, partial(self._ask, question), "preset", tooltip=question.text)
            )
            controls.mark(buttons[-1], "selected", (question.before, question.after) == (before, after))
        controls.refill(self._questions, buttons)
        with self._notice.catching():
            try:
                changes = GraphChanges(before, after)
                self._picture.value = changes.picture()
                self._changes.show([before.path, after.path], changes.to_json())
            except InputError:
                self._picture.value = ""
                self._changes.show()
                raise


def _find(name: str, offered: list[GraphChoice]) -> GraphChoice:
    # A variant's own graph goes before that of its trial in a search.
    named = {f"{choice.variant}/{choice.stage}": choice for choice in reversed(offered)}
    if name not in named:
        hint = did_you_mean(name, named) or f" Write VARIANT/STAGE, such as {next(reversed(named))}."
        raise InputError(f"This comparison has no graph '{name}'.{hint}")
    return named[name]
