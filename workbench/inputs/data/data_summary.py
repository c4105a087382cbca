"""What was found in the user's data."""

from collections.abc import Hashable
from typing import Literal

from workbench.experiment.base import Frozen
from workbench.experiment.workload import Lengths
from workbench.words import count

_SAMPLE_NAMES = {"text": "text", "chats": "chat", "images": "image", "audio": "recording"}


class LeftOut:
    """The rows that were read so far and not trained on. One that comes again in a later epoch counts once."""

    def __init__(self) -> None:
        self.rows: dict[str, set[int]] = {}

    def add(self, reason: str, row: Hashable) -> None:
        self.rows.setdefault(reason, set()).add(hash(row))

    def notes(self) -> list[str]:
        return [f"Rows left out for {reason}: {len(rows):,}." for reason, rows in self.rows.items()]


class DataSummary(Frozen):
    """The figures cover the rows that were read, which in a large file are only the first."""

    kind: Literal["text", "chats", "images", "audio"]
    rows: int
    """Usable samples."""
    complete: bool = True
    """Whether `rows` covers the whole file."""
    columns: tuple[str, ...] = ()
    text_column: str | None = None
    label_column: str | None = None
    word_lengths: Lengths | None = None
    classes: dict[str, int] = {}
    """How many rows each class has, in the order of the class ids."""
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    """Where the run would not train on what the user may expect, such as on labels that are made up."""

    def sentence(self) -> str:
        """The summary in one sentence of plain text."""
        name = "prompt" if self.kind == "chats" and self.label_column is not None else _SAMPLE_NAMES[self.kind]
        text = f"{'' if self.complete else 'The first '}{count(self.rows, name)}"
        if self.text_column is not None:
            text += f" {'with transcripts ' if self.kind == 'audio' else ''}from column '{self.text_column}'"
        if words := self.word_lengths:
            spread = f"{words.min:,} to {words.max:,} words (median {words.median:g})"
            text += f", of {count(words.min, 'word') if words.min == words.max else spread}"
        if self.classes:
            text += f", in {len(self.classes):,} classes"
        if self.label_column is not None:
            role = " by" if self.classes else f", with {'answers' if self.kind == 'chats' else 'targets'} in"
            text += f"{role} column '{self.label_column}'"
        return text + "."
