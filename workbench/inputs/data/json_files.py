"""Reads the records of JSON and JSON Lines files, only as far as they are asked for."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from workbench.errors import InputError
from workbench.inputs.data.messages import is_message
from workbench.inputs.data.records import Record
from workbench.inputs.data.text_files import open_text, read_lines

MAX_VALUE_CHARACTERS = 64 << 20
_CHUNK_CHARACTERS = 1 << 18
_DECODER = json.JSONDecoder(strict=False)
_NOT_BLANK = re.compile(r"[^\s\ufeff\x1a\0]")
_LINES_FORM = 'Write one object a line, as in {"text": "…"}.'
_ARRAY_FORM = 'Write an array of objects, as in [{"text": "…"}, {"text": "…"}].'


def read_json_lines(path: Path, encoding: str) -> Iterator[Record]:
    with open_text(path, encoding) as file:
        is_array = _Stream(path, file).peek() == "["
    if is_array:
        yield from read_json(path, encoding)
        return
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line.strip():
            try:
                value = _DECODER.decode(line.strip())
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", error)
                raise InputError(f"{path}, line {number} is not valid JSON ({cause}). {_LINES_FORM}") from error
            yield _record(path, f"line {number}", value, _LINES_FORM)


def read_json(path: Path, encoding: str) -> Iterator[Record]:
    """An array, a table in one object, or one record after another, as Hugging Face datasets writes `.json`."""
    with open_text(path, encoding) as file:
        for number, value in enumerate(_values(_Stream(path, file)), 1):
            yield _record(path, f"record {number}", value, _ARRAY_FORM)


def _record(path: Path, place: str, value: Any, form: str) -> Record:
    if isinstance(value, str):
        return place, {"text": value}
    if isinstance(value, list) and value and is_message(value[0]):
        return place, {"messages": value}
    if value is None or isinstance(value, dict):
        return place, value or {}
    raise InputError(f"{path}, {place} holds no JSON object. {form}")


class _Stream:
    """Hands the json module one value at a time, since it parses only whole texts."""

    def __init__(self, path: Path, file: TextIO) -> None:
        self._path, self._file = path, file
        self._text, self._at, self._lines_before = "", 0, 0

    def peek(self) -> str:
        """The next character that is not blank; empty at the end of the file."""
        while not (found := _NOT_BLANK.search(self._text, self._at)):
            self._at = len(self._text)
            if not self._read_more():
                return ""
        self._at = found.start()
        return found[0]

    def skip(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, self._at = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                # A value that the buffer cuts off fails inside its last string, or within a few characters of the end.
                is_cut = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 16
                if not (is_cut and self._read_more()):
                    raise self.refusal(error.msg.removesuffix(" at"), error.pos) from error
            except (ValueError, RecursionError) as error:
                raise self.refusal(str(error)) from error
            else:
                return value

    def refusal(self, cause: str, position: int | None = None) -> InputError:
        line = self._lines_before + self._text.count("\n", 0, self._at if position is None else position) + 1
        return InputError(f"{self._path}, line {line} is not valid JSON ({cause}). {_ARRAY_FORM}")

    def _read_more(self) -> bool:
        held = len(self._text) - self._at
        if held >= MAX_VALUE_CHARACTERS:
            raise InputError(
                f"{self._path} has one JSON value of over 64 million characters, which cannot be read in parts. "
                f"{_ARRAY_FORM}"
            )
        if more := self._file.read(min(max(_CHUNK_CHARACTERS, 3 * held), MAX_VALUE_CHARACTERS - held)):
            self._lines_before += self._text.count("\n", 0, self._at)
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)


def _values(stream: _Stream) -> Iterator[Any]:
    is_first = True
    while stream.peek():
        if stream.skip("["):
            items = _items(stream)
            for item in items:
                yield [item, *items] if is_message(item) else item
        else:
            value = stream.value()
            yield from _unpacked(value) if is_first and isinstance(value, dict) and not stream.peek() else [value]
        is_first = False


def _items(stream: _Stream) -> Iterator[Any]:
    while not stream.skip("]"):
        if not stream.peek():
            raise stream.refusal("the file ends inside the array")
        yield stream.value()
        if not stream.skip(",") and stream.peek() not in ("]", ""):
            raise stream.refusal("a comma is missing")


def _unpacked(whole: dict[str, Any]) -> list[Any]:
    """The records of a file that is one object: pandas' layouts, a list for each column, or a list under one key."""
    values = list(whole.values())
    lists = {key: value for key, value in whole.items() if isinstance(value, list) and value}
    if "columns" in lists and "data" in lists and all(isinstance(row, list) for row in lists["data"]):
        return [dict(zip(map(str, lists["columns"]), row, strict=False)) for row in lists["data"]]
    if values and all(isinstance(value, dict) for value in values):
        if not all(key.isdecimal() for key in values[0]):
            return values
        return [{name: column.get(index) for name, column in whole.items()} for index in values[0]]
    tables = {key: value for key, value in lists.items() if isinstance(value[0], dict) and not is_message(value[0])}
    if len(tables) == 1 or "train" in tables:
        return tables.get("train") or next(iter(tables.values()))
    is_by_column = len(lists) == len(whole) and len({len(value) for value in lists.values()}) == 1
    if is_by_column and not any(is_message(value[0]) for value in values):
        return [dict(zip(whole, row, strict=True)) for row in zip(*values, strict=True)]
    return [whole]
