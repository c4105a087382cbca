"""The settings of an experiment as form fields, and which of them a model takes."""

import re
from dataclasses import dataclass
from typing import get_args

from workbench.experiment.spec import DEFAULT_BUDGET_S, DEFAULT_TIMEOUT_S, Optimizer, Precision
from workbench.experiment.workload import TEXT_FILE_FIELDS, Dtype, Padding, Size
from workbench.inputs import catalog
from workbench.words import count


@dataclass(frozen=True)
class Field:
    """A choice, a toggle (its default is a bool), or else a number. Its name is the argument of `workbench.compare`."""

    name: str
    label: str
    default: str | float | None = None
    """`None` leaves the choice to the model and the data."""
    choices: tuple[str, ...] = ()
    help: str = ""


_FIELDS = (
    Field("size", "Size", "small", get_args(Size)),
    Field("batch_size", "Batch size"),
    Field("seq_len", "Sequence length"),
    Field("lora", "LoRA rank", help="Trains adapters of this rank. Empty trains every weight."),
    Field("padding", "Padding", None, get_args(Padding), "To the sequence length, or to each batch's longest sample."),
    Field("precision", "Precision", "fp32", get_args(Precision)),
    Field("dtype", "Weights", None, get_args(Dtype), "The type that the weights are loaded in. Adapters are float32."),
    Field("optimizer", "Optimizer", "adamw", get_args(Optimizer)),
    Field("device", "Device", "auto", ("auto", "cpu", "cuda", "ort")),
    Field("budget", "Budget (s)", DEFAULT_BUDGET_S, help="Time for timed steps, all variants together."),
    Field("steps", "Steps", help="Train exactly this far, instead of a budget."),
    Field("lr", "Learning rate", help="Empty takes one that suits the model."),
    Field("grad_accum", "Gradient accumulation", 1, help="Batches for each optimizer step."),
    Field("nproc", "Processes", 1, help="More than one trains under DDP."),
    Field("seed", "Seed", 0, help="For the weights and the batches."),
    Field("timeout", "Time-out (s)", DEFAULT_TIMEOUT_S, help="The longest wait for a worker."),
    Field("time_limit", "Time limit (s)", help="Ends the whole comparison, with the best verdict so far."),
    Field("balance_lengths", "Balance lengths", False, help="Regroup samples of uneven length."),
)
FIELDS = {field.name: field for field in _FIELDS}

DATA = Field("data", "Data", help="A file of texts or chats, or a folder of images or audio. Empty generates batches.")
TEXT_FILE = (
    Field("text_column", "Text column"),
    Field("label_column", "Label column"),
    Field("encoding", "Encoding", help="Such as cp1252, for a file whose encoding is guessed wrongly."),
)

_TEXT_FILE = frozenset(TEXT_FILE_FIELDS)
_ALL = frozenset(FIELDS) | _TEXT_FILE | {DATA.name}
_LABELS = {field.name: field.label for field in (*_FIELDS, DATA, *TEXT_FILE)}
_CHOICES = "|".join(choice for field in _FIELDS for choice in field.choices)
_COMMAND_LINE_WORDS = re.compile(
    r"`[^`]*`"  # A whole command is meant for a terminal, and stays as it is.
    rf"|(?P<verb>\b(?:[Uu]se|[Gg]ive|[Pp]ass|[Tt]ry) )?--(?P<flag>[a-z-]+)(?P<value> (?:\d+|{_CHOICES})\b)?"
    r"|^(?P<argument>\w+): it "
)
_PLAIN_WORDS = {
    r"a valid integer(, (unable to parse string as an integer|got a number with a fractional part))?": "a whole number",
    r"a valid number(, unable to parse string as a number)?": "a number",
    "greater than or equal to": "at least",
    "less than or equal to": "at most",
}
"""For pydantic's."""


def in_form_words(message: str) -> str:
    """A message that names flags or arguments, with the form's fields in their place."""

    def reworded(found: re.Match[str]) -> str:
        name = (found["flag"] or found["argument"] or "").replace("-", "_")
        if name not in _LABELS:
            return found[0]
        label, verb, value = f"“{_LABELS[name]}”", found["verb"] or "", found["value"] or ""
        if found["argument"]:
            return f"{label} "
        return f"{'Set' if verb[0].isupper() else 'set'} {label} to{value}" if verb and value else verb + label + value

    for theirs, ours in _PLAIN_WORDS.items():
        message = re.sub(f"(?<=should be ){theirs}", ours, message)
    return _COMMAND_LINE_WORDS.sub(reworded, message)


def applicable(model: str) -> frozenset[str]:
    """The settings that this model takes: names of `FIELDS`, `data` and `TEXT_FILE_FIELDS`."""
    kind = catalog.model_kind(model)
    if kind == "script":
        return frozenset({"batch_size", "budget", "steps", "nproc", "timeout", "time_limit"})
    if kind in ("file", "callable"):
        return _ALL - _TEXT_FILE - {"size", "lora", "dtype", "padding", "data"}
    if kind == "hf":
        return _ALL - {"size"}
    if not (builtin := catalog.BUILTINS.get(model)):
        return _ALL
    taken = _ALL if builtin.is_transformer else _ALL - {"lora"}
    if builtin.task == "classification":
        return taken - _TEXT_FILE - {"seq_len", "padding", "data"}
    if builtin.task == "image-classification":
        return taken - _TEXT_FILE - {"seq_len", "padding"}
    return taken


def model_note(model: str, size: str | None = None) -> str:
    """A line on what a model is. It opens no file and no connection."""
    kind = catalog.model_kind(model)
    if kind == "hf":
        return "Pretrained weights, downloaded on first use. The task comes from the model's config."
    if model.removeprefix("callable:").startswith(("module:", "trainer:")):
        return "Your own objects, copied at each run."
    if kind == "script":
        return "Your script, run until it starts to train. It sets the precision, the optimizer and the device."
    if kind != "builtin":
        return "Your own model, with its own batches."
    if model not in catalog.BUILTINS:
        return "Give a built-in model, or hf: and a Hub id."
    builtin = catalog.BUILTINS[model]
    shape = next((shape for name, shape in builtin.sizes.items() if name == size), builtin.sizes["small"])
    return f"{builtin.description}. {count(shape.layers, 'layer')} of width {shape.width:,}, random weights."
