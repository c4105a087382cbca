"""Reads a text file in whichever encoding it was saved."""

import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import chardet

from workbench.errors import InputError

MAX_LINE_CHARACTERS = 16 << 20
_SAMPLE_BYTES = 1 << 20


def detect_encoding(path: Path) -> str:
    with path.open("rb") as file:
        encoding = chardet.detect(file.read(_SAMPLE_BYTES), max_bytes=_SAMPLE_BYTES, compat_names=False)["encoding"]
    if encoding is None:
        raise InputError(
            f"{path} is not a text file. Unpack it, save it from your spreadsheet as CSV, or give its --encoding."
        )
    return "utf-8" if encoding == "ascii" else encoding  # Only the sample is known to be ASCII.


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    """The file with plain newlines, whatever its lines end in. Invalid bytes become U+FFFD."""
    try:
        with path.open(encoding=encoding, errors="replace") as file:
            yield file
    except (LookupError, UnicodeError) as error:
        raise InputError(
            f"Cannot read {path} as {encoding!r}: {error}. Give --encoding a name such as utf-8, cp1252 or utf-16-le."
        ) from error


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    with open_text(path, encoding) as file:
        while line := file.readline(MAX_LINE_CHARACTERS):
            if len(line) == MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{path} has a line of over 16 million characters. Put each text on a line of its own."
                )
            # Files that were joined keep a byte-order mark inside, and DOS ends a file with Ctrl-Z.
            yield line.lstrip("\ufeff").rstrip("\x1a").replace("\0", "")


def as_text(value: object) -> str:
    """A cell's text as it was written. Empty for a missing value, such as pandas' NaN, and for a list."""
    if not isinstance(value, str):
        return "" if value is None or isinstance(value, list | dict | bytes) or value != value else str(value)
    whole = value if value.isascii() else value.encode(errors="replace").decode()  # JSON can hold half a character.
    return whole.replace("\r\n", "\n")


def clean(value: object) -> str:
    """One spelling for texts that look the same."""
    return unicodedata.normalize("NFC", as_text(value)).replace("\xa0", " ").strip()
