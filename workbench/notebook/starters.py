"""The controls that start a run of the form."""

from collections.abc import Callable
from html import escape

import ipywidgets as widgets

from workbench.notebook import controls
from workbench.ui.forms import Scoreboard, tune_form

Action = Callable[[], None]


class Starters(widgets.VBox):
    def __init__(self, run: Action, run_change: Action, more: Action, afresh: Action) -> None:
        self._run = controls.button("Run comparison", run, "primary", "once")
        self._change = controls.button("Run this change", run_change, "primary", "once")
        self._what = controls.text("")
        at_once = widgets.Checkbox(description="Run each change at once", indent=False)
        self.at_once = controls.styled(at_once, "toggle")
        self._more, self._afresh = controls.button("", more, "once"), controls.button("", afresh, "once")
        buttons = controls.row(self._change, self._run, self._more, self._afresh)
        super().__init__([controls.row(buttons, self.at_once, kind="apart"), self._what])
        controls.styled(self, "starters")

    def show(self, board: Scoreboard, running: bool, queued: bool) -> None:
        change = board.change
        self._run.disabled = self._change.disabled = running
        letter = board.badges[board.draft.selected].letter
        for button, how, offered in ((self._more, "more", board.more), (self._afresh, "afresh", board.afresh)):
            button.description, button.disabled = f"Measure {letter} {how}", running
            controls.mark(button, "hidden", not offered)
        controls.mark(self._change, "hidden", not change)
        controls.mark(self._run, "primary", not change)
        what = f"The change is <code>{escape(change.text)}</code>, against {escape(change.origin)}." if change else ""
        self._what.value = what + (" It runs next." if change and queued else "")


class Search(widgets.Accordion):
    def __init__(self, tune: Callable[[], None], on_edit: Callable[[], None]) -> None:
        self.goal = widgets.Dropdown(description=tune_form.GOAL.label, options=tune_form.GOAL.choices)
        self.budget = widgets.FloatText(tune_form.BUDGET.default, description=tune_form.BUDGET.label)
        self.cap = widgets.Text(description=tune_form.CAP.label, placeholder=tune_form.CAP.help)
        self.button = controls.button("Tune", tune, "once")
        fields = [controls.styled(control, "field") for control in (self.goal, self.budget, self.cap)]
        for field in fields:
            field.observe(lambda _: on_edit(), "value")
        body = controls.column(controls.text(tune_form.ABOUT), controls.row(*fields, self.button, kind="fields"))
        super().__init__([body], titles=["Let the workbench search for switches"])
