"""The forms that the MODEL argument takes."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from workbench.errors import InputError

ModelKind = Literal["builtin", "hf", "file", "script", "callable"]


def model_kind(model: str) -> ModelKind:
    """Tell the kind of a model from its spelling alone. Whether it exists is for `resolve` to say."""
    if model.startswith("hf:"):
        return "hf"
    if model.startswith("script:"):
        return "script"
    if model.startswith(("callable:", "module:", "trainer:")):  # Passed from Python.
        return "callable"
    if model.endswith(".py") or model.rpartition(":")[0].endswith(".py"):
        return "file"
    return "builtin"


def split_script_model(model: str) -> tuple[Path, list[str]]:
    """Split `script:FILE.py -- ARGUMENTS`, whose arguments are quoted as for a shell."""
    path, _, arguments = f"{model.removeprefix('script:')} ".partition(" -- ")
    try:
        return Path(path.strip()), shlex.split(arguments)
    except ValueError as error:
        raise InputError(f"The script's arguments cannot be read: {error}. Quote them as for a shell.") from None


def with_arguments(model: str, arguments: Sequence[str] | None) -> str:
    if arguments and model_kind(model) != "script":
        raise InputError(f"{model} takes no argument such as {arguments[0]!r}. Only script:FILE.py does, after `--`.")
    return f"{model}{'' if ' -- ' in model else ' --'} {shlex.join(arguments)}" if arguments else model


def split_file_model(model: str) -> tuple[Path, str]:
    """Split `FILE.py:FUNCTION`. The function's name is empty if it was left out."""
    path, _, function = (model, "", "") if model.endswith(".py") else model.rpartition(":")
    return Path(path), function
