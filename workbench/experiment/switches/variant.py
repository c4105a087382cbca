"""The text form of a variant: `BACKEND[:SWITCH=VALUE,…]`."""

import json
import re
from collections.abc import Mapping

from workbench.errors import InputError, did_you_mean
from workbench.experiment.base import Value
from workbench.experiment.switches.check import check_switches
from workbench.experiment.switches.eager_switches import EAGER_SWITCHES
from workbench.experiment.switches.switch import Switch, value_text
from workbench.experiment.switches.table import SWITCHES, find_switch

BACKENDS = ("eager", "compile", "ort")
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
                example = "true" if _find(backend, name).type == "bool" else "VALUE"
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


def switches_of(backend: str) -> Mapping[str, Switch]:
    """The table of the switches that a backend takes."""
    return {"ort": SWITCHES, "eager": EAGER_SWITCHES}.get(backend, {})


def check_variant(backend: str, switches: Mapping[str, object], device: str | None = None) -> dict[str, Value]:
    """`check_switches`, for any backend."""
    _check_backend(backend)
    typed = {name: _find(backend, name).coerce(value) for name, value in switches.items()}
    return check_switches(typed, device) if backend == "ort" else typed


def _find(backend: str, name: str) -> Switch:
    if name in switches_of(backend):
        return switches_of(backend)[name]
    if name in EAGER_SWITCHES:
        raise InputError(f"{name} is a switch of the backend eager, not of {backend}. Write eager:{name}=true.")
    if backend == "ort":
        return find_switch(name)
    but = f" but {', '.join(switches_of(backend))}" if switches_of(backend) else ""
    raise InputError(f"The backend {backend} takes no switches{but}. ORTModule's go after 'ort:'.")


def _check_backend(backend: str) -> None:
    if backend not in BACKENDS:
        raise InputError(
            f"There is no backend '{backend[:100]}'.{did_you_mean(backend[:100], BACKENDS)} "
            "A variant is eager, compile, ort or ort:SWITCH=VALUE,SWITCH=VALUE."
        )


def _quote(text: str) -> str:
    plain = text == text.strip() and text.isprintable() and not set(text) & set(',"')
    return text if plain else json.dumps(text, ensure_ascii=False)


def _unquote(name: str, quoted: str) -> str:
    try:
        return json.loads(quoted, strict=False)
    except ValueError:
        raise InputError(f"The quoted value of {name[:100]} has a stray backslash. Write it as \\\\.") from None
