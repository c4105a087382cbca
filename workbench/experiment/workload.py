"""Which model trains on which batches."""

from typing import Literal

from pydantic import Field

from workbench.experiment.base import Frozen

Size = Literal["tiny", "small", "base"]

MAX_BATCH_SIZE = 1 << 20
MAX_SEQ_LEN = 1 << 17


class WorkloadSpec(Frozen):
    """A model and its batches. `None` leaves a choice to the model."""

    model: str
    """A built-in name, `hf:ID`, `FILE.py:FUNCTION`, or `callable:NAME` for a factory passed from Python."""
    size: Size = "small"
    batch_size: int | None = Field(None, ge=1, le=MAX_BATCH_SIZE)
    seq_len: int | None = Field(None, ge=4, le=MAX_SEQ_LEN)
    data: str | None = None
    """A text file or a folder of images, instead of generated batches."""
    text_column: str | None = None
    label_column: str | None = None
    seed: int = Field(0, ge=0, lt=1 << 32)
