"""Reads a JSON Lines file as a table."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from workbench.errors import InputError
from workbench.inputs.data.decoding import clean, read_lines

_SAMPLE_RECORDS = 1000


class JsonLinesFile:
    """The keys are the columns. A nested object's keys are joined with a dot, as in `translation.en`."""

    def __init__(self, path: Path, encoding: str) -> None:
        self._path, self._encoding = path, encoding
        self.columns = tuple({key: None for record in islice(self._records(), _SAMPLE_RECORDS) for key in record})

    def rows(self) -> Iterator[list[str]]:
        return ([record.get(column, "") for column in self.columns] for record in self._records())

    def _records(self) -> Iterator[dict[str, str]]:
        for number, line in enumerate(read_lines(self._path, self._encoding), 1):
            if not line.strip():
                continue
            try:
                value = json.loads(line.strip(), strict=False)
                record = dict(_cells(value, "")) if isinstance(value, dict) else None
            except (ValueError, RecursionError) as error:
                raise self._refusal(number, f"is not valid JSON ({getattr(error, 'msg', error)})") from error
            if record is None and not isinstance(value, str):
                raise self._refusal(number, "holds no JSON object")
            yield {"text": clean(value)} if record is None else record

    def _refusal(self, number: int, fault: str) -> InputError:
        return InputError(f'{self._path}, line {number} {fault}. Write one object a line, as in {{"text": "…"}}.')


def _cells(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        name = prefix + clean(key)
        if isinstance(value, dict):
            yield from _cells(value, f"{name}.")
        elif isinstance(value, str):
            yield name, clean(value.replace("\r\n", "\n"))
        elif value is not None and not isinstance(value, list) and value == value:  # NaN is pandas' empty cell.
            yield name, str(value)
