"""Texts and their labels, read from a file a window at a time."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from statistics import median
from typing import NamedTuple

from workbench.errors import InputError
from workbench.experiment.workload import Lengths, Task
from workbench.inputs.data.columns import find_column, guess_label_column, guess_text_column, is_number
from workbench.inputs.data.decoding import clean, detect_encoding, read_lines
from workbench.inputs.data.delimited import DelimitedFile
from workbench.inputs.data.json_lines import JsonLinesFile
from workbench.inputs.data.summary import DataSummary

WINDOW_ROWS = 10_000
WINDOW_CHARACTERS = 8 << 20
MAX_CLASSES = 5_000
# A file that is sorted by label is read this many windows far in search of a second class.
_MAX_FIRST_WINDOWS = 20
_SAMPLE_ROWS = 1000
_MISSING = ("nan", "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")


class Example(NamedTuple):
    text: str
    label: str
    """A class, a target text, or empty where the run uses no labels."""


class _PlainFile:
    columns: tuple[str, ...] = ()

    def __init__(self, path: Path, encoding: str) -> None:
        self._path, self._encoding = path, encoding

    def rows(self) -> Iterator[list[str]]:
        return ([text] for text in map(clean, read_lines(self._path, self._encoding)) if text)


class TextData:
    """A text file, as a model with this `task` reads it. Opening it reads the first window only."""

    def __init__(
        self, path: Path, text_column: str | None, label_column: str | None, task: Task, encoding: str | None = None
    ) -> None:
        self._path, self._skipped, self._is_guessed = path, 0, encoding is None
        wanted = [name for name in (text_column, label_column) if name is not None]
        self._file, self._encoding = _open(path, wanted, encoding)
        self._has_classes = task == "text-classification"
        if label_column is not None and not self._has_classes and task != "seq2seq":
            raise InputError(f"--label-column does not apply: a model for {task} takes no label a row. Leave it out.")
        self._text, self._label = self._choose_columns(
            text_column, label_column, self._has_classes or task == "seq2seq"
        )
        self._has_classes &= self._label is not None

        self._rest = self._examples()
        self.first_window = _window(self._rest)
        if not self.first_window:
            raise InputError(f"{path} has no row with both a text and a label. Check --text-column and --label-column.")
        self._counts = self._count_classes() if self._has_classes else Counter()
        self.classes = tuple(sorted(self._counts, key=_class_order))
        self._following = list(islice(self._rest, 1))

    @property
    def has_labels(self) -> bool:
        return self._label is not None

    def windows(self) -> Iterator[list[Example]]:
        """The examples a window at a time, for ever. Each window is read when it is asked for."""
        yield self.first_window
        if not self._following:
            while True:
                yield self.first_window
        pending, source = self._following, self._rest
        while True:
            while window := pending + _window(source):
                pending = []
                yield [example for example in window if not self._has_classes or example.label in self._counts]
            source = self._examples()

    def summary(self) -> DataSummary:
        columns = self._file.columns
        words = [len(example.text.split()) for example in self.first_window]
        notes = []
        if self._is_guessed and not self._encoding.startswith("utf"):
            notes.append(
                f"The file is not Unicode, and was read as {self._encoding}. If that is wrong, give --encoding."
            )
        if damaged := sum("\ufffd" in example.text + example.label for example in self.first_window):
            notes.append(f"Rows with characters that are not valid {self._encoding}: {damaged:,}. Check --encoding.")
        if self._skipped:
            notes.append(f"Rows left out for an empty text or label: {self._skipped:,}.")
        if single := [f"'{name[:40]}'" for name in self.classes if self._counts[name] == 1]:
            notes.append(f"Classes with one row, perhaps a typing slip or a total: {', '.join(single[:5])}.")
        if self._following and self._has_classes:
            notes.append("Later rows are left out if their class is not among those of the first rows.")
        return DataSummary(
            kind="text",
            rows=len(words),
            complete=not self._following,
            columns=columns,
            text_column=columns[self._text] if columns else None,
            label_column=None if self._label is None else columns[self._label],
            word_lengths=Lengths(min=min(words), median=median(words), max=max(words)),
            classes={name: self._counts[name] for name in self.classes},
            notes=tuple(notes),
        )

    def _choose_columns(self, text: str | None, label: str | None, wants_labels: bool) -> tuple[int, int | None]:
        columns, sample = self._file.columns, list(islice(self._file.rows(), _SAMPLE_ROWS))
        if not any(any(row) for row in sample):
            raise InputError(f"{self._path} holds no texts. Give a file with one text a line or a row.")
        if not columns:
            if text is not None or label is not None:
                raise InputError(
                    f"{self._path} is plain text, with no columns. If it is a table, name it .csv or .tsv."
                )
            return 0, None
        label_index = None if label is None else find_column(columns, label, "--label-column")
        if text is None:
            text_index = guess_text_column(columns, sample, label_index)
        else:
            text_index = find_column(columns, text, "--text-column")
        if text_index == label_index:
            raise InputError("--text-column and --label-column name the same column. Choose two different ones.")
        if label_index is None and wants_labels:
            label_index = guess_label_column(columns, sample, text_index, classes=self._has_classes)
        return text_index, label_index

    def _examples(self) -> Iterator[Example]:
        for row in self._file.rows():
            text, label = row[self._text], "" if self._label is None else row[self._label]
            label = _class_name(label) if self._has_classes else label
            if text and (label or self._label is None):
                yield Example(text, label)
            else:
                self._skipped += 1

    def _count_classes(self) -> Counter[str]:
        counts = Counter(example.label for example in self.first_window)
        for _ in range(_MAX_FIRST_WINDOWS - 1):
            if len(counts) > 1 or not (more := _window(self._rest)):
                break
            self.first_window += more
            counts.update(example.label for example in more)
        if 2 <= len(counts) <= MAX_CLASSES:
            return counts
        column = self._file.columns[self._label or 0]
        raise InputError(
            f"Column '{column}' of {self._path} has {len(counts):,} different "
            f"{'value' if len(counts) == 1 else 'values'} in {len(self.first_window):,} rows, and a classifier takes "
            f"2 to {MAX_CLASSES:,} classes. Choose another with --label-column, or shuffle a file that is sorted."
        )


def _open(
    path: Path, wanted: list[str], encoding: str | None
) -> tuple[_PlainFile | DelimitedFile | JsonLinesFile, str]:
    suffix = path.suffix.lower()
    if not path.is_file() or suffix not in (".txt", ".csv", ".tsv", ".jsonl", ".ndjson"):
        raise InputError(f"--data for a text model is a .txt, .csv, .tsv or .jsonl file, and {path} is none of them.")
    if not os.access(path, os.R_OK):
        raise InputError(f"Cannot read {path}: permission denied.")
    encoding = encoding or detect_encoding(path)
    if suffix in (".csv", ".tsv"):
        return DelimitedFile(path, encoding, wanted), encoding
    return (_PlainFile if suffix == ".txt" else JsonLinesFile)(path, encoding), encoding


def _window(examples: Iterator[Example]) -> list[Example]:
    window, characters = [], 0
    for example in examples:
        window.append(example)
        characters += len(example.text) + len(example.label)
        if len(window) >= WINDOW_ROWS or characters >= WINDOW_CHARACTERS:
            break
    return window


@lru_cache(maxsize=MAX_CLASSES)
def _class_name(label: str) -> str:
    """One name for `Spam` and `spam.`, and for `1` and `1.0`. Empty for the marks of a missing value."""
    name = unicodedata.normalize("NFKC", label).casefold()
    if name in _MISSING:
        return ""
    if is_number(name) and len(name) < 16 and (number := float(name.replace(",", "."))).is_integer():
        return str(int(number))
    return name.removesuffix(".") or name


def _class_order(name: str) -> tuple[bool, float, str]:
    return (False, float(name.replace(",", ".")), name) if is_number(name) else (True, 0, name)
