"""Saves, finds and lists comparisons."""

import contextlib
import json
import os
import re
import secrets
import shutil
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Literal

import platformdirs
from filelock import FileLock, Timeout
from pydantic import ValidationError

from workbench.errors import InputError, cause_of, did_you_mean
from workbench.experiment.base import Frozen
from workbench.experiment.record import FORMAT, Record, State
from workbench.results.store.files import Folder, write_atomically
from workbench.results.store.migrations import migrate
from workbench.words import printable

MAX_LABEL = 500
_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{4}")


class Summary(Frozen):
    """One line of the history."""

    id: str
    created: datetime | None = None
    label: str = ""
    state: State | Literal["unreadable"]
    model: str = ""
    size: str = ""
    """That of a built-in model."""
    settings: tuple[str, ...] = ()
    """What else tells its workload from another of the same model: `LoRA 8`, `chats.parquet`, `batch 6`."""
    device: str = ""
    variants: tuple[str, ...] = ()
    headline: str = ""
    """The result in a sentence, or why the comparison cannot be read."""


class _CachedSummary(Frozen):
    summary: Summary
    record_bytes: int
    """Tells when the record was replaced or damaged since."""
    version: Literal[2]
    """Grows when a summary says more, or says it differently. Those of other versions are made again."""


class Store:
    """The comparisons in `$ORT_WORKBENCH_HOME`, else in the platform's user data folder."""

    def __init__(self, home: Path | None = None) -> None:
        chosen = home or os.environ.get("ORT_WORKBENCH_HOME") or platformdirs.user_data_dir("ort-workbench")
        try:
            self.home = Path(chosen).expanduser().absolute()
        except RuntimeError as error:
            raise InputError(f"Cannot use the store at {chosen}: there is no such user.") from error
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
        _keep_summary(folder, _summarize(record, headline), folder.record.stat().st_size)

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
        if _ID.fullmatch(name) and os.path.isdir(self.folder(name).path):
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
            f"There is no comparison '{name[:100]}' in {self.home}.{did_you_mean(name[:100], ids)} "
            f"`ort-workbench list` shows them."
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
            record = Record.model_validate(migrate(data) | {"id": id})
            if len(record.variants) != len(record.experiment.variants):
                raise ValueError("The measurements are not those of the experiment's variants.")
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not a whole record"
            raise InputError(f"Comparison {id} is damaged: cannot read {path} ({cause}).") from error
        return record.model_copy(update={"state": self._state(id, record.state)})

    def summaries(self) -> list[Summary]:
        """Newest first."""
        return [self.summary(id) for id in self.ids()]

    def summary(self, id: str, headline: Callable[[Record], str] | None = None) -> Summary:
        """A comparison that cannot be read is listed as such. Given `headline`, a lost summary is stored again."""
        try:
            summary = self._kept_summary(id) or self._rebuild_summary(id, headline)
        except InputError as error:
            summary = Summary(id=id, state="unreadable", headline=printable(str(error)))
        state = self._state(id, "running") if summary.state == "running" else summary.state
        return summary.model_copy(update={"id": id, "label": self.label(id), "state": state})

    def label(self, id: str) -> str:
        try:
            return self.folder(id).label.read_text(encoding="utf-8", errors="replace")
        except OSError:
            return ""

    def set_label(self, name: str, label: str) -> None:
        write_atomically(self.folder(self.find(name)).label, check_label(label))

    def delete(self, *names: str) -> list[str]:
        """Returns the ids. Nothing is deleted unless all are found, and none is running."""
        ids = list(dict.fromkeys(map(self.find, names)))
        for id in filter(self.is_in_use, ids):
            raise InputError(f"Comparison {id} is still running. Cancel it first.")
        return [id for id in ids if self.delete_unless_in_use(id)]

    def delete_unless_in_use(self, id: str) -> bool:
        """It holds the comparison's lock, so that no run can take it up meanwhile."""
        try:
            with FileLock(self.folder(id).running, timeout=0):
                shutil.rmtree(self.folder(id).path)
        except Timeout:
            return False
        except OSError as error:
            raise InputError(f"Cannot delete {id}: {cause_of(error)}.") from error
        return True

    def is_in_use(self, id: str) -> bool:
        """Whether a run is making it, or adding to it."""
        try:
            with FileLock(self.folder(id).running, timeout=0):
                return False
        except Timeout:
            return True
        except OSError:
            return False

    def _kept_summary(self, id: str) -> Summary | None:
        folder = self.folder(id)
        try:
            cached = _CachedSummary.model_validate_json(folder.summary.read_bytes())
            return cached.summary if cached.record_bytes == folder.record.stat().st_size else None
        except (OSError, ValidationError):
            return None

    def _rebuild_summary(self, id: str, headline: Callable[[Record], str] | None) -> Summary:
        record, folder = self.load(id), self.folder(id)
        summary = _summarize(record, headline(record) if headline else "")
        if headline and record.state != "running":  # A runner writes its own.
            with contextlib.suppress(OSError):  # A store that is only readable is still listed.
                _keep_summary(folder, summary, folder.record.stat().st_size)
        return summary

    def _state(self, id: str, stored: State) -> State:
        """A comparison that says it is running, but whose runner holds no lock, was killed."""
        return "interrupted" if stored == "running" and not self.is_in_use(id) else stored


def check_label(label: str) -> str:
    if len(label) > MAX_LABEL:
        raise InputError(f"A label holds at most {MAX_LABEL} characters; this one has {len(label)}. Shorten it.")
    return " ".join(label.split())


def _keep_summary(folder: Folder, summary: Summary, record_bytes: int) -> None:
    cached = _CachedSummary(summary=summary, record_bytes=record_bytes, version=2)
    write_atomically(folder.summary, cached.model_dump_json())


def _summarize(record: Record, headline: str) -> Summary:
    workload, precision = record.experiment.workload, record.experiment.precision
    settings = {
        f"LoRA {workload.lora}": workload.lora,
        Path(workload.data or "").name: workload.data,
        f"batch {workload.batch_size}": workload.batch_size,
        f"length {workload.seq_len}": workload.seq_len,
        precision: precision != "fp32",
    }
    return Summary(
        id=record.id,
        created=record.created,
        state=record.state,
        model=printable(workload.model),
        size="" if ":" in workload.model else workload.size,  # Only `hf:ID` and `FILE:FUNCTION` have a colon.
        settings=tuple(printable(text) for text, given in settings.items() if given),
        device=record.experiment.device,
        variants=tuple(variant.name for variant in record.experiment.variants),
        headline=printable(headline),
    )
