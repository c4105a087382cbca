"""Lists a folder's files, without the hidden ones that operating systems add."""

import os
from pathlib import Path

from workbench.errors import InputError


def subfolders(path: Path) -> list[Path]:
    try:
        return sorted(entry for entry in path.iterdir() if entry.is_dir() and _is_visible(entry.name))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def files_under(folder: Path, suffixes: tuple[str, ...]) -> list[str]:
    found: list[str] = []
    for parent, folders, files in os.walk(folder):
        folders[:] = filter(_is_visible, folders)
        found += (os.path.join(parent, name) for name in files if _is_visible(name) and name.lower().endswith(suffixes))
    return sorted(found)


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name != "__MACOSX"
