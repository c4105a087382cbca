"""Finds the table in a CSV file, a TSV file or a sheet, as people save it: a title above the header, or no header.

The csv module parses. The header and the separator are told by the names of the columns: `csv.Sniffer` is misled by
titles and by prose full of punctuation.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice, tee
from pathlib import Path

from workbench.errors import InputError
from workbench.inputs.data.columns import CLASS_NAMES, TEXT_NAMES, fold, is_number
from workbench.inputs.data.text_files import MAX_LINE_CHARACTERS, clean, format_of, read_lines
from workbench.inputs.data.windows import SAMPLE_ROWS

_SAMPLE_LINES = 200
_TITLE_ROWS = 30
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_NAME_CHARACTERS = 60
_OTHER_NAMES = frozenset(
    {"messages", "conversations", "instruction", "chosen", "file name", "transcription", "transcript"}
)

Numbered = tuple[int, list[str]]
"""A row's cells, after the number of the line that it starts on."""
IsData = Callable[[str], object]


@dataclass(frozen=True)
class _Layout:
    separator: str
    columns: tuple[str, ...]
    first_line: int
    has_header: bool = True


class Grid:
    """`wanted` are the column names that the user gave, and `is_data` knows cells that are no names."""

    def __init__(self, samples: dict[str, list[Numbered]], start: int, wanted: Iterable[str], is_data: IsData) -> None:
        names = TEXT_NAMES | CLASS_NAMES | _OTHER_NAMES | {fold(name) for name in wanted}
        named, regular = _named_layout(samples, names), _regular_layout(samples)
        # One known word above a table is its title; above lines that happen to hold commas, it is their header.
        if named and (len(named.columns) > 1 or not regular or not _is_convincing(regular, samples)):
            self._layout = named
        else:
            self._layout = regular or _Layout(next(iter(samples)), ("1",), start, has_header=False)
        if any(map(is_data, self._layout.columns)):
            self._layout = _without_header(self._layout)
        self.columns = self._layout.columns

    def rows(self) -> Iterator[list[str]]:
        rows = self._rows()
        header = next(rows, None) if self._layout.has_header else None
        # Files that were joined repeat the header.
        return (cells + [""] * (len(self.columns) - len(cells)) for cells in rows if cells and cells != header)

    def _rows(self) -> Iterator[list[str]]:
        raise NotImplementedError


class Sheet(Grid):
    def __init__(self, read: Callable[[], Iterator[Numbered]], wanted: Iterable[str], is_data: IsData) -> None:
        self._read = read
        filled = ((number, cells) for number, raw in read() if (cells := _trimmed(raw)))
        super().__init__({"": list(islice(filled, _SAMPLE_LINES))}, 1, wanted, is_data)

    def _rows(self) -> Iterator[list[str]]:
        below = islice(self._read(), self._layout.first_line - 1, None)
        return (_trimmed(cells[: len(self.columns)]) for _, cells in below)  # Beside the table, people write remarks.


class DelimitedFile(Grid):
    def __init__(self, path: Path, encoding: str, wanted: Iterable[str], is_data: IsData) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
        self._path, self._encoding = path, encoding
        lines = list(islice(read_lines(path, encoding), _SAMPLE_LINES))
        separators, start = "\t,;|" if format_of(path) == ".tsv" else ",\t;|", 1
        if lines and (declared := re.match(r'"?sep=(.)', lines[0])):  # Excel's way to name the separator.
            separators, start = declared[1], 2
        super().__init__({each: _sample(lines, each, start) for each in separators}, start, wanted, is_data)

    def _rows(self) -> Iterator[list[str]]:
        separator, width, first = self._layout.separator, len(self.columns), self._layout.first_line
        lines, ahead = tee(islice(read_lines(self._path, self._encoding), first - 1, None))
        is_unquoted = _is_unquoted([line.split(separator) for line in islice(ahead, SAMPLE_ROWS)], separator, width)
        del ahead
        parsed = enumerate(line.split(separator) for line in lines) if is_unquoted else _parse(lines, separator, width)
        for line, raw in parsed:
            if isinstance(raw, csv.Error):
                raise InputError(
                    f"{self._path}, line {first + line}: the quotes do not pair up ({raw}). "
                    'Put the whole text in quotes, and write "" for a quote inside it.'
                )
            cells = _trimmed([separator.join(raw).rstrip(separator)] if width == 1 else raw)
            if len(cells) > width:
                raise InputError(
                    f"{self._path}, line {first + line}: {len(cells)} cells, but the table has {width} columns. "
                    f"Put quotes around any text that holds a {separator!r}."
                )
            yield cells


def _is_unquoted(lines: list[list[str]], separator: str, width: int) -> bool:
    """Whether every line is a whole row, and yet a cell opens a quote that it does not close at its end."""
    rows = [[cell.strip() for cell in cells] for cells in lines if "".join(cells).strip()]
    stray = (cell.startswith('"') and not _QUOTED.fullmatch(cell) for cells in rows for cell in cells)
    return separator in "\t|" and all(len(cells) == width for cells in rows) and any(stray)


def _parse(lines: Iterator[str], separator: str, width: int) -> Iterator[tuple[int, list[str] | csv.Error]]:
    """The rows, each after the number of lines before it.

    A file with tabs or bars, or a list of sentences, may show only late that it has no quoting. There a quotation
    mark is an ordinary character if it is left unpaired, or if pairing it would join lines that are whole rows.
    """
    lines, again = tee(lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=width > 1, strict=True)
    while True:
        before = reader.line_num
        try:
            row: list[str] | csv.Error = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            row = error
        split = [line.split(separator) for line in islice(again, reader.line_num - before)]
        if isinstance(row, csv.Error):
            is_literal = width == 1 or (separator in "\t|" and len(split[0]) >= width)
        else:
            whole = [len(cells) == width for cells in split]
            is_literal = separator in "\t|" and len(split) > 1 and whole[0] and whole[-1]
        yield from enumerate(split if is_literal else [row], before)


def _trimmed(raw: list[str]) -> list[str]:
    cells = [clean(cell) for cell in raw]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _sample(lines: list[str], separator: str, start: int) -> list[Numbered]:
    width = Counter(line.count(separator) + 1 for line in lines).most_common(1)[0][0] if lines else 1
    parsed = _parse(iter(lines[start - 1 :]), separator, max(2, width))
    return [(start + line, cells) for line, raw in parsed if isinstance(raw, list) and (cells := _trimmed(raw))]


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
