"""Training arguments with `--ort` and `--ort_switches`."""

import warnings
from dataclasses import dataclass, field

from transformers import Seq2SeqTrainingArguments, TrainingArguments

from workbench.experiment.switches import check_switches, parse_variant


@dataclass
class ORTTrainingArguments(TrainingArguments):
    """`TrainingArguments`, and whether and how to train with ORTModule."""

    ort: bool = field(default=False, metadata={"help": "Run the forward and backward passes with ORTModule."})
    ort_switches: dict | str | None = field(
        default=None,
        metadata={"help": "SWITCH=VALUE,SWITCH=VALUE for --ort. `ort-workbench options` lists the switches."},
    )

    def __post_init__(self) -> None:
        if isinstance(self.ort_switches, str):
            # A variant's whole name is accepted, so that the winner of a comparison can be pasted.
            settings = self.ort_switches.strip()
            _, self.ort_switches = parse_variant(settings if settings.partition(":")[0] == "ort" else f"ort:{settings}")
        else:
            self.ort_switches = check_switches(self.ort_switches or {})
        if self.ort_switches and not self.ort:
            warnings.warn("ort_switches has no effect without --ort.", stacklevel=3)
        super().__post_init__()


@dataclass
class ORTSeq2SeqTrainingArguments(ORTTrainingArguments, Seq2SeqTrainingArguments):
    """`Seq2SeqTrainingArguments`, and whether and how to train with ORTModule."""
