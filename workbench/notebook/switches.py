"""The switches of the selected variant, each as a control with its help."""

from html import escape
from typing import Any

import ipywidgets as widgets

from workbench.experiment.switches import SWITCHES, Switch, value_text
from workbench.notebook import controls
from workbench.notebook.form import Form
from workbench.ui.forms import Draft, SwitchState, groups, matches, switch_states
from workbench.ui.forms.switches import SEARCH_HINT, placeholder, why_none_is_shown


class SwitchBoard(widgets.VBox):
    def __init__(self, form: Form, notice: controls.Notice) -> None:
        self._form = form
        self._search = controls.styled(widgets.Text(placeholder=SEARCH_HINT), "grow")
        self._search.observe(lambda _: self._filter(), "value")
        self._reset = controls.button("Reset", lambda: form.edit(lambda draft: draft.set_switches({}), notice))
        self._rows = {switch.name: _Row(switch, form, notice) for switch in SWITCHES.values()}
        self._groups = [
            (controls.text(title, "group"), [self._rows[switch.name] for switch in switches])
            for title, switches in groups().items()
        ]
        self._nothing = controls.text("")
        self._list = controls.column(
            *(each for title, rows in self._groups for each in (title, *rows)), kind="switches"
        )
        super().__init__([controls.row(self._search, self._reset), self._nothing, self._list])
        controls.styled(self, "column")
        form.watch(self._redraw)

    def _redraw(self, draft: Draft) -> None:
        for name, state in switch_states(draft.current.switches, self._form.device).items():
            self._rows[name].show(state)
        self._reset.disabled = not draft.current.switches
        self._filter()

    def _filter(self) -> None:
        backend = self._form.draft.current.backend
        for title, rows in self._groups:
            found = [row for row in rows if matches(row.switch, self._search.value)]
            controls.mark(title, "hidden", not found)
            for row in rows:
                controls.mark(row, "hidden", row not in found)
        self._search.disabled = backend != "ort"
        self._nothing.value = escape(why_none_is_shown(backend, self._search.value))
        controls.mark(self._list, "hidden", self._nothing.value)


class _Row(widgets.Box):
    def __init__(self, switch: Switch, form: Form, notice: controls.Notice) -> None:
        self.switch, self._help, self._control = switch, controls.styled(widgets.HTML(), "help"), _control(switch)
        super().__init__([self._help, controls.styled(self._control, "control")])
        controls.styled(self, "switch", f"switch-{switch.name}")
        form.bind(self._control, lambda draft, value: draft.set_switch(switch.name, value), notice)

    def show(self, state: SwitchState) -> None:
        tags = ["changed"] * state.changed + ["workbench"] * (self.switch.origin == "workbench")
        self._help.value = (
            f"<b>{self.switch.name}</b>{''.join(f' <i>{tag}</i>' for tag in tags)}"
            f"<p>{escape(self.switch.help)}</p>{state.note and f'<p><em>{escape(state.note)}</em></p>'}"
        )
        is_text = isinstance(self._control, widgets.Text)
        self._control.value = value_text(state.value) if is_text else state.value
        self._control.disabled = state.locked
        controls.mark(self, "changed", state.changed)
        controls.mark(self, "locked", state.locked)


def _control(switch: Switch) -> Any:
    # The description names the control for a screen reader; the stylesheet hides it from the eye.
    named = {"description": switch.name}
    if switch.type == "bool":
        return controls.styled(widgets.Checkbox(indent=False, **named), "toggle")
    if switch.type == "choice":
        return widgets.Dropdown(options=switch.choices, **named)
    if switch.type == "list" and switch.choices:
        return widgets.SelectMultiple(options=switch.choices, rows=min(len(switch.choices), 4), **named)
    if switch.type in ("int", "float"):
        return (widgets.IntText if switch.type == "int" else widgets.FloatText)(**named)
    return widgets.Text(placeholder=placeholder(switch), continuous_update=False, **named)
