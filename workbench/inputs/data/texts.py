"""Texts and their labels."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from statistics import median
from typing import NamedTuple

from workbench.errors import InputError
from workbench.experiment.workload import Lengths, Task
from workbench.inputs.data.columns import find_column, guess_label_column, guess_text_column, is_number, list_columns
from workbench.inputs.data.data_summary import DataSummary
from workbench.inputs.data.table_files import Table
from workbench.inputs.data.text_files import clean
from workbench.inputs.data.windows import Windows

MAX_CLASSES = 5_000
# A file that is sorted by label is read this many windows far in search of a second class.
_MAX_FIRST_WINDOWS = 20
_MISSING = ("nan", "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
_MADE_UP = "The losses then say nothing about your task; speed, memory and the check against PyTorch still hold."


class Example(NamedTuple):
    text: str
    label: str
    """A class, a target text, or empty where the run uses no labels."""


class TextData:
    """A table of texts, as a model with this `task` reads it. Opening it reads the first window only."""

    def __init__(
        self, table: Table, text_column: str | None, label_column: str | None, task: Task, warning: str = ""
    ) -> None:
        self._warning = warning
        self._table, self._task, self.left_out = table, task, table.left_out
        self._has_classes = task == "text-classification"
        takes_labels = self._has_classes or task == "seq2seq"
        if label_column is not None and table.columns and not takes_labels:
            raise InputError(f"--label-column does not apply: a model for {task} takes no label a row. Leave it out.")
        self._text, self._label = self._choose_columns(text_column, label_column, takes_labels)
        self._has_classes &= self._label is not None

        self._windows = Windows(self._examples, lambda example: len(example.text) + len(example.label))
        self.first_window = self._windows.first
        if not self.first_window:
            raise InputError(
                f"{table.path} has no row with both a text and a label. Check --text-column and --label-column."
            )
        self._counts = self._count_classes() if self._has_classes else Counter()
        declared = [] if self._label is None else table.class_names.get(table.columns[self._label], [])
        ids = {_class_name(clean(name)): index for index, name in enumerate(declared)}
        self.classes = tuple(sorted(self._counts, key=lambda name: (ids.get(name, 0), _class_order(name))))

    @property
    def has_labels(self) -> bool:
        return self._label is not None

    def windows(self) -> Iterator[list[Example]]:
        """The examples a window at a time, for ever. Each window is read when it is asked for."""
        for window in self._windows:
            yield list(filter(self._has_known_class, window)) if self._has_classes else window

    def summary(self) -> DataSummary:
        columns = self._table.columns
        words = [len(example.text.split()) for example in self.first_window]
        notes = [*self._table.notes, *self._table.damage_notes(map("".join, self.first_window))]
        notes += self.left_out.notes()
        if single := [f"'{name[:40]}'" for name in self.classes if self._counts[name] == 1]:
            notes.append(f"Classes with one row, perhaps a typing slip or a total: {', '.join(single[:5])}.")
        return DataSummary(
            kind="text",
            rows=len(words),
            complete=self._windows.complete,
            columns=columns,
            text_column=columns[self._text] if columns else None,
            label_column=None if self._label is None else columns[self._label],
            word_lengths=Lengths(min=min(words), median=median(words), max=max(words)),
            classes={name: self._counts[name] for name in self.classes},
            notes=tuple(notes),
            warnings=tuple(self._warnings()),
        )

    def _warnings(self) -> Iterator[str]:
        columns = self._table.columns
        unused = [i for i in range(len(columns)) if i != self._text and any(row[i] for row in self._table.sample_texts)]
        choose = f" To use {'one of ' if len(unused) > 1 else ''}{list_columns(columns, unused)}, set --label-column."
        choose = choose if unused else ""
        if self._warning:
            yield self._warning
        elif self._task in ("token-classification", "question-answering"):
            yield f"Labels for {self._task} are not read from the data: they are made up from the tokens. {_MADE_UP}"
        elif self._label is None and self._task == "text-classification":
            yield f"No column gives each text one class, so the labels are made up. {_MADE_UP}{choose}"
        elif self._label is None and self._task == "seq2seq" and unused:
            yield f"No column of targets was found, so the model learns to restore its masked input.{choose}"

    def _choose_columns(self, text: str | None, label: str | None, wants_labels: bool) -> tuple[int, int | None]:
        path, columns, sample = self._table.path, self._table.columns, self._table.sample_texts
        if all(cell is None or cell == "" for row in self._table.sample for cell in row.cells):
            raise InputError(f"{path} holds no texts. Give a file with one text a line or a row.")
        if not columns:
            if text is not None or label is not None:
                raise InputError(f"{path} is plain text, with no columns. If it is a table, name it .csv or .tsv.")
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
        for index, flag in ((text_index, "--text-column"), (label_index, "--label-column")):
            if index is not None and all(isinstance(row.cells[index], list) for row in self._table.sample):
                raise InputError(
                    f"{flag}: column '{columns[index]}' holds lists, bytes or dates. Choose one of texts or numbers."
                )
        return text_index, label_index

    def _examples(self) -> Iterator[Example]:
        for place, cells, _ in self._table.rows():
            text, label = clean(cells[self._text]), "" if self._label is None else clean(cells[self._label])
            label = _class_name(label) if self._has_classes else label
            if text and (label or self._label is None):
                yield Example(text, label)
            else:
                self.left_out.add("an empty text or label", place)

    def _has_known_class(self, example: Example) -> bool:
        if example.label not in self._counts:
            self.left_out.add("a class that the first rows lack", example)
        return example.label in self._counts

    def _count_classes(self) -> Counter[str]:
        counts = Counter(example.label for example in self.first_window)
        for _ in range(_MAX_FIRST_WINDOWS - 1):
            if len(counts) > 1 or not (more := self._windows.widen()):
                break
            counts.update(example.label for example in more)
        if 2 <= len(counts) <= MAX_CLASSES:
            return counts
        raise InputError(
            f"Column '{self._table.columns[self._label or 0]}' of {self._table.path} has {len(counts):,} different "
            f"{'value' if len(counts) == 1 else 'values'} in {len(self.first_window):,} rows, and a classifier takes "
            f"2 to {MAX_CLASSES:,} classes. Choose another with --label-column, or shuffle a file that is sorted."
        )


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
