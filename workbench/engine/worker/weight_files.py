"""Writes trained weights, so that a write that fails leaves an earlier file whole.

Each function returns why it could not write, or nothing.
"""

import contextlib
import shutil
from pathlib import Path

import torch
from torch import nn


def save_state_dict(module: nn.Module, path: Path) -> str:
    weights = {name: v.cpu() if isinstance(v, torch.Tensor) else v for name, v in module.state_dict().items()}
    unfinished = _unfinished(path)
    try:
        with unfinished.open("wb") as file:
            torch.save(weights, file)
        unfinished.replace(path)
    except (OSError, RuntimeError) as error:
        with contextlib.suppress(OSError):
            unfinished.unlink()
        return _cause(error)
    return ""


def save_adapter(module: nn.Module, folder: Path) -> str:
    """Other files in the folder stay."""
    from safetensors import SafetensorError

    from workbench.engine.workloads.adapters import write_adapter

    unfinished = _unfinished(folder)
    try:
        write_adapter(module, unfinished, folder)
        for file in [file for file in unfinished.rglob("*") if file.is_file()]:
            target = folder / file.relative_to(unfinished)
            target.parent.mkdir(parents=True, exist_ok=True)
            file.replace(target)
    except (OSError, SafetensorError) as error:
        return _cause(error)
    finally:
        shutil.rmtree(unfinished, ignore_errors=True)
    return ""


def _unfinished(path: Path) -> Path:
    return path.with_name(f".{path.name}.part")


def _cause(error: Exception) -> str:
    """torch raises an error of its own while it handles the system's."""
    return getattr(error if isinstance(error, OSError) else error.__context__, "strerror", None) or str(error)
