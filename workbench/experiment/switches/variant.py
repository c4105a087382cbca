"""The text form of a variant: `BACKEND[:SWITCH=VALUE,…]`."""

import json
import re
from collections.abc import Mapping

from workbench.errors import InputError, did_you_mean
from workbench.experiment.base import Value
from workbench.experiment.switches.check import check_switches
from workbench.experiment.switches.switch import BACKENDS, value_text
from workbench.experiment.switches.table import find_switch

_SETTING = re.compile(r'(?P<name>[^=,]*)(?:=(?:\s*(?P<quoted>"(?:[^"\\]|\\.)*")\s*|(?P<bare>[^,]*)))?(?:,|\Z)')


def parse_variant(text: str) -> tuple[str, dict[str, Value]]:
    """Return the backend and the typed switches of a VARIANT. A value that holds a comma goes in double quotes."""
    backend, _, settings = text.partition(":")
    backend = backend.strip().lower()
    switches: dict[str, str] = {}
    _check_backend(backend)
    for setting in _SETTING.finditer(settings):
        name = setting["name"].strip()
        if setting["quoted"] is None and setting["bare"] is None:
            if name:
                example = "true" if find_switch(name, backend).type == "bool" else "VALUE"
                raise InputError(f"{name} needs a value: write {name}={example}.")
            continue
        if name in switches:
            raise InputError(f"{name[:100]} is set twice in one variant. Give each value a variant of its own.")
        switches[name] = _unquote(name, setting["quoted"]) if setting["quoted"] else setting["bare"].strip()
    return backend, check_variant(backend, switches)


def format_variant(backend: str, switches: Mapping[str, object]) -> str:
    """Return the VARIANT that `parse_variant` reads back as these switches, in their order."""
    settings = [f"{name}={_quote(value_text(value))}" for name, value in check_variant(backend, switches).items()]
    return f"{backend}:{','.join(settings)}" if settings else backend


def check_variant(backend: str, switches: Mapping[str, object], device: str | None = None) -> dict[str, Value]:
    """`check_switches`, for any backend."""
    _check_backend(backend)
    return check_switches(switches, device, backend)


def _check_backend(backend: str) -> None:
    if backend not in BACKENDS:
        raise InputError(
            f"There is no backend '{backend[:100]}'.{did_you_mean(backend[:100], BACKENDS)} "
            "A variant is eager, compile or ort, with any switches after a colon: ort:SWITCH=VALUE,SWITCH=VALUE."
        )


def _quote(text: str) -> str:
    plain = text == text.strip() and text.isprintable() and not set(text) & set(',"')
    return text if plain else json.dumps(text, ensure_ascii=False)


def _unquote(name: str, quoted: str) -> str:
    try:
        return json.loads(quoted, strict=False)
    except ValueError:
        raise InputError(f"The quoted value of {name[:100]} has a stray backslash. Write it as \\\\.") from None
