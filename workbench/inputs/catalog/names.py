"""The forms that the MODEL argument takes."""

from pathlib import Path
from typing import Literal

ModelKind = Literal["builtin", "hf", "file", "callable"]


def model_kind(model: str) -> ModelKind:
    """Tell the kind of a model from its spelling alone. Whether it exists is for `resolve` to say."""
    if model.startswith("hf:"):
        return "hf"
    if model.startswith(("callable:", "module:", "trainer:")):  # Passed from Python.
        return "callable"
    if model.endswith(".py") or model.rpartition(":")[0].endswith(".py"):
        return "file"
    return "builtin"


def split_file_model(model: str) -> tuple[Path, str]:
    """Split `FILE.py:FUNCTION`. The function's name is empty if it was left out."""
    path, _, function = (model, "", "") if model.endswith(".py") else model.rpartition(":")
    return Path(path), function
