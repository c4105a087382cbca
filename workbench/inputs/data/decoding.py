"""Reads a text file line by line, in whichever encoding it was saved."""

import codecs
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from workbench.errors import InputError

MAX_LINE_CHARACTERS = 16 << 20
_SAMPLE_BYTES = 1 << 20
_MARKS = (  # UTF-32's little-endian mark starts with UTF-16's, so it comes first.
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
# What people's programs write, the commonest first. Among all the codecs, a short file fits many exotic ones.
_LEGACY = ["cp1252", "mac_roman", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp850", "koi8_r"]
_LEGACY += ["cp932", "gb18030", "cp949", "big5", "euc_jp", "cp874"]
_STRAY_BYTES = "workbench-stray-bytes"


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    """A stray byte in UTF-8 is nearly always an accent or a quotation mark pasted from Windows."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", errors="replace"), error.end


codecs.register_error(_STRAY_BYTES, _as_windows_1252)


def detect_encoding(path: Path) -> str:
    try:
        with path.open("rb") as file:
            sample = file.read(_SAMPLE_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    for mark, encoding in _MARKS:
        if sample.startswith(mark):
            return encoding
    if sample.rstrip(b"\0").count(0) > 1 + len(sample) // 1000:  # Exports leave the odd NUL in real text.
        even, odd = sample[0::2].count(0), sample[1::2].count(0)
        if max(even, odd) > 10 * min(even, odd) and max(even, odd) > len(sample) // 20:
            return "utf-16-le" if odd > even else "utf-16-be"
        raise InputError(f"{path} is not a text file. Unpack it, or save it from your spreadsheet as CSV.")
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(sample, final=len(sample) < _SAMPLE_BYTES)
    invalid = text.count("\ufffd")
    valid = len(text) - len(text.encode("ascii", errors="ignore")) - invalid
    return "utf-8" if invalid <= valid else _legacy_encoding(sample)


def _legacy_encoding(sample: bytes) -> str:
    from charset_normalizer import from_bytes

    # Plain ASCII lines say nothing about the encoding, and would drown those that do.
    telling = b"\n".join(line for line in sample.splitlines() if not line.isascii())
    matches = from_bytes(telling, cp_isolation=_LEGACY, preemptive_behaviour=False)
    best = matches.best()
    if best is None:
        return "cp1252"
    close = {
        encoding
        for match in matches
        if match.chaos <= best.chaos + 0.01 and match.coherence >= best.coherence - 0.1
        for encoding in match.could_be_from_charset
    }
    return next((encoding for encoding in _LEGACY if encoding in close), best.encoding)


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    """The file's lines, each ending in a plain newline whatever it ended in."""
    with path.open(encoding=encoding, errors=_STRAY_BYTES if encoding.startswith("utf-8") else "replace") as file:
        while line := file.readline(MAX_LINE_CHARACTERS):
            if len(line) == MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{path} has a line of over 16 million characters. Put each text on a line of its own."
                )
            # Files that were joined keep a byte-order mark inside, and DOS ends a file with Ctrl-Z.
            yield line.lstrip("\ufeff").rstrip("\x1a").replace("\0", "")


def clean(cell: str) -> str:
    """One spelling for texts that look the same."""
    whole = cell if cell.isascii() else cell.encode(errors="replace").decode()  # JSON can hold half a surrogate pair.
    return unicodedata.normalize("NFC", whole).replace("\xa0", " ").strip()
