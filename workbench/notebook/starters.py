"""The controls that start a run of the form."""

from collections.abc import Callable
from html import escape

import ipywidgets as widgets

from workbench.notebook import controls
from workbench.ui.forms import Scoreboard, tune_form

Action = Callable[[], None]


class Starters(widgets.VBox):
    def __init__(self, run: Action, run_change: Action, more: Action, afresh: Action, each: Action) -> None:
        self._run = controls.button("Run comparison", run, "primary", "once")
        self._change = controls.button("Run this change", run_change, "primary", "once")
        self._what = controls.text("")
        at_once = widgets.Checkbox(description="Run each change at once", indent=False)
        self.at_once = controls.styled(at_once, "toggle")
        self._more, self._afresh = controls.button("", more, "once"), controls.button("", afresh, "once")
        self._each = controls.button(tune_form.EACH_SWITCH, each, "once", tooltip=tune_form.ABOUT_EACH_SWITCH)
        buttons = controls.row(self._change, self._run, self._each, self._more, self._afresh)
        super().__init__([controls.row(buttons, self.at_once, kind="apart"), self._what])
        controls.styled(self, "starters")

    def show(self, board: Scoreboard, running: bool, queued: bool) -> None:
        change = board.change
        self._run.disabled = self._change.disabled = self._each.disabled = running
        letter = board.badges[board.draft.selected].letter
        for button, how, offered in ((self._more, "more", board.more), (self._afresh, "afresh", board.afresh)):
            button.description, button.disabled = f"Measure {letter} {how}", running
            controls.mark(button, "hidden", not offered)
        controls.mark(self._change, "hidden", not change)
        controls.mark(self._run, "primary", not change)
        what = f"The change is <code>{escape(change.text)}</code>, against {escape(change.origin)}." if change else ""
        self._what.value = what + (" It runs next." if change and queued else "")


class Search(widgets.Accordion):
    def __init__(self, tune: Action, sweep: Action, on_edit: Action) -> None:
        self.goal = widgets.Dropdown(description=tune_form.GOAL.label, options=tune_form.GOAL.choices)
        self._budget = widgets.Text(
            description=tune_form.BUDGET.label, placeholder="auto", tooltip=tune_form.BUDGET.help
        )
        self.cap = widgets.Text(description=tune_form.CAP.label, placeholder=tune_form.CAP.help)
        self.sizes = widgets.Text(description=tune_form.SIZES.label, placeholder=tune_form.SIZES.help)
        self.buttons = controls.button("Tune", tune, "once"), controls.button("Sweep", sweep, "once")
        fields = [controls.styled(control, "field") for control in (self.goal, self._budget, self.cap, self.sizes)]
        for field in fields:
            field.observe(lambda _: on_edit(), "value")
        body = controls.column(
            controls.text(tune_form.ABOUT),
            controls.row(*fields[:3], self.buttons[0], kind="fields"),
            controls.text(tune_form.ABOUT_SWEEP),
            controls.row(self.sizes, self.buttons[1], kind="fields"),
        )
        super().__init__([body], titles=["Find the best switches or batch size"])

    @property
    def budget(self) -> str | None:
        return self._budget.value.strip() or None
