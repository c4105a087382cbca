"""The store of artifacts: what a set-up has made of a captured graph, kept for other processes and later runs.

A key holds only what the process that asks has observed itself, so a stale artifact is never found. It is completed by
the software, and by the values of those switches that were read while the artifact was made. No key or artifact
holds a weight. The capture, the gradient graph, the session and the check against PyTorch are always made afresh.
"""

import hashlib
import io
import logging
import os
import pickle
import stat
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import cloudpickle
import torch

MOST_BYTES = 2**30
"""Beyond this, the artifacts that were used longest ago are deleted."""
_SUFFIX = ".artifact"
_CHECKSUM_BYTES = 32
_ABANDONED_AFTER_S = 3600
_log = logging.getLogger(__name__)


def _digest(*facts: object) -> bytes:
    digest = hashlib.sha256()
    for fact in facts:
        digest.update(hashlib.sha256(fact if isinstance(fact, bytes) else ascii(fact).encode()).digest())
    return digest.digest()


# Read at import, since the files may change under a process that stays warm.
_SOFTWARE = _digest(
    sys.version, torch.__version__, *(file.read_bytes() for file in sorted(Path(__file__).parents[1].rglob("*.py")))
)


def key_of(*facts: object) -> str:
    """Each fact is bytes, or has a `repr` that shows all of it."""
    return _digest(_SOFTWARE, os.getuid(), *facts).hex()[:40]


def contents(tensor: torch.Tensor) -> bytes:
    """A tensor as a fact. Its `repr` leaves out digits and elements."""
    values = tensor.detach().to_dense().cpu().resolve_conj().flatten().clone(memory_format=torch.contiguous_format)
    return _digest(tensor.dtype, tensor.shape, values.view(torch.uint8).numpy().tobytes())


class SwitchesRead(Mapping[str, Any]):
    """Stands in for the switches, and notes which are read."""

    def __init__(self, switches: Mapping[str, Any]) -> None:
        self.unnoted = switches
        self.read: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        return self.read.setdefault(name, self.unnoted[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self.unnoted)

    def __len__(self) -> int:
        return len(self.unnoted)


class Store:
    """A folder that any number of processes may share. One that cannot be read or written only saves no time."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.saved_s = 0.0
        """How much longer everything since `restart` would have taken, had the folder been empty then."""
        self._used: set[str] = set()

    def restart(self) -> None:
        self.saved_s, self._used = 0.0, set()

    def clock(self) -> float:
        """Seconds as they would have passed with an empty folder, since one artifact may be made from another."""
        return time.perf_counter() + self.saved_s

    def find(self, key: str, switches: Mapping[str, Any], live: Sequence[object] = ()) -> Any:
        """Return what was kept under this key for these switches, or `None`. For `live`, see `keep`."""
        began = self.clock()

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, place: int) -> object:
                return live[place]

        for file in self.folder.glob(f"{key}-*{_SUFFIX}"):
            with suppress(Exception):  # It is damaged, or has just been deleted, and so is made again.
                stream = io.BytesIO(_read_own(file))
                read, took_s = pickle.load(stream)
                if all(switches[name] == value for name, value in read.items()):
                    found = Unpickler(stream).load()
                    if file.name not in self._used:
                        self.saved_s += max(0.0, took_s - (self.clock() - began))
                    self._used.add(file.name)
                    with suppress(OSError):
                        os.utime(file)
                    _log.info("Took %s from the store.", file)
                    return found
        return None

    def keep(self, key: str, read: Mapping[str, Any], made: object, began: float, live: Sequence[object] = ()) -> None:
        """Keep what was made since the `clock` showed `began`.

        Objects in `live` are stored by their position, so that whoever finds the artifact gets its own.
        """
        places = {id(item): place for place, item in enumerate(live)}

        class Pickler(cloudpickle.Pickler):
            def persistent_id(self, value: object) -> int | None:
                return places.get(id(value))

        name, stream = f"{key}-{_digest(sorted(read.items())).hex()[:16]}{_SUFFIX}", io.BytesIO()
        try:
            pickle.dump((dict(read), self.clock() - began), stream)
            Pickler(stream).dump(made)
        except Exception as error:  # Pickling fails with errors of every kind.
            _log.info("An artifact cannot be stored: %s", error)
            return
        try:
            self._write(name, stream.getvalue())
            self._used.add(name)
            self._trim()
        except OSError as error:
            _log.warning("The prepared graph could not be kept in %s: %s", self.folder, error)

    def _write(self, name: str, content: bytes) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        handle, unfinished = tempfile.mkstemp(f"{_SUFFIX}.part", dir=self.folder)
        try:
            with open(handle, "wb") as file:
                file.writelines((_digest(name, content), content))
            os.replace(unfinished, self.folder / name)
        finally:
            Path(unfinished).unlink(missing_ok=True)

    def _trim(self) -> None:
        files = []
        for file in self.folder.glob(f"*{_SUFFIX}*"):
            with suppress(FileNotFoundError):
                if (status := file.lstat()).st_uid != os.getuid():
                    continue
                if file.suffix == _SUFFIX:
                    files.append((status.st_mtime, status.st_size, file))
                elif file.name.endswith(f"{_SUFFIX}.part") and status.st_mtime < time.time() - _ABANDONED_AFTER_S:
                    file.unlink()
        total = 0
        for _, size, file in sorted(files, reverse=True):
            if (total := total + size) > MOST_BYTES:
                file.unlink(missing_ok=True)


def store_at(folder: str | Path) -> Store:
    """Return this process's one `Store` for a folder."""
    return _store_at(Path(folder).expanduser().absolute())


_store_at = cache(Store)


def _read_own(file: Path) -> bytes:
    """A pickle runs code, so only one that nobody but this user can have written is loaded."""
    with open(os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as stream:
        status = os.fstat(stream.fileno())
        if status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise PermissionError(f"Another user may have written {file}.")
        checksum, content = stream.read(_CHECKSUM_BYTES), stream.read()
    if checksum != _digest(file.name, content):
        raise ValueError(f"{file} is damaged.")
    return content
