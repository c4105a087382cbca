"""Keeps uploaded data in the store, so that a comparison can be run again later."""

import hashlib
import lzma
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from workbench.errors import InputError
from workbench.words import size

MAX_UPLOAD_BYTES = 4 << 30
MAX_UNPACKED_BYTES = 8 << 30
MAX_UNPACKED_FILES = 500_000
_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xlsx", ".gz")
_TOO_LARGE = "Zip a part of it, since a comparison needs little, or use `ort-workbench compare --data`."


class Uploads:
    """Each upload lies in a folder named after its content, so the same file is kept once."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def keep(self, file: Path) -> Path:
        """Copy a file, or unpack a zip. Returns what `--data` would be given."""
        is_zip = file.suffix.lower() == ".zip"
        inner = Path(file.stem) if file.suffix.lower() == ".gz" else file
        stem, suffix = (re.sub(r"[^\w-]+", "_", part) for part in (inner.stem[:50], inner.suffix[1:9]))
        suffix += ".gz" * (inner != file)
        try:
            with file.open("rb") as content:
                folder = self.root / hashlib.file_digest(content, "sha256").hexdigest()[:16]
            kept = folder / (stem if is_zip or not suffix else f"{stem}.{suffix}")
            if not kept.exists():
                self.root.mkdir(parents=True, exist_ok=True)
                with tempfile.TemporaryDirectory(prefix=".", dir=self.root) as scratch:
                    unfinished = Path(scratch, "data")
                    whole = _unpack(file, unfinished) if is_zip else shutil.copyfile(file, unfinished)
                    folder.mkdir(exist_ok=True)
                    whole.rename(kept)
        except OSError as error:
            raise InputError(f"Cannot keep {file.name} in {self.root}: {error.strerror or error}.") from error
        return kept

    def holds(self, path: str) -> bool:
        """Whether this is exactly a path that `keep` returned."""
        given = Path(path)
        return given.parent.parent == self.root and ".." not in given.parts[-2:] and os.path.exists(path)


def _unpack(file: Path, folder: Path) -> Path:
    """Returns the folder that holds the data."""
    try:
        with zipfile.ZipFile(file) as archive:
            members = [member for member in archive.infolist() if _is_content(member)]
            if len(members) > MAX_UNPACKED_FILES:
                raise InputError(f"{file.name} holds more than {MAX_UNPACKED_FILES:,} files. {_TOO_LARGE}")
            if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
                raise InputError(f"{file.name} unpacks to more than {size(MAX_UNPACKED_BYTES)}. {_TOO_LARGE}")
            folder.mkdir()
            # zipfile makes no links, keeps every member inside the folder, and stops at the size that it states.
            archive.extractall(folder, members)
    except InputError:
        raise
    # ValueError is for a name that cannot be decoded, and RuntimeError for a password or an unknown compression.
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, ValueError, RuntimeError) as error:
        raise InputError(f"Cannot unpack {file.name} ({error}). Make a plain zip, with no password.") from error
    # People zip the folder itself as often as its content.
    while len(entries := list(folder.iterdir())) < 4 and len(inner := [e for e in entries if e.is_dir()]) == 1:
        if any(entry.suffix.lower() in _TABLES for entry in entries):  # Transcripts, beside their recordings.
            break
        folder = inner[0]
    return folder


def _is_content(member: zipfile.ZipInfo) -> bool:
    member.filename = member.filename.replace("\\", "/")  # As Windows PowerShell writes them.
    parts = PurePosixPath(member.filename).parts
    return bool(parts) and not member.is_dir() and not any(part.startswith((".", "__MACOSX")) for part in parts)
