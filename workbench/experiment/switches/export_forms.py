"""Writes a variant's switches in the forms that a user's own training job can take."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from workbench.experiment.base import Value
from workbench.experiment.switches.check import check_switches
from workbench.experiment.switches.json_config import JSON_KEYS
from workbench.experiment.switches.recipes import as_compared, with_recipe
from workbench.experiment.switches.table import SWITCHES

_BROKEN_IN_STOCK = (
    "enable_compute_optimizer",
    "enable_label_sparse_optimizer",
    "enable_embedding_sparse_optimizer",
    "enable_mem_efficient_grad_management",
    "use_static_shape",
    "use_memory_efficient_gradient",
)


@dataclass(frozen=True)
class Exported:
    """Switches in one form."""

    text: str
    left_out: tuple[str, ...] = ()
    """The switches that this form cannot carry."""
    needs_wrap: tuple[str, ...] = ()
    """Those that it carries, but that stock ORTModule crashes on or ignores. `workbench.wrap` honours them."""


def export_env(switches: Mapping[str, object]) -> Exported:
    """Return lines for a POSIX shell."""
    checked = with_recipe(check_switches(switches))
    # ORT reads only one fallback policy from its variable.
    carried = {
        name: value
        for name, value in checked.items()
        if SWITCHES[name].env and not (name == "fallback_policy" and isinstance(value, tuple) and len(value) > 1)
    }
    lines = [_env_line(name, value) for name, value in carried.items()]
    left_out, needs_wrap = _remarks(checked, carried)
    if left_out:
        lines.append(f"# No variable can carry: {', '.join(left_out)}")
    if needs_wrap:
        lines.append(f"# Broken in stock ORTModule, honoured by workbench.wrap: {', '.join(needs_wrap)}")
    return Exported("".join(f"{line}\n" for line in lines), left_out, needs_wrap)


def export_json(switches: Mapping[str, object]) -> Exported:
    """Return a configuration for ORTModule's `load_from_json`, or for the switch json_config_path."""
    checked = with_recipe(check_switches(switches))
    carried = {name: value for name, value in checked.items() if name in JSON_KEYS}
    if carried.get("save_onnx"):  # ORT has no default for it
        carried.setdefault("onnx_prefix", SWITCHES["onnx_prefix"].default)
    config: dict[str, Any] = {}
    for name, value in carried.items():
        section, _, key = JSON_KEYS[name].rpartition(".")
        (config.setdefault(section, {}) if section else config)[key] = value
    return Exported(json.dumps(config, indent=2) + "\n", *_remarks(checked, carried))


def export_wrap_call(switches: Mapping[str, object]) -> Exported:
    """Return Python that wraps the variable `model`. This form carries every switch, and always names the recipe."""
    arguments = wrap_arguments(switches)
    inside = ", ".join(arguments)
    if len(inside) > 70:
        inside = "".join(f"\n    {argument}," for argument in arguments) + "\n"
    return Exported(f"import workbench\n\nmodel = workbench.wrap({inside})\n")


def wrap_arguments(switches: Mapping[str, object]) -> list[str]:
    checked = as_compared(check_switches(switches)).items()
    return ["model", *(f"{name}={list(value) if isinstance(value, tuple) else value!r}" for name, value in checked)]


def _env_line(name: str, value: Value) -> str:
    variable = SWITCHES[name].env
    if name == "aten_sdpa_fallback" and not value:  # ORT takes any text, even "0", for on
        return f"unset {variable}"
    text = "|".join(value) if isinstance(value, tuple) else str(int(value) if isinstance(value, bool) else value)
    return f"export {variable}={shlex.quote(text)}"


def _remarks(checked: Mapping[str, Value], carried: Mapping[str, Value]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    left_out = tuple(
        name for name, value in checked.items() if name not in carried and (name, value) != ("recipe", "stock")
    )
    return left_out, tuple(
        name for name in carried if name in _BROKEN_IN_STOCK and carried[name] != SWITCHES[name].default
    )
