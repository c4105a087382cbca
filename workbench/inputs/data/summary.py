"""What was found in the user's data."""

from typing import Literal

from workbench.experiment.base import Frozen
from workbench.experiment.workload import Lengths


class DataSummary(Frozen):
    """The figures cover the rows that were read, which in a large file are only the first."""

    kind: Literal["text", "images"]
    rows: int
    """Usable texts or images."""
    complete: bool = True
    """Whether `rows` covers the whole file."""
    columns: tuple[str, ...] = ()
    text_column: str | None = None
    label_column: str | None = None
    word_lengths: Lengths | None = None
    classes: dict[str, int] = {}
    """How many rows each class has, in the order of the class ids."""
    notes: tuple[str, ...] = ()

    def sentence(self) -> str:
        """The summary in one sentence of plain text."""
        text = f"{'' if self.complete else 'The first '}{self.rows:,} {'texts' if self.kind == 'text' else 'images'}"
        if self.text_column is not None:
            text += f" from column '{self.text_column}'"
        if words := self.word_lengths:
            text += f", of {words.min:,} to {words.max:,} words (median {words.median:g})"
        if self.classes:
            text += f", in {len(self.classes):,} classes"
        if self.label_column is not None:
            text += f"{' by' if self.classes else ', with targets in'} column '{self.label_column}'"
        return text + "."
