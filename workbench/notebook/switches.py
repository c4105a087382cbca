"""The switches of the selected variant, each as a control with its help."""

from collections.abc import Callable
from functools import partial
from html import escape
from typing import Any

import ipywidgets as widgets
import traitlets

from workbench.experiment.switches import Switch, value_text
from workbench.notebook import controls
from workbench.notebook.form import Form
from workbench.ui.forms import Draft, SwitchState, groups, matches
from workbench.ui.forms.switches import SEARCH_HINT, placeholder, why_none_is_shown


class SwitchBoard(widgets.VBox):
    def __init__(self, form: Form, notice: controls.Notice, on_flip: Callable[[], None]) -> None:
        self._form, self._notice, self._on_flip = form, notice, on_flip
        self._search = controls.styled(widgets.Text(placeholder=SEARCH_HINT), "grow")
        self._search.observe(lambda _: self._filter(), "value")
        self._reset = controls.button("Reset", self._reset_all)
        make = controls.Maker()
        self._groups = [
            (make(widgets.HTML, "group", value=escape(title)), [_Row(switch, make) for switch in switches])
            for title, switches in groups(None).items()
        ]
        self._rows = {row.switch.name: row for _, rows in self._groups for row in rows}
        for name, row in self._rows.items():
            form.on_input(row.control, partial(self._flip, name))
        self._nothing = controls.text("")
        self._list = controls.column(
            *(each for title, rows in self._groups for each in (title, *(row.box for row in rows))), kind="switches"
        )
        super().__init__([controls.row(self._search, self._reset), self._nothing, self._list])
        controls.styled(self, "column", "switchboard")
        form.watch(self._redraw)

    def _flip(self, name: str, value: Any) -> None:
        whole = isinstance(value, float) and value.is_integer() and self._rows[name].switch.type == "int"
        self._form.edit(lambda _: self._form.board.flip(name, int(value) if whole else value), self._notice)
        self._on_flip()

    def _reset_all(self) -> None:
        self._form.edit(lambda _: self._form.board.edit(lambda draft: draft.set_switches({})), self._notice)
        self._on_flip()

    def _redraw(self, draft: Draft) -> None:
        for name, state in draft.switch_states.items():
            self._rows[name].show(state, self._form.board.idle.get(name, ""))
        self._reset.disabled = not draft.current.switches
        self._filter()

    def _filter(self) -> None:
        backend, query = self._form.draft.current.backend, self._search.value
        for title, rows in self._groups:
            found = [row for row in rows if backend in row.switch.backends and matches(row.switch, query)]
            controls.mark(title, "hidden", not found)
            for row in rows:
                controls.mark(row.box, "hidden", row not in found)
        self._nothing.value = escape(why_none_is_shown(backend, query))
        controls.mark(self._list, "hidden", self._nothing.value)


class _Row:
    def __init__(self, switch: Switch, make: controls.Maker) -> None:
        self.switch, self._help, self.control = switch, make(widgets.HTML, "help"), _control(switch, make)
        self.box = make(widgets.Box, "switch", f"switch-{switch.name}", children=[self._help, self.control])

    def show(self, state: SwitchState, idle: str) -> None:
        tags = ["changed"] * state.changed + ["workbench"] * (self.switch.origin == "workbench")
        note = state.note or idle
        self._help.value = (
            f"<b>{self.switch.name}</b>{''.join(f' <i>{tag}</i>' for tag in tags)}"
            f"{note and f'<p><em>{escape(note)}</em></p>'}<p>{escape(self.switch.help)}</p>"
        )
        self.control.value = value_text(state.value) if isinstance(self.control, widgets.Text) else state.value
        self.control.disabled = state.locked
        controls.mark(self.box, "changed", state.changed)
        controls.mark(self.box, "idle", state.locked or idle)


class _Ticks(widgets.Box):
    """A tick box for each choice of a switch that takes several."""

    value = traitlets.Tuple()
    disabled = traitlets.Bool(False)

    @traitlets.observe("children")
    def _listen(self, event: dict[str, Any]) -> None:
        for tick in event["new"]:
            tick.observe(self._ticked, "value")

    def _ticked(self, event: dict[str, Any]) -> None:
        if event["new"] != (event["owner"].description in self.value):
            self.value = tuple(tick.description for tick in self.children if tick.value)

    @traitlets.observe("value", "disabled")
    def _redraw(self, _event: object) -> None:
        for tick in self.children:
            tick.value, tick.disabled = tick.description in self.value, self.disabled


def _control(switch: Switch, make: controls.Maker) -> Any:
    if switch.type == "list" and switch.choices:
        ticks = [make(widgets.Checkbox, description=choice, indent=False) for choice in switch.choices]
        return make(_Ticks, "ticks", children=ticks)
    # The description names the control for a screen reader; the stylesheet hides it from the eye.
    named = partial(make, description=switch.name)
    if switch.type == "bool":
        return named(widgets.Checkbox, "control", "toggle", indent=False)
    if switch.type == "choice":
        return named(widgets.Dropdown, "control", options=switch.choices)
    if switch.type in ("int", "float"):
        # An IntText would make 1 of 1.5 in the browser, before the switch could refuse it.
        return named(widgets.FloatText, "control", step=1 if switch.type == "int" else None)
    return named(widgets.Text, "control", placeholder=placeholder(switch), continuous_update=False)
