"""ORTModule inside other training libraries. Importing this package imports torch and transformers."""

from workbench.integrations.arguments import ORTSeq2SeqTrainingArguments, ORTTrainingArguments
from workbench.integrations.trainer import ORTSeq2SeqTrainer, ORTTrainer

__all__ = ["ORTSeq2SeqTrainer", "ORTSeq2SeqTrainingArguments", "ORTTrainer", "ORTTrainingArguments"]
