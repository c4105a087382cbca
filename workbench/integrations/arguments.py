"""Training arguments with `--ort` and its settings."""

import warnings
from dataclasses import dataclass, field

from transformers import Seq2SeqTrainingArguments, TrainingArguments

from workbench.experiment.switches import check_switches, parse_variant
from workbench.experiment.switches.recipes import as_compared

ORT_FUSED_ADAM = "adamw_ort_fused"


@dataclass
class ORTTrainingArguments(TrainingArguments):
    """`TrainingArguments`, and whether and how to train with ORTModule."""

    ort: bool = field(default=False, metadata={"help": "Run the forward and backward passes with ORTModule."})
    ort_switches: dict | str | None = field(
        default=None,
        metadata={"help": "SWITCH=VALUE,SWITCH=VALUE for --ort. `ort-workbench options` lists the switches."},
    )
    ort_recipe: str | None = field(
        default=None, metadata={"help": "The switch `recipe`: safe (the default), fast, or stock for the plain trace."}
    )
    ort_check_every: int | None = field(
        default=None,
        metadata={"help": "Repeat the first forward pass and every N-th in PyTorch, and stop on a mismatch."},
    )
    # Declared again, since the command line allows only the values of transformers' own list.
    optim: str = field(
        default=TrainingArguments.optim,
        metadata={"help": f"One of transformers' optimizers, or {ORT_FUSED_ADAM} for ORT's FusedAdam."},
    )

    def __post_init__(self) -> None:
        if isinstance(self.ort_switches, str):
            settings = self.ort_switches.strip()
            if settings.partition(":")[0] == "ort":  # A variant's whole name, pasted: it means what was compared.
                self.ort_switches = as_compared(parse_variant(settings)[1])
            else:
                _, self.ort_switches = parse_variant(f"ort:{settings}")
        else:
            self.ort_switches = check_switches(self.ort_switches or {})
        if not self.ort:
            for name in ("ort_switches", "ort_recipe", "ort_check_every"):
                if getattr(self, name):
                    warnings.warn(f"{name} has no effect without --ort.", stacklevel=3)
        if self.ort_recipe:
            self.ort_switches = check_switches({**self.ort_switches, "recipe": self.ort_recipe})
        if self.optim == ORT_FUSED_ADAM:
            self.optim = "adamw_torch"  # for transformers' own checks
            super().__post_init__()
            self.optim = ORT_FUSED_ADAM
        else:
            super().__post_init__()


@dataclass
class ORTSeq2SeqTrainingArguments(ORTTrainingArguments, Seq2SeqTrainingArguments):
    """`Seq2SeqTrainingArguments`, and whether and how to train with ORTModule."""
