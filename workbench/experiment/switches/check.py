"""Checks a set of switches before anything runs."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from workbench.errors import PATH_ERRORS, InputError, cause_of
from workbench.experiment.base import Value
from workbench.experiment.switches.availability import unavailable_reason
from workbench.experiment.switches.plans import ort_plan
from workbench.experiment.switches.recipes import REWRITES
from workbench.experiment.switches.table import SWITCHES, find_switch

MAX_CONFIG_BYTES = 1_000_000


def check_switches(switches: Mapping[str, object], device: str | None = None, backend: str = "ort") -> dict[str, Value]:
    """Return the switches with typed values; refuse unknown names, bad values and what cannot work.

    With no device, nothing is refused that some machine could run, and no file is opened.
    """
    checked = {name: find_switch(name, backend).coerce(value) for name, value in switches.items()}
    if backend != "ort":
        return checked
    for name in checked:
        if device is not None or SWITCHES[name].needs != "triton":
            check_available(name, device)
    _check_together({name: switch.default for name, switch in SWITCHES.items()} | checked)
    if checked.get("capture") == "trace" and (rewrite := next(filter(checked.get, REWRITES), None)):
        raise InputError(f"{rewrite} rewrites the graph of capture=guarded, so it cannot go with capture=trace.")
    if device is not None:
        _check_files(checked)
    return checked


def check_available(name: str, device: str | None) -> None:
    """Refuse a switch that cannot work on `device`, or with None on any."""
    if reason := unavailable_reason(name, device or "cuda"):
        raise InputError(f"{name} is unavailable{f' on {device}' if device else ''}: {reason}. Leave it out.")


def read_config_file(name: str, path: Value) -> str:
    """Return the text of the small file that a switch names."""
    file = Path(os.path.expanduser(str(path)))
    try:
        if not file.is_file():
            raise InputError(f"{name}: there is no file '{path}'.")
        if file.stat().st_size > MAX_CONFIG_BYTES:
            raise InputError(f"{name}: '{path}' is larger than {MAX_CONFIG_BYTES:,} bytes, too large for a config.")
        return file.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"{name}: cannot read '{path}' as UTF-8 text ({error}).") from error


def read_plan_file(path: Value) -> list[str]:
    """Return the plans in a config file of the memory optimizer, as ORT spells them."""
    name = "memory_optimizer_config_file_path"
    text = read_config_file(name, path)
    try:
        plans = json.loads(text)
    except (ValueError, RecursionError):
        plans = None
    one = r"[^:,]+:[012]:-?\d+"
    if not isinstance(plans, list) or not all(
        isinstance(plan, str) and re.fullmatch(f"({one}(,{one})*)?", plan) for plan in plans
    ):
        raise InputError(f"{name}: '{path}' must hold a JSON list of plans, such as [\"BiasGelu+:1:-1\"].")
    return plans


def _check_together(values: Mapping[str, Value]) -> None:
    plans = values["recompute_plans"]
    assert isinstance(plans, tuple)
    for plan in plans:
        ort_plan(plan)
    ways = ("memory_optimization_level", "memory_optimizer_config_file_path", "recompute_plans")
    if len(chosen := [name for name in ways if values[name]]) > 1:
        raise InputError(f"{' and '.join(chosen)} each choose what to recompute, and ORT takes only one. Keep one.")
    if values["enable_mem_efficient_grad_management"] and not values["enable_custom_autograd_function"]:
        raise InputError("enable_mem_efficient_grad_management works only with enable_custom_autograd_function=true.")
    for name, off in (("fallback_policy", "FALLBACK_DISABLE"), ("skip_check", "SKIP_CHECK_DISABLED")):
        flags = values[name]
        if isinstance(flags, tuple) and off in flags and len(flags) > 1:
            raise InputError(f"{name}: {off} cancels the other items. Give it alone, or leave it out.")
    if not re.fullmatch(r"[^/\\]{1,100}", str(values["onnx_prefix"])):
        raise InputError("onnx_prefix must be 1 to 100 characters with no slash. The folder goes in save_onnx_path.")


def _check_files(switches: Mapping[str, Value]) -> None:
    if path := switches.get("memory_optimizer_config_file_path"):
        read_plan_file(path)
    for name in ("triton_config_file", "json_config_path"):
        if path := switches.get(name):
            read_config_file(name, path)
    for name in ("ortmodule_cache_dir", "save_onnx_path", "tuning_results_path"):
        if path := switches.get(name):
            try:
                folder = Path(str(path)).expanduser().absolute()
                nearest = next(place for place in (folder, *folder.parents) if place.exists())
            except PATH_ERRORS as error:
                raise InputError(f"{name}: cannot use the folder '{str(path)[:200]}' ({cause_of(error)}).") from error
            if not nearest.is_dir():
                raise InputError(f"{name} must be a folder, but '{nearest}' is a file.")
