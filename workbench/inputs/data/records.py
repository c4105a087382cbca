"""Reads records, as JSON and Parquet hold them, as the rows of a table."""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

from workbench.inputs.data.messages import ROLE_KEYS
from workbench.inputs.data.text_files import clean

_SAMPLE_RECORDS = 1000

Record = tuple[str, Mapping[str, Any]]
"""A record, after its place in the file, such as `line 3`."""


class Row(NamedTuple):
    place: str
    cells: list[Any]
    """As the file holds them: texts, numbers, lists, or `None`."""


class RecordFile:
    """The keys are the columns. A nested object's keys are joined with a dot, as in `translation.en`."""

    def __init__(self, read: Callable[[], Iterator[Record]]) -> None:
        self._read = read
        sample = islice(read(), _SAMPLE_RECORDS)
        self.columns = tuple({name: None for _, record in sample for name, _ in _cells(record, "")})

    def rows(self) -> Iterator[Row]:
        for place, record in self._read():
            cells = dict(_cells(record, ""))
            yield Row(place, [cells.get(column) for column in self.columns])


def _cells(record: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        name = prefix + clean(key)
        if not isinstance(value, dict):
            if value is not None and value == value:  # NaN is pandas' empty cell.
                yield name, value
        elif value.keys() & ROLE_KEYS and all(isinstance(field, list) for field in value.values()):
            # Hugging Face datasets saves a Sequence of messages as one list for each field.
            yield name, [dict(zip(value, fields, strict=True)) for fields in zip(*value.values(), strict=False)]
        else:
            yield from _cells(value, f"{name}.")
