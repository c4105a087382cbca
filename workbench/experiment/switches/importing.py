"""Reads switches from pasted text: ORTMODULE_* lines as scripts hold them, or ORTModule's JSON configuration."""

import re
import shlex

from workbench.errors import InputError, did_you_mean
from workbench.experiment.base import Value
from workbench.experiment.switches.check import MAX_CONFIG_BYTES, check_switches
from workbench.experiment.switches.json_config import parse_json_config
from workbench.experiment.switches.table import BY_ENV, SWITCHES

_VARIABLE = r"ORTMODULE_\w*"
_PART = r""""(?:[^"\\]|\\.)*"|'[^']*'|\\[^\n]|[^\s;&"'\\]"""
_TOKEN = re.compile(
    rf"""
      (?<!\S)\#[^\n]*                                                       # a comment
    | \bunset[ \t]+(?P<unset>[\w \t]+)
    | (?<=["'])(?P<quoted_name>{_VARIABLE})=(?P<quoted_value>[^"'\n]*)["']  # docker's and cmd's "NAME=1"
    | (?<![\w${{])(?P<name>{_VARIABLE})
      (?: (?:["']\])?[ \t]*= (?:[ \t]+(?!\#|\w+=))?                         # NAME=1, or os.environ["NAME"] = "1"
        | :[ \t]+                                                           # YAML
        | [ \t]+(?=[^\s#])                                                  # a Dockerfile's ENV NAME 1
      ) (?P<value>(?:{_PART})*) (?P<unclosed>["'])?
    """,
    re.VERBOSE | re.DOTALL,
)
_TYPOGRAPHY = str.maketrans({"“": '"', "”": '"', "\u2018": "'", "’": "'", "\u00a0": " "})


def import_switches(text: str) -> dict[str, Value]:
    """Return the checked switches that the text sets. Of two settings of one variable, the later wins, as in a shell.

    Lines that set no ORTMODULE_* variable are passed over, so a whole launch script can be pasted.
    """
    if len(text) > MAX_CONFIG_BYTES:
        raise InputError(f"The configuration is longer than {MAX_CONFIG_BYTES:,} characters. Paste only its settings.")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").strip()
    switches = parse_json_config(text) if text.startswith(("{", "[")) else _parse_variables(text)
    # A script that spells out the default of a GPU switch should load on a machine without one.
    needed = {
        name: value
        for name, value in switches.items()
        if not (SWITCHES[name].needs and value == SWITCHES[name].default)
    }
    return check_switches(needed)


def _parse_variables(text: str) -> dict[str, Value]:
    variables: dict[str, str] = {}
    for token in _TOKEN.finditer(text.translate(_TYPOGRAPHY)):
        if token["unset"]:
            variables |= dict.fromkeys(set(token["unset"].split()) & set(variables), "")
        elif token["quoted_name"]:
            variables[token["quoted_name"]] = token["quoted_value"]
        elif token["name"]:
            variables[token["name"]] = _unquote(token)
    if not variables and re.sub(r"(?<!\S)#.*", "", text).strip():
        raise InputError(
            "Found no settings. Paste lines such as `export ORTMODULE_MEMORY_OPT_LEVEL=1`, or ORTModule's JSON config."
        )
    switches = {}
    for variable, value in variables.items():
        if variable not in BY_ENV:
            hint = did_you_mean(variable[:100], [name.lower() for name in BY_ENV])
            hint = re.sub(r"'\w+'", lambda name: name[0].upper(), hint)
            raise InputError(f"ORTModule 1.19.2 has no variable {variable[:100]}.{hint}")
        if value.strip():
            try:
                switches[BY_ENV[variable].name] = BY_ENV[variable].coerce(value)
            except InputError as error:
                raise InputError(f"{variable}: {error}") from None
    return switches


def _unquote(token: re.Match[str]) -> str:
    name, word = token["name"][:100], token["value"]
    if token["unclosed"]:
        raise InputError(f"The value of {name} has a quote that is never closed.")
    # A shell expands nothing in single quotes or after a backslash.
    parts = [part for part in re.findall(_PART, word, re.DOTALL) if not part.startswith("'")]
    if any(re.search(r"[$`]", re.sub(r"\\.", "", part)) for part in parts):
        raise InputError(f"The value of {name} depends on the shell ({word[:80]}). Write the value itself.")
    return "".join(shlex.split(word))
