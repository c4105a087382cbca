"""One control for each switch in the table, in groups that can be searched."""

from typing import Any

import gradio as gr

from workbench.experiment.switches import SWITCHES, Switch, value_text
from workbench.ui import forms
from workbench.ui.forms import DraftVariant, SwitchState
from workbench.ui.forms.switches import SEARCH_HINT, placeholder, why_none_is_shown
from workbench.ui.web.events import Updates, fragment, notice
from workbench.ui.web.permissions import switch_refusal


class SwitchControls:
    def __init__(self) -> None:
        self.controls: dict[str, Any] = {}
        self._groups: dict[str, gr.Accordion] = {}
        self._empty = fragment()
        with gr.Column(elem_id="switches") as self._box:
            with gr.Row(elem_classes="wb-buttons"):
                self.search = gr.Textbox(
                    label="Search switches",
                    placeholder=SEARCH_HINT,
                    show_label=False,
                    max_lines=1,
                    elem_classes="wb-grow",
                )
                self.reset = gr.Button("Reset switches", size="md")
            self._no_match = fragment()
            for group, switches in forms.groups().items():
                with gr.Accordion(group, open=group == forms.COMMON, elem_classes="wb-group") as self._groups[group]:
                    self.controls |= {switch.name: _control(switch) for switch in switches}

    def view(self, variant: DraftVariant, device: str, query: str) -> Updates:
        states = forms.switch_states(variant.switches, device)
        found = {name for name, switch in SWITCHES.items() if forms.matches(switch, query)}
        has_switches, nothing = variant.backend == "ort", why_none_is_shown(variant.backend, query)
        view: Updates = {
            self._box: {"elem_classes": [] if has_switches else ["wb-hidden"]},
            self._empty: {"value": notice("" if has_switches else nothing, "quiet")},
            self._no_match: {"value": notice(nothing if has_switches else "", "quiet")},
            self.reset: {"interactive": bool(variant.switches)},
        }
        for group, switches in forms.groups().items():
            changed = sum(states[switch.name].changed for switch in switches)
            view[self._groups[group]] = {
                "label": f"{group} · {changed} changed" if changed else group,
                "open": bool(query.strip()) or group == forms.COMMON,
                "visible": any(switch.name in found for switch in switches),
            }
        for name, control in self.controls.items():
            view[control] = _properties(SWITCHES[name], states[name], name in found)
        return view


def _control(switch: Switch) -> Any:
    common: dict[str, Any] = {"label": switch.name, "elem_id": f"switch-{switch.name}", "interactive": True}
    if switch.type == "bool":
        return gr.Checkbox(**common)
    if switch.type == "list" and switch.choices:
        return gr.Dropdown(list(switch.choices), multiselect=True, **common)
    if switch.choices:
        return gr.Dropdown(list(switch.choices), filterable=False, **common)
    if switch.type in ("int", "float"):
        return gr.Number(placeholder=placeholder(switch), **common)
    return gr.Textbox(max_lines=1, placeholder=placeholder(switch), **common)


def _properties(switch: Switch, state: SwitchState, found: bool) -> dict[str, Any]:
    refusal = switch_refusal(switch.name)
    note = f"Not in the app: {refusal}." if refusal else state.note
    if state.changed:
        note = f"Changed from {value_text(switch.default) or 'empty'}. {note}".strip()
    origin = " Added by the workbench." if switch.origin == "workbench" else ""
    locked = state.locked or (bool(refusal) and not state.changed)
    marks = {"wb-switch": True, "wb-toggle": switch.type == "bool", "wb-changed": state.changed, "wb-locked": locked}
    value = state.value
    if isinstance(value, tuple):
        value = list(value) if switch.choices else value_text(value)
    return {
        "value": value,
        "interactive": not locked,
        "info": (f"**{note}** " if note else "") + switch.help + origin,
        "elem_classes": [mark for mark, on in (marks | {"wb-hidden": not found}).items() if on],
    }
