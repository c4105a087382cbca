"""Reads a text file, gzipped or not, in whichever encoding it was saved."""

import gzip
import io
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from workbench.errors import InputError

MAX_LINE_CHARACTERS = 16 << 20
_SAMPLE_BYTES = 1 << 20


def format_of(path: Path) -> str:
    """The suffix, or the one before `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def detect_encoding(path: Path) -> str:
    import chardet

    with _opened(path) as file:
        encoding = chardet.detect(file.read(_SAMPLE_BYTES), max_bytes=_SAMPLE_BYTES, compat_names=False)["encoding"]
    if encoding is None:
        raise InputError(f"{path} is not a text file. Give it the suffix of what it is, or give its --encoding.")
    return "utf-8" if encoding == "ascii" else encoding  # Only the sample is known to be ASCII.


def read_pieces(path: Path, encoding: str) -> Iterator[str]:
    """The lines, a very long one in several pieces. They end in plain newlines, and invalid bytes become U+FFFD."""
    try:
        with _opened(path) as file, io.TextIOWrapper(file, encoding, errors="replace") as text:
            while line := text.readline(MAX_LINE_CHARACTERS):
                # Files that were joined keep a byte-order mark inside, and DOS ends a file with Ctrl-Z.
                yield line.lstrip("\ufeff").rstrip("\x1a").replace("\0", "")
    except (LookupError, UnicodeError) as error:
        raise InputError(
            f"Cannot read {path} as {encoding!r}: {error}. Give --encoding a name such as utf-8, cp1252 or utf-16-le."
        ) from error


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    for line in read_pieces(path, encoding):
        if len(line) >= MAX_LINE_CHARACTERS - 1:
            raise InputError(f"{path} has a line of over 16 million characters. Put each text on a line of its own.")
        yield line


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"Cannot unpack {path} ({error}). Fetch it again, or take .gz off its name.") from error


def as_text(value: object) -> str:
    """A cell's text as it was written. Empty for a missing value, such as pandas' NaN, and for a list."""
    if not isinstance(value, str):
        return "" if value is None or isinstance(value, list | dict | bytes) or value != value else str(value)
    whole = value if value.isascii() else value.encode(errors="replace").decode()  # JSON can hold half a character.
    return whole.replace("\r\n", "\n").replace("\0", "")


def clean(value: object) -> str:
    """One spelling for texts that look the same."""
    return unicodedata.normalize("NFC", as_text(value)).replace("\xa0", " ").strip()
