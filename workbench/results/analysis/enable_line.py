"""The line of Python that trains with a variant: written for pasting, and read back."""

import ast
from collections.abc import Mapping

from workbench.errors import InputError
from workbench.experiment.base import Value
from workbench.experiment.switches.recipes import for_training, recipe_switches
from workbench.experiment.switches.variant import check_variant
from workbench.experiment.workload import WorkloadInfo

_FUNCTIONS = ("workbench.enable", "workbench.wrap")


def enable_line(
    backend: str,
    switches: Mapping[str, Value],
    model: str = "",
    check_every: int | None = None,
    info: WorkloadInfo | None = None,
) -> str:
    """One line with its import, so that it fits at any indentation. `model` is the workload's."""
    arguments: dict[str, object] = {"backend": backend}
    if _safe_differs(backend):  # `enable` defaults to the safe recipe, and a variant to the stock one.
        arguments["recipe"] = "stock"
    arguments |= check_variant(backend, switches) | ({"check_every": check_every} if check_every else {})
    given = ", ".join(f"{name}={list(v) if isinstance(v, tuple) else v!r}" for name, v in arguments.items())
    target = (info and info.variable) or ("trainer" if model.startswith("trainer:") else "model")
    return f"import workbench; workbench.enable({target}, {given})"


def read_enable_line(text: str) -> tuple[str, dict[str, Value]] | None:
    """The backend and the switches of a call of `workbench.enable` or `workbench.wrap`, if the text is one."""
    try:
        nodes = ast.walk(ast.parse(text.strip()))
        calls = [n for n in nodes if isinstance(n, ast.Call) and ast.unparse(n.func) in _FUNCTIONS]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    if not calls:
        return None
    try:
        given = {str(word.arg): ast.literal_eval(word.value) for word in calls[0].keywords if word.arg != "check_every"}
        backend = str(given.pop("backend", ast.literal_eval(calls[0].args[1]) if calls[0].args[1:] else "ort"))
    except (ValueError, TypeError):
        raise InputError("Only values that are written out can be imported, such as recipe='fast'.") from None
    switches = check_variant(backend, for_training(given) if _safe_differs(backend) else given)
    return backend, {name: value for name, value in switches.items() if (name, value) != ("recipe", "stock")}


def _safe_differs(backend: str) -> bool:
    return bool(recipe_switches("safe", None, backend))
