"""Reads a CSV or TSV file as people save it: any separator, a title above the header, or no header.

The csv module parses; this file only finds the table, mostly by the names of its columns. `csv.Sniffer` cannot: titles
and prose full of punctuation mislead it.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from workbench.errors import InputError
from workbench.inputs.data.columns import CLASS_NAMES, TEXT_NAMES, fold, is_number
from workbench.inputs.data.text_files import MAX_LINE_CHARACTERS, clean, read_lines

_SAMPLE_LINES = 200
_QUOTING_SAMPLE_LINES = 20_000
_TITLE_ROWS = 30
_NAME_CHARACTERS = 60
_OTHER_NAMES = frozenset({"messages", "conversations", "instruction", "file name", "transcription", "transcript"})
_STANDARD: dict[str, Any] = {}
_LINED_UP: dict[str, Any] = {}
_BACKSLASH: dict[str, Any] = {"escapechar": "\\"}
_UNQUOTED: dict[str, Any] = {"quoting": csv.QUOTE_NONE}

Numbered = tuple[int, list[str]]
"""A row's cells, after the number of the line that it starts on."""


@dataclass(frozen=True)
class _Layout:
    separator: str
    columns: tuple[str, ...]
    first_line: int
    has_header: bool = True


class DelimitedFile:
    def __init__(self, path: Path, encoding: str, wanted: Iterable[str], is_data: Callable[[str], object]) -> None:
        """`wanted` are the column names that the user gave, and `is_data` knows cells that are none. Both help to
        find the header.
        """
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
        self._path, self._encoding = path, encoding
        lines = list(islice(read_lines(path, encoding), _SAMPLE_LINES))
        separators = "\t,;|" if path.suffix.lower() == ".tsv" else ",\t;|"
        start = 1
        if lines and (declared := re.match(r'"?sep=(.)', lines[0])):  # Excel's way to name the separator.
            separators, start = declared[1], 2
        samples = {separator: _sample(lines, separator, start) for separator in separators}
        names = TEXT_NAMES | CLASS_NAMES | _OTHER_NAMES | {fold(name) for name in wanted}
        named, regular = _named_layout(samples, names), _regular_layout(samples)
        # One known word above a table is its title; above lines that happen to hold commas, it is their header.
        if named and (len(named.columns) > 1 or not regular or not _is_convincing(regular, samples)):
            self._layout = named
        else:
            self._layout = regular or _Layout(separators[0], ("1",), start, has_header=False)
        if any(map(is_data, self._layout.columns)):
            self._layout = _without_header(self._layout)
        self.columns = self._layout.columns
        self._quoting = self._find_quoting()

    def rows(self) -> Iterator[list[str]]:
        return self._rows(self._quoting, None)

    def _find_quoting(self) -> dict[str, Any]:
        # Many files with tabs or bars, and lists of plain sentences, use quotation marks as ordinary characters.
        literal = self._layout.separator in "\t|" or len(self.columns) == 1
        for quoting in (_STANDARD, _LINED_UP, _BACKSLASH, *([_UNQUOTED] if literal else [])):
            with suppress(InputError):
                for _ in self._rows(quoting, _QUOTING_SAMPLE_LINES):
                    pass
                return quoting
        return _STANDARD

    def _rows(self, quoting: dict[str, Any], limit: int | None) -> Iterator[list[str]]:
        layout, width = self._layout, len(self.columns)
        lines: Iterator[str] = islice(read_lines(self._path, self._encoding), layout.first_line - 1, None)
        if quoting is _LINED_UP:
            lines = _without_blanks_after_quotes(lines)
        reader = csv.reader(lines, delimiter=layout.separator, skipinitialspace=width > 1, strict=True, **quoting)
        line, header = layout.first_line, None
        try:
            for raw in reader:
                cells = _trimmed([layout.separator.join(raw).rstrip(layout.separator)] if width == 1 else raw)
                if len(cells) > width:
                    raise InputError(
                        f"{self._path}, line {line}: {len(cells)} cells, but the table has {width} columns. "
                        f"Put quotes around any text that holds a {layout.separator!r}."
                    )
                if header is None and layout.has_header:
                    header = cells
                elif cells and cells != header:  # Files that were joined repeat the header.
                    yield cells + [""] * (width - len(cells))
                line = layout.first_line + reader.line_num
                if limit and line > limit:
                    return
        except csv.Error as error:
            raise InputError(
                f"{self._path}, line {line}: the quotes do not pair up ({error}). "
                'Put the whole text in quotes, and write "" for a quote inside it.'
            ) from error


