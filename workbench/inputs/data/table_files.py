"""Opens a file of any supported format, or a folder of its shards, as one table."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

from workbench.errors import InputError
from workbench.inputs.data.data_summary import LeftOut
from workbench.inputs.data.delimited import DelimitedFile, Grid, Sheet
from workbench.inputs.data.folders import files_under
from workbench.inputs.data.json_files import read_json, read_json_lines
from workbench.inputs.data.records import RecordFile, Row
from workbench.inputs.data.text_files import clean, detect_encoding, format_of, read_lines
from workbench.inputs.data.windows import SAMPLE_ROWS, first_rows
from workbench.words import count, listing

_BINARY = (".parquet", ".arrow", ".xlsx")
TABLE_SUFFIXES = (".parquet", ".arrow", ".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".xlsx")
"""Where a folder holds several of these, the first is read."""
SUFFIXES = (*TABLE_SUFFIXES, ".txt")
_GZIPPED = tuple(f"{suffix}.gz" for suffix in SUFFIXES if suffix not in _BINARY)
_LATE_SAMPLE_ROWS = 100
# What Hugging Face datasets and Spark write beside the rows, and Excel beside an open workbook.
_NOT_DATA = re.compile(r"(_|~\$).*|cache-.*\.arrow|(dataset_infos?|dataset_dict|state)\.json")
_TRAIN = re.compile(r"(?<![a-z])train(ing)?(?![a-z])", re.IGNORECASE)


class _File:
    def __init__(
        self, path: Path, wanted: Iterable[str], encoding: str | None, is_data: Callable[[str], object]
    ) -> None:
        if not os.access(path, os.R_OK):
            raise InputError(f"Cannot read {path}: permission denied.")
        self._path, suffix = path, format_of(path)
        self._reader: RecordFile | Grid | None = None
        self.class_names: dict[str, list[str]] = {}
        self.notes: list[str] = []
        if suffix in (".parquet", ".arrow"):
            from workbench.inputs.data import arrow_files  # pyarrow takes a while to import.

            self.encoding = "utf-8"
            self.class_names = arrow_files.class_names(path)
            self._reader = RecordFile(partial(arrow_files.read_arrow, path))
        elif suffix == ".xlsx":
            self.encoding = "utf-8"
            self._reader = self._sheet(wanted, is_data)
        else:
            self.encoding = encoding or detect_encoding(path)
            if suffix in (".csv", ".tsv"):
                self._reader = DelimitedFile(path, self.encoding, wanted, is_data)
            elif suffix != ".txt":
                read = read_json if suffix == ".json" else read_json_lines
                self._reader = RecordFile(partial(read, path, self.encoding))
        self.columns = self._reader.columns if self._reader else ()

    def rows(self) -> Iterator[Row]:
        if isinstance(self._reader, RecordFile):
            return self._reader.rows()
        lines = ([line] for line in read_lines(self._path, self.encoding) if line.strip())
        return (Row(f"row {n}", cells) for n, cells in enumerate(self._reader.rows() if self._reader else lines, 1))

    def _sheet(self, wanted: Iterable[str], is_data: Callable[[str], object]) -> Sheet:
        """The one named for training; else the first with a table, since a cover may come before it."""
        from workbench.inputs.data.workbooks import filled_sheets, read_sheet

        if not (names := filled_sheets(self._path)):
            raise InputError(f"{self._path} holds no texts. Give a workbook with one text a row.")
        sheets = {name: Sheet(partial(read_sheet, self._path, name), wanted, is_data) for name in names}
        name = max(names, key=lambda name: (bool(_TRAIN.search(name)), sheets[name].columns != ("1",)))
        if len(names) > 1:
            self.notes.append(f"Of the workbook's {len(names)} sheets, only '{name}' is read.")
        return sheets[name]


class Table:
    """Plain text has no columns, and one cell in each row. `wanted` and `is_data` help to find a CSV's header."""

    def __init__(
        self,
        path: Path,
        wanted: Iterable[str | None] = (),
        encoding: str | None = None,
        is_data: Callable[[str], object] = lambda _: False,
    ) -> None:
        self.path = path
        names = [name for name in wanted if name is not None]
        self._open = partial(_File, wanted=names, encoding=encoding, is_data=is_data)
        self.notes: list[str] = []
        self.left_out = LeftOut()
        self._paths = self._shards() if path.is_dir() else [path]
        if not self._paths or not self._paths[0].is_file() or not _is_supported(self._paths[0]):
            raise InputError(
                f"--data for a text model is a {', '.join(SUFFIXES[:-1])} or {SUFFIXES[-1]} file, or a folder of "
                f"such tables, and {path} is none of them. Text files may be gzipped, as in a.csv.gz."
            )
        self._first = self._open(self._paths[0])
        self.encoding, self.class_names = self._first.encoding, self._first.class_names
        self.columns = (*self._first.columns, *self._partition(self._paths[0]))
        self.notes += self._first.notes
        if encoding is None and not self.encoding.startswith("utf"):
            self.notes.append(
                f"The file is not Unicode, and was read as {self.encoding}. If that is wrong, give --encoding."
            )

    def rows(self) -> Iterator[Row]:
        for path in self._paths:
            file = self._first if path == self._paths[0] else self._open(path)
            partition = self._partition(path)
            for place, cells, later in file.rows():
                if file is not self._first or partition:
                    by_name = dict(zip(file.columns, cells, strict=True)) | dict(later) | partition
                    if by_name and not set(file.columns) & set(self.columns):
                        raise InputError(
                            f"{path} shares no column with {self._paths[0].name}, so they are not parts of one table. "
                            "Give one of the files as --data."
                        )
                    cells = [by_name.pop(column, None) for column in self.columns]
                    later = by_name
                yield Row(f"{path}, {place}", cells, later)

    @cached_property
    def sample(self) -> list[Row]:
        """The first rows, from which the columns' roles are told, and some for each column that fills only later."""
        rows = first_rows(self.rows())
        sample = list(islice(rows, SAMPLE_ROWS))
        empty = (index for index in range(len(self.columns)) if all(row.cells[index] in (None, "") for row in sample))
        wanted = Counter(dict.fromkeys(empty, _LATE_SAMPLE_ROWS))
        while wanted and (row := next(rows, None)):
            if filled := Counter(index for index in wanted if row.cells[index] not in (None, "")):
                sample.append(row)
                wanted -= filled
        return sample

    @cached_property
    def sample_texts(self) -> list[list[str]]:
        return [list(map(clean, row.cells)) for row in self.sample]

    def damage_notes(self, texts: Iterable[str]) -> list[str]:
        """Counts the rows whose `texts` hold the mark of an invalid byte."""
        damaged = sum("\ufffd" in text for text in texts)
        if not damaged or format_of(self._paths[0]) in _BINARY:
            return []
        return [f"Rows with characters that are not valid {self.encoding}: {damaged:,}. Check --encoding."]

    def _shards(self) -> list[Path]:
        found = tables_under(self.path)
        names = [str(path.relative_to(self.path)) for path in found]
        if found:
            self.notes.append(f"Read from {count(len(found), 'file')} in the folder: {listing(names, 2)}.")
        return found

    def _partition(self, path: Path) -> dict[str, str]:
        """The columns that a partitioned table keeps in its folders' names, as in `label=spam/part-0.parquet`."""
        parts = (part.partition("=") for part in path.relative_to(self.path).parts[:-1])
        return {
            name: unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "") for name, is_pair, value in parts if is_pair
        }


def _is_supported(path: Path) -> bool:
    return path.name.lower().endswith((*SUFFIXES, *_GZIPPED))


def tables_under(folder: Path) -> list[Path]:
    """A folder's tables of one format: those of the training split, if any is named so."""
    found = [Path(file) for file in files_under(folder, (*TABLE_SUFFIXES, *_GZIPPED))]
    found = [path for path in found if format_of(path) in TABLE_SUFFIXES]
    found = [path for path in found if not _NOT_DATA.fullmatch(path.name) and path.is_file() and path.stat().st_size]
    # A partition's folder names a value, such as mode=train, which selects no split.
    found = [
        path for path in found if _TRAIN.search(re.sub(r"[^/]*=[^/]*/", "", str(path.relative_to(folder))))
    ] or found
    suffix = min(map(format_of, found), key=TABLE_SUFFIXES.index, default="")
    # A file that was unpacked beside its archive is read once.
    return [path for path in found if format_of(path) == suffix and path.with_suffix("") not in found]
