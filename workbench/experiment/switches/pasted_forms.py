"""Reads switches from pasted text: ORTMODULE_* variables as scripts hold them, or ORTModule's JSON configuration."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from workbench.errors import InputError, did_you_mean
from workbench.experiment.base import Value
from workbench.experiment.switches.check import MAX_CONFIG_BYTES, check_switches
from workbench.experiment.switches.json_config import json_settings, json_switch
from workbench.experiment.switches.switch import Switch
from workbench.experiment.switches.table import BY_ENV
from workbench.experiment.switches.variables import COMPUTED, MENTIONED, UNSET, Setting, find_variables

MAX_NAMES = 500


@dataclass(frozen=True)
class Imported:
    """Every setting that a text names is in one of these two."""

    switches: dict[str, Value]
    skipped: tuple[str, ...] = ()
    """For each other setting, its name and why it was not imported."""
    has_faults: bool = False
    """Whether one of those would have changed something, unlike a variable that is unset or in a comment."""


class _NoChangeError(InputError):
    """A setting that leaves its switch as it is."""


def read_switches(text: str) -> Imported:
    """Return the checked switches that the text sets. It is refused only if it names no setting at all.

    Lines with no ORTMODULE_* variable are passed over, so a whole launch script can be pasted.
    """
    if len(text) > MAX_CONFIG_BYTES:
        raise InputError(f"The configuration is longer than {MAX_CONFIG_BYTES:,} characters. Paste only its settings.")
    text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")).strip()
    variables = find_variables(text)
    keys = dict(_json_keys(text, has_variables=bool(variables)))
    if len(variables) + len(keys) > MAX_NAMES:
        raise InputError(f"The text names more than {MAX_NAMES} settings. Paste only those of ORTModule.")
    if not variables and not text.startswith("{") and re.sub(r"(?<!\S)#.*", "", text).strip():
        raise InputError(
            "Found no settings. Paste lines such as `export ORTMODULE_MEMORY_OPT_LEVEL=1`, or ORTModule's JSON config."
        )
    switches: dict[str, Value] = {}
    skipped, has_faults = [], False
    # Where a level and a file both choose what to recompute, ORT takes the level.
    for name in sorted(variables | keys, key=lambda name: name == "ORTMODULE_MEMORY_OPT_CONFIG"):
        try:
            switch, value = _variable(name, variables[name]) if name in variables else (json_switch(name), keys[name])
            switches = _with_switch(switches, switch, switch.coerce(value))
        except InputError as error:
            skipped.append(f"Skipped {name[:100]}: {error}")
            has_faults |= not isinstance(error, _NoChangeError)
    return Imported(switches, tuple(skipped), has_faults)


def _json_keys(text: str, has_variables: bool) -> Iterator[tuple[str, object]]:
    """Beside variables, JSON may be a Python dict or a job's whole definition, whose other keys are not ORTModule's."""
    try:
        settings = json_settings(text) if text.startswith(("{", "[")) else {}
    except InputError:
        if not has_variables:
            raise
        return
    for key, value in settings.items():
        try:
            json_switch(key)
        except InputError:
            if has_variables:
                continue
        yield key, value


def _variable(name: str, setting: Setting) -> tuple[Switch, str]:
    if name not in BY_ENV:
        hint = did_you_mean(name[10:100], [known.removeprefix("ORTMODULE_").lower() for known in BY_ENV])
        hint = re.sub(r"'(\w+)'", lambda word: f"'ORTMODULE_{word[1].upper()}'", hint)
        raise InputError(f"ORTModule 1.19.2 has no such variable.{hint}")
    # Any word makes a path, so only there could a Python variable pass for a value.
    if problem := COMPUTED.problem if setting.may_be_code and BY_ENV[name].type == "path" else setting.problem:
        raise (_NoChangeError if setting in (UNSET, MENTIONED) else InputError)(problem)
    return BY_ENV[name], setting.value


def _with_switch(switches: dict[str, Value], switch: Switch, value: Value) -> dict[str, Value]:
    if switch.needs and value == switch.default:  # Set explicitly, it would be refused on a machine without a GPU.
        raise _NoChangeError("That value is its default.")
    return check_switches(switches | {switch.name: value})
