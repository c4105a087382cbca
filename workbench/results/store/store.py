"""Saves, finds and lists comparisons."""

import contextlib
import json
import os
import re
import secrets
import shutil
from datetime import datetime
from pathlib import Path
from typing import Literal

import platformdirs
from filelock import FileLock, Timeout
from pydantic import ValidationError

from workbench.errors import InputError, did_you_mean
from workbench.experiment.base import Frozen
from workbench.experiment.record import FORMAT, Record, State
from workbench.results.store.files import Folder, write_atomically

MAX_LABEL = 500
_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{4}")


class Summary(Frozen):
    """One line of the history."""

    id: str
    created: datetime | None = None
    label: str = ""
    state: State | Literal["unreadable"]
    model: str = ""
    device: str = ""
    variants: tuple[str, ...] = ()
    headline: str = ""
    """The result in a sentence, or why the comparison cannot be read."""


class _CachedSummary(Frozen):
    summary: Summary
    record_bytes: int
    """Tells when the record was replaced or damaged since."""


class Store:
    """The comparisons in `$ORT_WORKBENCH_HOME`, else in the platform's user data folder."""

    def __init__(self, home: Path | None = None) -> None:
        chosen = home or os.environ.get("ORT_WORKBENCH_HOME") or platformdirs.user_data_dir("ort-workbench")
        self.home = Path(chosen).expanduser().absolute()
        self._root = self.home / "comparisons"

    def folder(self, id: str) -> Folder:
        return Folder(self._root / id)

    def create(self, created: datetime) -> Folder:
        """Make the folder of a new comparison. Its name is the comparison's id."""
        folder = self.folder(f"{created:%Y%m%d-%H%M%S}-{secrets.token_hex(2)}")
        folder.path.mkdir(parents=True)
        return folder

    def save(self, record: Record, headline: str = "") -> None:
        folder = self.folder(record.id)
        write_atomically(folder.record, record.model_dump_json())
        cached = _CachedSummary(summary=_summarize(record, headline), record_bytes=folder.record.stat().st_size)
        write_atomically(folder.summary, cached.model_dump_json())

    def ids(self) -> list[str]:
        """Newest first."""
        try:
            entries = [entry for entry in os.scandir(self._root) if _ID.fullmatch(entry.name)]
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise InputError(f"Cannot read the store at {self.home}: {error.strerror}.") from error
        return sorted((entry.name for entry in entries), reverse=True)

    def find(self, name: str) -> str:
        """The id that `name` stands for: itself, `latest`, or the start or end of exactly one id."""
        name = name.strip()
        if _ID.fullmatch(name) and self.folder(name).path.is_dir():
            return name
        ids = self.ids()
        if name == "latest" and ids:
            return ids[0]
        matches = [id for id in ids if name and (id.startswith(name) or id.endswith(name))]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise InputError(f"'{name}' fits {len(matches)} comparisons, such as {matches[0]}. Give more of the id.")
        raise InputError(
            f"There is no comparison '{name}' in {self.home}.{did_you_mean(name, ids)} `ort-workbench list` shows them."
        )

    def load(self, name: str) -> Record:
        id = self.find(name)
        path = self.folder(id).record
        try:
            data = json.loads(path.read_bytes())
            if (version := data["format"]) > FORMAT:
                raise InputError(
                    f"Comparison {id} has format {version}, and this release reads up to {FORMAT}. "
                    "Upgrade ort-workbench to open it."
                )
            record = Record.model_validate(data | {"id": id})
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not a whole record"
            raise InputError(f"Comparison {id} is damaged: cannot read {path} ({cause}).") from error
        return record.model_copy(update={"state": self._state(id, record.state)})

    def summaries(self) -> list[Summary]:
        """Newest first. A comparison that cannot be read is listed as such."""
        return [self._summary(id) for id in self.ids()]

    def label(self, id: str) -> str:
        try:
            return self.folder(id).label.read_text(encoding="utf-8", errors="replace")
        except OSError:
            return ""

    def set_label(self, name: str, label: str) -> None:
        write_atomically(self.folder(self.find(name)).label, check_label(label))

    def delete(self, name: str) -> None:
        id = self.find(name)
        if self._state(id, "running") == "running":
            raise InputError(f"Comparison {id} is still running. Cancel it first.")
        shutil.rmtree(self.folder(id).path)

    def _summary(self, id: str) -> Summary:
        folder = self.folder(id)
        summary = None
        with contextlib.suppress(OSError, ValidationError):
            cached = _CachedSummary.model_validate_json(folder.summary.read_bytes())
            if cached.record_bytes == folder.record.stat().st_size:
                summary = cached.summary
        if summary is None:
            try:
                summary = _summarize(self.load(id), "")
            except InputError as error:
                summary = Summary(id=id, state="unreadable", headline=str(error))
        state = self._state(id, "running") if summary.state == "running" else summary.state
        return summary.model_copy(update={"id": id, "label": self.label(id), "state": state})

    def _state(self, id: str, stored: State) -> State:
        """A comparison that says it is running, but whose runner holds no lock, was killed."""
        if stored != "running":
            return stored
        try:
            with FileLock(self.folder(id).running, timeout=0):
                return "interrupted"
        except Timeout:
            return "running"
        except OSError:
            return "interrupted"


def check_label(label: str) -> str:
    if len(label) > MAX_LABEL:
        raise InputError(f"A label holds at most {MAX_LABEL} characters; this one has {len(label)}. Shorten it.")
    return " ".join(label.split())


def _summarize(record: Record, headline: str) -> Summary:
    return Summary(
        id=record.id,
        created=record.created,
        state=record.state,
        model=record.experiment.workload.model,
        device=record.experiment.device,
        variants=tuple(variant.name for variant in record.experiment.variants),
        headline=headline,
    )
