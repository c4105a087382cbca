"""Fine-tune a pretrained model on a text file, with or without ORTModule.

    python examples/finetune.py --model distilbert/distilbert-base-uncased --train_file texts.txt --output_dir out --ort

A causal model such as GPT-2 learns to predict the next word, an encoder such as DistilBERT to fill in masked words, and
an encoder-decoder such as T5 to finish each line.
This is an ordinary Trainer script but for the two classes that it imports from the workbench.
"""

from dataclasses import dataclass, field
from pathlib import Path

from transformers import (
    MODEL_FOR_MASKED_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    DataCollatorForSeq2Seq,
    HfArgumentParser,
    set_seed,
)

from workbench.integrations import ORTTrainer, ORTTrainingArguments


@dataclass
class Inputs:
    model: str = field(metadata={"help": "A Hub id or a folder."})
    train_file: str = field(metadata={"help": "A UTF-8 file with one text a line."})
    seq_len: int = field(default=128, metadata={"help": "Longer texts are cut to this many tokens."})
    dropout: bool = field(default=True, metadata={"help": "Turn it off to compare loss curves step by step."})


def main() -> None:
    inputs, arguments = HfArgumentParser((Inputs, ORTTrainingArguments)).parse_args_into_dataclasses()
    set_seed(arguments.seed)
    lines = [line.split() for line in Path(inputs.train_file).read_text(encoding="utf-8-sig").splitlines()]
    lines = [words for words in lines if len(words) >= 2]
    if not lines:
        raise SystemExit(f"{inputs.train_file} has no line of two words or more.")

    config = AutoConfig.from_pretrained(inputs.model)
    if not inputs.dropout:
        numbers = [name for name, value in config.to_dict().items() if isinstance(value, float)]
        rates = [name for name in numbers if "dropout" in name or name.endswith("pdrop")]
        config.update(dict.fromkeys(rates, 0.0))
    tokenizer = AutoTokenizer.from_pretrained(inputs.model)
    cut = {"truncation": True, "max_length": inputs.seq_len}

    if config.is_encoder_decoder:
        model = AutoModelForSeq2SeqLM.from_pretrained(inputs.model, config=config)
        halves = [(words[: len(words) // 2], words[len(words) // 2 :]) for words in lines]
        dataset = [tokenizer(" ".join(start), text_target=" ".join(end), **cut) for start, end in halves]
        collator = DataCollatorForSeq2Seq(tokenizer, model)
    elif type(config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False):
        model = AutoModelForMaskedLM.from_pretrained(inputs.model, config=config)
        dataset = [tokenizer(" ".join(words), **cut) for words in lines]
        collator = DataCollatorForLanguageModeling(tokenizer)
    else:
        model = AutoModelForCausalLM.from_pretrained(inputs.model, config=config)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        rows = (tokenizer(" ".join(words), **cut) for words in lines)
        dataset = [{**row, "labels": row["input_ids"]} for row in rows]
        collator = DataCollatorForSeq2Seq(tokenizer)  # It pads the labels with -100, and so keeps those of real ends.

    trainer = ORTTrainer(model, arguments, data_collator=collator, train_dataset=dataset, processing_class=tokenizer)
    trainer.train(resume_from_checkpoint=arguments.resume_from_checkpoint)
    trainer.save_model()
    trainer.save_state()


if __name__ == "__main__":
    main()
