"""Keeps what need not be measured twice for one workload: each variant's results but for its timing."""

import contextlib
import json
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from workbench.experiment.record import VariantRecord
from workbench.experiment.spec import Variant
from workbench.experiment.switches import switches_of
from workbench.results.store import write_atomically
from workbench.runner import fingerprint

MOST_BYTES = 2 << 30
MOST_WORKLOADS = 100


class Cache:
    """The folder of one fingerprint. Whatever cannot be read or written is simply measured again."""

    def __init__(self, folder: Path, fresh: bool, spare: Path) -> None:
        """`spare` is a temporary folder, which serves if this one cannot be emptied or written."""
        self.folder = folder
        try:
            if folder.exists() and fresh:
                shutil.rmtree(folder)
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            folder.touch()
        except OSError:
            self.folder = spare
            spare.mkdir(exist_ok=True)

    def settled(self, name: str, value: Any) -> Any:
        """The value that was first given under this name, so that kept figures and new ones are measured alike."""
        if (known := self.read(name)) is None:
            self._write(name, value)
        return value if known is None else known

    def place(self, variant: Variant, part: str) -> Path:
        return self.folder / f"{part}-{fingerprint.digest(variant.backend, sorted(variant.switches.items()))[:32]}"

    def get(self, variant: Variant, part: str, files_to: Path | None = None) -> dict[str, Any] | None:
        """The fields of a variant's record that `put` kept."""
        place = self.place(variant, part)
        if not _is_self_contained(variant) or not isinstance(entry := self.read(place.name), dict):
            return None
        try:
            kept = VariantRecord.model_validate(entry["fields"])
            for name, known in entry["files"].items() if files_to else ():
                if fingerprint.changed_files({str(place / name): known}):
                    return None
                shutil.copyfile(place / name, files_to / name)
        except (OSError, KeyError, ValidationError):
            return None
        return {name: getattr(kept, name) for name in kept.model_fields_set}

    def put(self, variant: Variant, part: str, fields: Mapping[str, Any], files: Sequence[Path] = ()) -> None:
        place = self.place(variant, part)
        with contextlib.suppress(OSError):
            for file in files:
                place.mkdir(exist_ok=True)
                shutil.copyfile(file, place / file.name)
            hashes = fingerprint.hash_files(str(place / file.name) for file in files)
            dumped = json.loads(VariantRecord(**fields).model_dump_json(include=set(fields)))
            self._write(place.name, {"fields": dumped, "files": {Path(path).name: h for path, h in hashes.items()}})

    def read(self, name: str) -> Any:
        with contextlib.suppress(OSError, ValueError):
            return json.loads((self.folder / f"{name}.json").read_bytes())
        return None

    def _write(self, name: str, value: object) -> None:
        with contextlib.suppress(OSError):
            write_atomically(self.folder / f"{name}.json", json.dumps(value))


def _is_self_contained(variant: Variant) -> bool:
    """A switch that names a file may find it changed, and one that saves files is meant to run."""
    table = switches_of(variant.backend)
    return not any(table[name].type == "path" or name == "save_onnx" for name in variant.switches)


def prune(root: Path) -> None:
    """Remove the workloads that were used longest ago, until the rest are within the limits."""
    with contextlib.suppress(OSError):
        total = 0
        for count, folder in enumerate(sorted(root.iterdir(), key=lambda folder: -folder.stat().st_mtime_ns), 1):
            size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
            if total + size > MOST_BYTES or count > MOST_WORKLOADS:
                shutil.rmtree(folder, ignore_errors=True)
            else:
                total += size
