"""LoRA through peft: adds adapters to a transformers model, and saves them as peft loads them."""

import warnings
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import peft
from peft.utils import TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING as USUAL_TARGETS
from torch import nn
from transformers.pytorch_utils import Conv1D

from workbench.errors import InputError
from workbench.experiment.workload import Task
from workbench.words import listing

_PEFT_TASKS = {
    "causal-lm": "CAUSAL_LM",
    "seq2seq": "SEQ_2_SEQ_LM",
    "text-classification": "SEQ_CLS",
    "token-classification": "TOKEN_CLS",
    "question-answering": "QUESTION_ANS",
}


def with_lora(
    model: Any, rank: int, task: Task, new_layers: Collection[str] = (), revision: str | None = None
) -> tuple[nn.Module, str]:
    """The model with adapters, and a note on what trains. `new_layers`, which are not pretrained, train too."""
    whole = _heads(model)
    whole += [name for name, _ in model.named_modules() if name in new_layers and not _is_within(name, whole)]
    linear = [
        name
        for name, part in model.named_modules()
        if isinstance(part, nn.Linear | Conv1D) and part is not model.get_output_embeddings()
        if not _is_within(name, whole)
    ]
    if not linear:
        raise InputError(f"--lora adapts linear layers, and {type(model).__name__} has only its head. Leave it out.")
    config = peft.LoraConfig(
        r=rank,
        lora_alpha=2 * rank,
        target_modules=USUAL_TARGETS.get(model.config.model_type, linear),
        modules_to_save=list(whole) or None,
        task_type=_PEFT_TASKS.get(task),
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # peft sets it by itself, for GPT-2's layers.
        adapted = peft.get_peft_model(model, config, revision=revision)
    targets = dict.fromkeys(name.rpartition(".")[2] for name in adapted.base_model.targeted_module_names)
    trainable, total = adapted.get_nb_trainable_parameters()
    note = f"LoRA adapts the layers named {listing(list(targets), most=8)}"
    note += f", and {listing(whole)} train{'s' * (len(whole) == 1)} in full" if whole else ""
    return adapted, f"{note}: {trainable:,} of {total:,} parameters."


def write_adapter(module: nn.Module, folder: Path, final_folder: Path) -> None:
    """A built-in model's random weights exist nowhere else, so they go along, in `base`."""
    adapted: Any = next(part for part in module.modules() if isinstance(part, peft.PeftModel))
    base = adapted.get_base_model()
    if not base.name_or_path:
        base.save_pretrained(folder / "base", state_dict=peft.get_base_model_state_dict(adapted))
        adapted.active_peft_config.base_model_name_or_path = str(final_folder / "base")
    adapted.save_pretrained(folder, save_embedding_layers=False)  # Otherwise peft asks the Hub whether they grew.


def _heads(model: Any) -> list[str]:
    """The layers of a classifier. A language model's head is tied to its vocabulary, and stays frozen."""
    if model.get_output_embeddings() is not None:
        return []
    if model.config.model_type == "timm_wrapper":
        head = model.timm_model.get_classifier()
        return [name for name, part in model.named_modules() if part is head]
    return [name for name, part in model.named_children() if part is not model.base_model and list(part.parameters())]


def _is_within(name: str, parents: Iterable[str]) -> bool:
    return any(f"{name}.".startswith(f"{parent}.") for parent in parents)