def _without_blanks_after_quotes(lines: Iterator[str]) -> Iterator[str]:
    """Columns that were lined up by hand have blanks after a closing quote, which the csv module refuses."""
    quotes = 0
    for line in lines:
        first, *parts = line.split('"')
        closed = (part if number % 2 else part.lstrip(" ") for number, part in enumerate(parts, quotes + 1))
        yield '"'.join([first, *closed])
        quotes += len(parts)


def _trimmed(raw: list[str]) -> list[str]:
    cells = [clean(cell) for cell in raw]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _sample(lines: list[str], separator: str, start: int) -> list[Numbered]:
    reader = csv.reader(lines[start - 1 :], delimiter=separator, skipinitialspace=True)
    rows, line = [], start
    with suppress(csv.Error):
        for raw in reader:
            if cells := _trimmed(raw):
                rows.append((line, cells))
            line = start + reader.line_num
    return rows


def _could_be_header(cells: list[str], below: list[Numbered]) -> bool:
    """Names are short, are not numbers, and unlike labels do not come again in their column."""
    others = [row for _, row in below if row != cells]
    return all(
        len(cell) <= _NAME_CHARACTERS and not is_number(cell) and not any(row[i : i + 1] == [cell] for row in others)
        for i, cell in enumerate(cells)
        if cell
    )


def _with_header(separator: str, line: int, cells: list[str]) -> _Layout:
    return _Layout(separator, tuple(cell or str(number) for number, cell in enumerate(cells, 1)), line)


def _without_header(layout: _Layout) -> _Layout:
    return replace(layout, columns=tuple(str(number + 1) for number in range(len(layout.columns))), has_header=False)


def _named_layout(samples: dict[str, list[Numbered]], names: frozenset[str]) -> _Layout | None:
    """The widest of the first rows that holds a well-known column name."""
    layouts = [
        _with_header(separator, line, cells)
        for separator, rows in samples.items()
        for index, (line, cells) in enumerate(rows[:_TITLE_ROWS])
        if any(fold(cell) in names for cell in cells if not is_number(cell))
        and _could_be_header(cells, rows[:index] + rows[index + 1 :])
    ]
    return max(layouts, key=lambda layout: len(layout.columns), default=None)


def _regular_layout(samples: dict[str, list[Numbered]]) -> _Layout | None:
    """The separator that splits the most rows into the same number of cells, from the first such row on."""
    best, best_count = None, 0
    for separator, rows in samples.items():
        if not rows:
            continue
        widths = Counter(len(cells) for _, cells in rows)
        width = max(widths, key=lambda width: (widths[width], width))
        index = next(index for index, (_, cells) in enumerate(rows) if len(cells) >= width)
        if _is_second_header(rows[index + 1 :], width):
            index += 1
        line, cells = rows[index]
        fitting = sum(width <= len(row) <= len(cells) for _, row in rows[index:])
        if width > 1 and fitting > best_count and fitting >= 0.8 * len(rows[index:]):
            best, best_count = _with_header(separator, line, cells), fitting
            if not _could_be_header(cells, rows[index + 1 :]):
                best = _without_header(best)
    return best


def _is_second_header(rows: list[Numbered], width: int) -> bool:
    """Whether the first of these rows has names above a column of numbers, which makes the row above it a title."""
    if len(rows) < 3 or len(rows[0][1]) < width or not _could_be_header(rows[0][1], rows[1:]):
        return False
    columns = zip(rows[0][1], *(cells for _, cells in rows[1:] if len(cells) >= width), strict=False)
    return any(name and values and all(map(is_number, values)) for name, *values in columns)


def _is_convincing(layout: _Layout, samples: dict[str, list[Numbered]]) -> bool:
    """Whether a column repeats its values, as labels do and the halves of sentences do not."""
    rows = [cells for _, cells in samples[layout.separator] if len(cells) == len(layout.columns)]
    return any(len(set(column)) <= len(rows) / 2 for column in zip(*rows, strict=True))
