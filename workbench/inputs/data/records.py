"""Reads records, as JSON and Parquet hold them, as the rows of a table."""

from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from workbench.inputs.data.messages import ROLE_KEYS, is_one_message
from workbench.inputs.data.text_files import clean
from workbench.inputs.data.windows import first_rows

Record = tuple[str, Mapping[str, Any]]
"""A record, after its place in the file, such as `line 3`."""


class Row(NamedTuple):
    place: str
    cells: list[Any]
    """As the file holds them: texts, numbers, lists, or `None`."""
    later: Mapping[str, Any] = MappingProxyType({})
    """The values of keys that the first rows lack, and that are therefore no columns."""


class RecordFile:
    """The keys are the columns. A nested object's keys are joined with a dot, as in `translation.en`."""

    def __init__(self, read: Callable[[], Iterator[Record]]) -> None:
        self._read = read
        self.columns = tuple({name: None for _, record in first_rows(read()) for name, _ in _cells(record, "")})

    def rows(self) -> Iterator[Row]:
        for place, record in self._read():
            cells = dict(_cells(record, ""))
            yield Row(place, [cells.pop(column, None) for column in self.columns], cells)


def _cells(record: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        name = prefix + clean(key)
        if not isinstance(value, dict):
            if value is not None and value == value:  # NaN is pandas' empty cell.
                yield name, value
        elif is_one_message(value):
            yield name, [value]
        elif value.keys() & ROLE_KEYS and all(isinstance(field, list) for field in value.values()):
            # Hugging Face datasets saves a Sequence of messages as one list for each field.
            yield name, [dict(zip(value, fields, strict=True)) for fields in zip(*value.values(), strict=False)]
        else:
            yield from _cells(value, f"{name}.")
