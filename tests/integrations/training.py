import torch
from torch.nn.utils.rnn import pad_sequence

from tests.workloads.helpers import tiny_transformer
from workbench.integrations import ORTTrainingArguments

PADDING = {"input_ids": 0, "attention_mask": 0, "labels": -100}


def examples():
    """Of uneven length, so that the batches' shapes and their numbers of labels change."""
    generator = torch.Generator().manual_seed(0)
    rows = [torch.randint(3, 100, (4 + index % 11,), generator=generator) for index in range(32)]
    return [
        {"input_ids": ids, "attention_mask": ids * 0 + 1, "labels": ids.where(torch.arange(len(ids)) % 2 == 1, -100)}
        for ids in rows
    ]


def collate(rows):
    return {key: pad_sequence([row[key] for row in rows], True, value) for key, value in PADDING.items()}


def make_trainer(trainer, class_name, folder, arguments=ORTTrainingArguments, **settings):
    defaults = {"max_steps": 4, "logging_steps": 1, "per_device_train_batch_size": 4, "learning_rate": 1e-2}
    defaults |= {"save_strategy": "no", "disable_tqdm": True, "use_cpu": True}
    return trainer(
        tiny_transformer(class_name, use_cache=True),
        arguments(str(folder), **defaults | settings),
        data_collator=collate,
        train_dataset=examples(),
        eval_dataset=examples()[:8],
    )


def losses(trainer, key="loss"):
    values = [entry[key] for entry in trainer.state.log_history if key in entry]
    assert values
    return values


def backend_of(enabled):
    return getattr(enabled.training_step, "backend", None)
