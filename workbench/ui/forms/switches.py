"""The switches as a form shows them: in groups, searchable, each with its value and state."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from workbench.errors import InputError
from workbench.experiment.switches import Effective, Switch, resolve, unavailable_reason, value_text
from workbench.experiment.switches.table import ALL_SWITCHES, BY_ENV, find_switch, switches_of

COMMON = "Common"
SEARCH_HINT = "Search the switches by name, variable or purpose"
_CANCELS_THE_REST = {"fallback_policy": "FALLBACK_DISABLE", "skip_check": "SKIP_CHECK_DISABLED"}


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


def groups(backend: str | None = "ort") -> dict[str, list[Switch]]:
    """Every switch of a backend, or of all, once: the common ones first, and then the others by their group."""
    grouped: dict[str, list[Switch]] = {COMMON: []}
    table = switches_of(backend) if backend else ALL_SWITCHES
    for switch in sorted(table.values(), key=lambda each: each.name != "recipe"):  # It sets most of the others.
        grouped.setdefault(COMMON if switch.common else switch.group, []).append(switch)
    return grouped


def matches(switch: Switch, query: str) -> bool:
    """Whether each word of the query is in the switch's name, variable, group or help. A pasted value is ignored."""
    query = re.sub(r"^\s*export\s+|\s*=.*", "", query)
    if named := BY_ENV.get(query.strip().upper()):
        return switch is named
    text = _words(f"{switch.name} {switch.env or ''} {switch.group} {switch.help}")
    return all(word in text for word in _words(query).split())


def switch_states(switches: Mapping[str, Any], device: str, backend: str = "ort") -> dict[str, SwitchState]:
    """The state of every switch, in a variant that sets `switches`, on a device that `choose_device` named."""
    effective = _effective(switches, device, backend)
    states = {}
    for name in ALL_SWITCHES:
        changed, found = name in switches, effective[name]
        reason = unavailable_reason(name, device)
        note = f"Unavailable: {reason}." if reason else ""
        if found.source == "implied" and not reason:
            note = f"Follows {found.detail}."
        overridden = _is_overridden(switches, name, found, device, backend)
        value = switches[name] if changed else found.value
        states[name] = SwitchState(value, changed, not changed and (bool(reason) or overridden), note)
    return states


def with_value(switches: Mapping[str, Any], name: str, value: Any, device: str, backend: str = "ort") -> dict[str, Any]:
    """The switches with one of them changed. A value that is not valid is kept as it is, for the form to show."""
    switch = find_switch(name)
    others = {key: other for key, other in switches.items() if key != name}
    if value in ([], ()) and name in _CANCELS_THE_REST:
        value = [_CANCELS_THE_REST[name]]
    if value in (None, "") or (value in ([], ()) and not _effective(others, device, backend)[name].value):
        return others
    try:
        value = switch.coerce(value)
    except InputError:
        return {**switches, name: tuple(map(str, value)) if isinstance(value, list) else value}
    if (off := _CANCELS_THE_REST.get(name)) and off in value and len(value) > 1:
        was_off = off in switches.get(name, switch.default)
        value = tuple(item for item in value if item != off) if was_off else (off,)
    found = _effective(others, device, backend)[name]
    unset = switch.default if _is_overridden(others, name, found, device, backend) else found.value
    return others if value == unset else {**switches, name: value}


def placeholder(switch: Switch) -> str:
    return {"list": "NAME+NAME", "path": "a path"}.get(switch.type, value_text(switch.default))


def why_none_is_shown(backend: str, query: str) -> str:
    """What stands in place of the switches, if there are none to show."""
    found = any(matches(switch, query) for switch in switches_of(backend).values())
    return "" if found else f"No switch of {backend} matches “{query}”."


def _is_overridden(switches: Mapping[str, Any], name: str, found: Effective, device: str, backend: str) -> bool:
    """Whether another switch decides this one, whatever it is set to. A recipe only sets its default."""
    if found.source != "implied" or ALL_SWITCHES[name].type != "bool":
        return False
    return _effective({**switches, name: not found.value}, device, backend)[name].value == found.value


def _effective(switches: Mapping[str, Any], device: str, backend: str) -> dict[str, Effective]:
    table = switches_of(backend)
    # Without the paths, since resolving would open the files that they name.
    harmless = {
        name: value
        for name, value in switches.items()
        if name in table and table[name].type != "path" and not unavailable_reason(name, device)
    }
    defaults = {name: Effective(switch.default, "default") for name, switch in ALL_SWITCHES.items()}
    try:
        return defaults | resolve(harmless, device=device, backend=backend)
    except InputError:
        return defaults


def _words(text: str) -> str:
    return text.casefold().replace("_", " ")
