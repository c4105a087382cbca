"""The files of one comparison."""

import os
import secrets
from dataclasses import dataclass
from pathlib import Path

from workbench.experiment.observations import Stage


@dataclass(frozen=True)
class Folder:
    """Where each file of a comparison lies. Variants go by position, since their names are users' text."""

    path: Path

    @property
    def record(self) -> Path:
        return self.path / "record.json"

    @property
    def summary(self) -> Path:
        return self.path / "summary.json"

    @property
    def label(self) -> Path:
        return self.path / "label.txt"

    @property
    def running(self) -> Path:
        return self.path / "running.lock"

    def variant(self, index: int) -> Path:
        return self.path / "variants" / str(index)

    def log(self, index: int) -> Path:
        return self.variant(index) / "log.txt"

    def trace(self, index: int) -> Path:
        return self.variant(index) / "trace.json"

    def graph(self, index: int, stage: Stage) -> Path:
        return self.variant(index) / f"{stage}.onnx"


def write_atomically(path: Path, text: str) -> None:
    """Replace a file whole or not at all, even when the disk fills or the power fails."""
    unfinished = path.with_name(f".{secrets.token_hex(6)}.part")
    try:
        with unfinished.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
