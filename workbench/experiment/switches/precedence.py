"""The value that each switch ends up with, and where that came from."""

from collections.abc import Mapping
from dataclasses import dataclass

from workbench.errors import InputError
from workbench.experiment.base import Value
from workbench.experiment.switches.availability import unavailable_reason
from workbench.experiment.switches.check import check_switches, read_config_file
from workbench.experiment.switches.json_config import parse_json_config
from workbench.experiment.switches.recipes import REWRITES, recipe_switches
from workbench.experiment.switches.table import BY_ENV, SWITCHES, switches_of


@dataclass(frozen=True)
class Effective:
    """A switch's value in force."""

    value: Value
    source: str
    """`default`, `environment`, `json`, `explicit`, or `implied` (by another switch)."""
    detail: str = ""
    """The variable, file or switch that it came from; for a default, any inherited setting that was passed over."""


def resolve(
    switches: Mapping[str, object],
    environ: Mapping[str, str] | None = None,
    device: str | None = None,
    backend: str = "ort",
) -> dict[str, Effective]:
    """Return every switch's value: explicit, else from json_config_path, `environ` or the recipe, else the default.

    An inherited setting that `device` cannot honour is passed over, since one shell profile or file serves many
    machines. An explicit one is refused. Only `ort` inherits any.
    """
    explicit = check_switches(switches, device, backend)
    found = {name: Effective(switch.default, "default") for name, switch in switches_of(backend).items()}

    def inherit(name: str, value: Value, source: str, detail: str) -> None:
        if reason := unavailable_reason(name, device or "cuda"):
            if value != SWITCHES[name].default:
                found[name] = Effective(SWITCHES[name].default, "default", f"{name} from {detail} is ignored: {reason}")
        else:
            found[name] = Effective(value, source, detail)

    for variable, text in (environ or {}).items():
        if (switch := BY_ENV.get(variable)) and switch.name in found.keys() - explicit and text.strip():
            try:
                inherit(switch.name, switch.coerce(text), "environment", variable)
            except InputError as error:
                raise InputError(f"The environment variable {variable} is not valid: {error}") from None
    if backend == "ort" and (path := explicit.get("json_config_path", found["json_config_path"].value)):
        for name, value in parse_json_config(read_config_file("json_config_path", path)).items():
            inherit(name, value, "json", str(path))
    found |= {name: Effective(value, "explicit") for name, value in explicit.items()}
    for name, value in recipe_switches(found["recipe"].value, device, backend).items():
        if found[name].source == "default":
            found[name] = Effective(value, "implied", "recipe")
    if backend == "ort":
        _imply(found)
        check_switches({name: item.value for name, item in found.items() if item.source != "default"}, device)
    return found


def implied_by(switches: Mapping[str, Value], device: str, backend: str = "ort") -> dict[str, Effective]:
    """Return the switches that those of a stored variant imply, where that is not their default."""
    # A file may have changed since the run, and a stored comparison must not make anything read one.
    table = switches_of(backend)
    known = {name: value for name, value in switches.items() if name in table and table[name].type != "path"}
    try:
        resolved = resolve(known, device=device, backend=backend)
    except InputError:
        return {}
    return {name: it for name, it in resolved.items() if it.source == "implied" and it.value != table[name].default}


def _imply(found: dict[str, Effective]) -> None:
    """Couple switches as ORTModule does when it reads them from the environment."""
    ways = ("memory_optimization_level", "memory_optimizer_config_file_path", "recompute_plans")
    for source in ("explicit", "environment"):
        # ORT takes one way of choosing plans. An explicit one wins; among variables, the level does.
        if winner := next((name for name in ways if found[name].source == source and found[name].value), None):
            for name in ways:
                if name != winner and found[name].value:
                    found[name] = Effective(SWITCHES[name].default, "implied", winner)
            break
    if found["memory_optimization_level"].value and found["recompute_probe_config"].source == "default":
        found["recompute_probe_config"] = Effective("1:1", "implied", "memory_optimization_level")
    for name in REWRITES:
        if found[name].value and found["capture"].source == "default":
            found["capture"] = Effective("guarded", "implied", name)
        elif found[name].source == "implied" and found["capture"].value == "trace":
            found[name] = Effective(False, "implied", "capture")
    if not found["enable_compute_optimizer"].value:
        for name in ("enable_label_sparse_optimizer", "enable_embedding_sparse_optimizer"):
            found[name] = Effective(False, "implied", "enable_compute_optimizer")
