"""The switches as a form shows them: in groups, searchable, each with its value and state."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from workbench.errors import InputError
from workbench.experiment.switches import SWITCHES, Effective, Switch, resolve, unavailable_reason
from workbench.experiment.switches.table import find_switch

COMMON = "Common"


@dataclass(frozen=True)
class SwitchState:
    value: Any
    """The value in force, or what was typed if that is not valid."""
    changed: bool
    """Whether the variant sets it."""
    locked: bool
    """Whether its control is disabled. One that is set stays enabled, so that it can be set back."""
    note: str = ""
    """Why it is unavailable, or which other switch decides its value."""


def groups() -> dict[str, list[Switch]]:
    """Every switch once: the common ones first, and then the others by their group."""
    grouped: dict[str, list[Switch]] = {COMMON: []}
    for switch in SWITCHES.values():
        grouped.setdefault(COMMON if switch.common else switch.group, []).append(switch)
    return grouped


def matches(switch: Switch, query: str) -> bool:
    """Whether each word of the query is in the switch's name, variable, group or help."""
    text = _words(f"{switch.name} {switch.env or ''} {switch.group} {switch.help}")
    return all(word in text for word in _words(query).split())


def switch_states(switches: Mapping[str, Any], device: str) -> dict[str, SwitchState]:
    """The state of every switch, in a variant that sets `switches`, on a device that `choose_device` named."""
    effective, states = _effective(switches), {}
    for name in SWITCHES:
        changed, found = name in switches, effective[name]
        reason = unavailable_reason(name, device)
        note = f"Unavailable: {reason}." if reason else ""
        if found.source == "implied" and not reason:
            note = f"Follows {found.detail}."
        # No value can be given to a switch that another one overrides.
        overridden = found.source == "implied" and SWITCHES[name].type == "bool"
        value = switches[name] if changed else found.value
        states[name] = SwitchState(value, changed, not changed and (bool(reason) or overridden), note)
    return states


def with_value(switches: Mapping[str, Any], name: str, value: Any) -> dict[str, Any]:
    """The switches with one of them changed. A value that is not valid is kept as it is, for the form to show."""
    switch = find_switch(name)
    others = {key: other for key, other in switches.items() if key != name}
    if value is None:
        return others
    try:
        value = switch.coerce(value)
    except InputError:
        return {**switches, name: tuple(map(str, value)) if isinstance(value, list) else value}
    found = _effective(others)[name]
    unset = switch.default if switch.type == "bool" else found.value
    return others if value == unset else {**switches, name: value}


def _effective(switches: Mapping[str, Any]) -> dict[str, Effective]:
    # Without the paths, since resolving would open the files that they name.
    harmless = {name: value for name, value in switches.items() if SWITCHES[name].type != "path"}
    try:
        return resolve(harmless)
    except InputError:
        return resolve({})


def _words(text: str) -> str:
    return text.casefold().replace("_", " ")
