"""Which stored comparisons to list, and which to clear away."""

import os
import re
from datetime import UTC, datetime
from itertools import islice

from workbench.errors import InputError
from workbench.inputs import catalog
from workbench.inputs.catalog.names import split_file_model, split_script_model
from workbench.results.analysis.analysis import analyse
from workbench.results.store import Store, Summary


def listed(store: Store, model: str | None = None, limit: int | None = None) -> list[Summary]:
    """Newest first. A summary that was lost is made again from its record."""
    summaries = (store.summary(id, lambda record: analyse(record, store).headline) for id in store.ids())
    return list(islice((found for found in summaries if model is None or _is_of(found.model, model)), limit))


def stale(store: Store, model: str | None, keep: int | None, older_than_days: float | None) -> list[Summary]:
    """What `prune` deletes. One that cannot be read has no known age, and may be a newer release's, so it stays."""
    if keep is None and older_than_days is None:
        raise InputError("Say which comparisons go: --keep N, --older-than DAYS, or both.")
    now = datetime.now(UTC)
    return [
        found
        for found in listed(store, model)[keep or 0 :]
        if found.created and not found.label
        if (now - found.created).total_seconds() / 86_400 >= (older_than_days or 0)
        if not store.is_in_use(found.id)
    ]


def _is_of(stored: str, asked: str) -> bool:
    """A file's model is stored with its absolute path. It may be asked for by any path, or by the file's name."""
    asked = asked.strip()
    if catalog.model_kind(stored) == "hf" and "@" not in asked:
        stored = re.sub(r"@[0-9a-f]{40}$", "", stored)
    if catalog.model_kind(stored) == "script" and stored != asked:
        (file, _), (asked_file, _) = split_script_model(stored), split_script_model(asked)
        return str(asked_file) == file.name or os.path.abspath(os.path.expanduser(asked_file)) == str(file)
    if catalog.model_kind(stored) != "file":
        return asked in (stored, stored.partition(":")[2])
    (file, function), (asked_file, asked_function) = split_file_model(stored), split_file_model(asked)
    same_file = str(asked_file) == file.name or os.path.abspath(os.path.expanduser(asked_file)) == str(file)
    return asked == function or (same_file and asked_function in ("", function))
