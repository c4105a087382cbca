"""Reads the records of JSON and JSON Lines files, only as far as they are asked for."""

import json
import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import Any

from workbench.errors import InputError
from workbench.inputs.data.messages import is_message
from workbench.inputs.data.records import Record
from workbench.inputs.data.text_files import read_lines, read_pieces

MAX_VALUE_CHARACTERS = 64 << 20
_PIECE_CHARACTERS = 1 << 16
_MAX_DEPTH = 100
_NAN = re.compile(r'(?<=[^\\]":) ?NaN(?=[,}\s])')
"""Python writes pandas' empty cells so, and ijson refuses them."""
_LINES_FORM = 'Write one object a line, as in {"text": "…"}.'
_ARRAY_FORM = 'Write an array of objects, as in [{"text": "…"}, {"text": "…"}].'


def read_json_lines(path: Path, encoding: str) -> Iterator[Record]:
    if _opening(path, encoding) == "[":
        yield from read_json(path, encoding)
        return
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line.strip():
            try:
                value = json.loads(line.strip(), strict=False)
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", error)
                raise InputError(f"{path}, line {number} is not valid JSON ({cause}). {_LINES_FORM}") from error
            yield _record(path, f"line {number}", value, _LINES_FORM)


def read_json(path: Path, encoding: str) -> Iterator[Record]:
    """An array, a table in one object, or one record after another, as Hugging Face datasets writes `.json`."""
    opening = _opening(path, encoding)
    values = _values(path, encoding) if opening else iter(())
    first = list(islice(values, 2))
    if opening == "{" and len(first) == 1:
        first = _unpacked(first[0])
    for number, value in enumerate(chain(first, values), 1):
        yield _record(path, f"record {number}", value, _ARRAY_FORM)


def _opening(path: Path, encoding: str) -> str:
    return next((piece.lstrip()[0] for piece in read_pieces(path, encoding) if piece.strip()), "")


def _record(path: Path, place: str, value: Any, form: str) -> Record:
    if isinstance(value, str):
        return place, {"text": value}
    if isinstance(value, list) and value and is_message(value[0]):
        return place, {"messages": value}
    if value is None or isinstance(value, dict):
        return place, value or {}
    raise InputError(f"{path}, {place} holds no JSON object. {form}")


def _values(path: Path, encoding: str) -> Iterator[Any]:
    """The items of the file's arrays, and its other values. An array of messages is one value."""
    import ijson

    line = held = depth = 0

    def pieces() -> Iterator[bytes]:
        """No piece spans two lines, so `line` is where the parser stands."""
        nonlocal line, held
        for text in read_pieces(path, encoding):
            text = _NAN.sub("null", text)
            for start in range(0, len(text), _PIECE_CHARACTERS):
                held += len(piece := text[start : start + _PIECE_CHARACTERS])
                if held > MAX_VALUE_CHARACTERS:
                    raise InputError(f"{path} has one JSON value of over 64 million characters. {_ARRAY_FORM}")
                yield piece.encode()
            line += text.endswith("\n")

    builder = ijson.ObjectBuilder()
    try:
        # Not ijson.items, whose memory grows with the square of a file's nesting.
        for event, value in ijson.basic_parse(ijson.from_iter(pieces()), multiple_values=True):
            builder.event(event, float(value) if isinstance(value, Decimal) else value)
            depth += event.startswith("start_") - event.startswith("end_")
            if depth > _MAX_DEPTH:
                raise ijson.JSONError("nested too deeply")
            whole = builder.value
            if depth == 1 and isinstance(whole, list) and whole and not is_message(whole[0]):
                held = 0
                yield whole.pop()
            elif depth == 0 and whole != []:
                held = 0
                yield whole
    except (ijson.JSONError, UnicodeError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise InputError(f"{path}, line {line + 1} is not valid JSON ({cause}). {_ARRAY_FORM}") from error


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
