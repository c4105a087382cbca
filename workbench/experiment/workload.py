"""Which model trains on which batches."""

from typing import Literal

from pydantic import Field

from workbench.experiment.base import Frozen

Size = Literal["tiny", "small", "base"]
Task = Literal[
    "classification",
    "image-classification",
    "text-classification",
    "token-classification",
    "question-answering",
    "masked-lm",
    "causal-lm",
    "seq2seq",
    "speech-recognition",
]
Padding = Literal["fixed", "longest"]
Dtype = Literal["float32", "bfloat16"]

MAX_BATCH_SIZE = 1 << 20
MAX_SEQ_LEN = 1 << 17
MAX_LORA_RANK = 4096
SIZE_FIELDS = ("batch_size", "seq_len")
TEXT_FILE_FIELDS = ("text_column", "label_column", "encoding")
"""The settings that say how to read a text file, and apply to no other data."""


def short_name(model: str) -> str:
    """Without the folders or the owner. A script's arguments may hold slashes too."""
    name, *arguments = model.partition(" -- ")
    return "".join([name.rpartition("/")[2], *arguments])


def usual_padding(data: str | None) -> Padding:
    """Real loaders pad to the longest sample. More padding than that flatters every variant that skips it."""
    return "fixed" if data is None else "longest"


def usual_dtype(lora: object, precision: object) -> Dtype:
    """Autocast would cast frozen weights anew at every step, so people load them in bf16."""
    return "bfloat16" if lora and precision == "bf16" else "float32"


class WorkloadSpec(Frozen):
    """A model and its batches. `None` leaves a choice to the model."""

    model: str
    """A built-in name, `hf:ID`, `FILE.py:FUNCTION`, or what Python passed: `callable:`, `module:` or `trainer:`."""
    size: Size = "small"
    lora: int | None = Field(None, ge=1, le=MAX_LORA_RANK)
    """The rank of the LoRA adapters that train in place of the model's own weights."""
    dtype: Dtype | None = None
    """Of the weights, but for LoRA's adapters. `None` is float32, or whatever the user's own code builds."""
    batch_size: int | None = Field(None, ge=1, le=MAX_BATCH_SIZE)
    seq_len: int | None = Field(None, ge=4, le=MAX_SEQ_LEN)
    padding: Padding | None = "fixed"
    """Whether a batch is padded to `seq_len`, or to its longest sample. A record without the key was padded `fixed`."""
    data: str | None = None
    """A text file or a folder of images, instead of generated batches."""
    text_column: str | None = None
    label_column: str | None = None
    encoding: str | None = Field(None, pattern=r"^[ -~]{1,40}$")
    """Python's name for the text file's encoding, in place of a guess."""
    seed: int = Field(0, ge=0, lt=1 << 32)

    @property
    def name(self) -> str:
        return short_name(self.model)


class Lengths(Frozen):
    """The spread of some lengths."""

    min: int
    median: float
    max: int


class WorkloadInfo(Frozen):
    """What a built workload turned out to be. `None` is a figure that does not apply or is not known."""

    description: str
    variable: str | None = None
    """The user's name for the module or the Trainer."""
    task: Task | None = None
    parameters: int
    trainable_parameters: int
    token_lengths: Lengths | None = None
    """Tokens in a sample, without padding, over the first batches."""
    padding_share: float | None = None
    """The share of input positions that are padding, from 0 to 1."""
    label_density: float | None = None
    """The share of labels that count towards the loss, from 0 to 1."""
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    """Where the batches are not what the user may expect, such as labels that are made up."""
