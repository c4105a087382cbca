"""Tables as data, so that HTML and Markdown show the same figures."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from workbench.ui.views.palette import Badge

Tone = Literal["", "good", "bad", "warn"]


@dataclass(frozen=True)
class Cell:
    text: str = ""
    tag: str = ""
    """A verdict in a word, coloured by `tone`."""
    tone: Tone = ""
    note: str = ""
    bar: float | None = None
    """A length from 0 to 1."""
    style: Literal["", "code", "faint", "large"] = ""

    def __str__(self) -> str:
        said = ", ".join(filter(None, [self.text, self.tag]))
        return " ".join(filter(None, [said, self.note and f"({self.note})"]))

    def __bool__(self) -> bool:
        return bool(self.text or self.tag or self.note)


@dataclass(frozen=True)
class Row:
    label: str
    cells: Sequence[Cell]
    hint: str = ""
    code: bool = False
    """Whether the label is an identifier."""


@dataclass(frozen=True)
class Table:
    """Groups of rows under their headings. The columns are variants or plain headings."""

    columns: Sequence[Badge | str]
    groups: Sequence[tuple[str, Sequence[Row]]]
    corner: str = ""
    most_columns: int = 5
    """So many fit on a sheet of paper."""

    def filled(self) -> "Table":
        """Without the rows and groups that say nothing."""
        groups = [(title, [row for row in rows if any(row.cells)]) for title, rows in self.groups]
        return replace(self, groups=[(title, rows) for title, rows in groups if rows])

    def parts(self) -> list["Table"]:
        """Cut into tables of about equal width."""
        if not self.columns:
            return []
        width = math.ceil(len(self.columns) / math.ceil(len(self.columns) / self.most_columns))
        parts = [self._columns(slice(start, start + width)).filled() for start in range(0, len(self.columns), width)]
        return [part for part in parts if part.groups]

    def _columns(self, chosen: slice) -> "Table":
        groups = [(title, [replace(row, cells=row.cells[chosen]) for row in rows]) for title, rows in self.groups]
        return replace(self, columns=self.columns[chosen], groups=groups)


def cells(values: Iterable[float | None], form: Callable[[float], str], longest: float | None = None) -> list[Cell]:
    """Figures in words; with `longest`, each above a bar on that scale."""
    return [Cell() if v is None else Cell(form(v), bar=v / longest if longest else None) for v in values]
