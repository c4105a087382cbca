"""Builds `hf:` models: transformers' own classes, with their own loss."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
import transformers

from workbench.engine.workloads.batch import Batch
from workbench.engine.workloads.feed import Feed
from workbench.engine.workloads.hub_loader import load, load_config, load_tokenizer, quiet
from workbench.engine.workloads.vocabulary import END, PAD, Vocabulary, hashed_vocabulary, tokenizer_vocabulary
from workbench.engine.workloads.workload import Workload
from workbench.errors import InputError
from workbench.experiment.workload import WorkloadSpec
from workbench.inputs.catalog.hub import HubModel, hub_model
from workbench.words import listing

_AUTO_CLASSES = {
    "masked-lm": transformers.AutoModelForMaskedLM,
    "causal-lm": transformers.AutoModelForCausalLM,
    "seq2seq": transformers.AutoModelForSeq2SeqLM,
    "text-classification": transformers.AutoModelForSequenceClassification,
    "token-classification": transformers.AutoModelForTokenClassification,
    "question-answering": transformers.AutoModelForQuestionAnswering,
    "image-classification": transformers.AutoModelForImageClassification,
    "speech-recognition": transformers.AutoModelForSpeechSeq2Seq,
}


def build_pretrained(spec: WorkloadSpec) -> Workload:
    hub = hub_model(spec)
    feed = Feed(spec, hub.task)
    with quiet():
        config = load_config(hub)
        _configure(config, feed)
        batches = _batches(spec, hub, config, feed)
        model, new_layers = _load_model(hub, config, feed.dtype)
    commit = hub.repository.commit
    description = f"{type(model).__name__}, pretrained: {hub.repository.name}" + (f"@{commit[:7]}" if commit else "")
    description += ", in bfloat16" * (spec.dtype == "bfloat16")
    notes = [f"Newly initialised, since the checkpoint has none that fit: {listing(new_layers)}."] if new_layers else []
    if hub.is_ctc:
        from workbench.engine.workloads.speech import prepare_ctc

        notes += prepare_ctc(model)
    if spec.lora:
        from workbench.engine.workloads.adapters import with_lora

        model, note = with_lora(model, spec.lora, hub.task, new_layers, commit)
        description, notes = f"{description}, with LoRA of rank {spec.lora}", [*notes, note]
    return Workload(
        model,
        batches,
        description=description,
        task=hub.task,
        notes=notes + feed.notes,
        warnings=feed.warnings,
        preview=feed.preview,
        late_notes=feed.left_out.notes,
    )


def _batches(spec: WorkloadSpec, hub: HubModel, config: Any, feed: Feed) -> Iterator[Batch]:
    if hub.task == "speech-recognition":
        from workbench.engine.workloads.speech import speech_batches

        return speech_batches(hub, config, feed)
    classes = max(2, config.num_labels)
    if side := hub.shape.image_size:
        timm = getattr(config, "pretrained_cfg", None)
        shape = (timm["input_size"][0] if timm else getattr(config, "num_channels", 3), side, side)
        batches = feed.arrays("pixel_values", shape, classes, **(_normalisation(hub, timm) if spec.data else {}))
    else:
        vocabulary = _vocabulary(hub, config, needs_tokenizer=spec.data is not None)
        if getattr(config, "pad_token_id", None) is None:
            config.pad_token_id = vocabulary.pad
        batches = feed.text(vocabulary, classes)
    if hub.task in ("text-classification", "image-classification"):
        return (_fit_labels(batch, config) for batch in batches)
    return batches


def _configure(config: Any, feed: Feed) -> None:
    if hasattr(config, "use_cache"):
        config.use_cache = False  # Training has no use for the keys and values that generation keeps.
    if not config.num_labels:  # One of timm's backbones, which has no head.
        config.num_labels = 2
    if not feed.class_names:
        return
    config.problem_type = "single_label_classification"
    known = {str(name).casefold(): index for index, name in config.id2label.items()}
    if sorted(known) == sorted(name.casefold() for name in feed.class_names):  # The head knows these very classes.
        feed.class_names = tuple(sorted(feed.class_names, key=lambda name: known[name.casefold()]))
    else:
        config.id2label = dict(enumerate(feed.class_names))
        config.label2id = {name: index for index, name in enumerate(feed.class_names)}


def _normalisation(hub: HubModel, timm: dict[str, Any] | None) -> dict[str, Any]:
    """The mean and deviation that the model's images were normalised with, where it states them."""
    try:
        if timm:
            return {"mean": timm["mean"], "std": timm["std"]}
        file = hub.repository.file("preprocessor_config.json")
        settings = json.loads(file.read_bytes()) if file else {}
        return {"mean": settings["image_mean"], "std": settings["image_std"]}
    except (KeyError, json.JSONDecodeError):
        return {}


def _load_model(hub: HubModel, config: Any, dtype: torch.dtype) -> tuple[torch.nn.Module, list[str]]:
    """The model, and its layers that the checkpoint has no weights for."""
    model, report = load(
        transformers.AutoModelForCTC if hub.is_ctc else _AUTO_CLASSES[hub.task],
        hub,
        config=config,
        dtype=dtype,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    new = {*report["missing_keys"], *(entry[0] for entry in report["mismatched_keys"])}
    return model, sorted({name.removesuffix(".weight").removesuffix(".bias") for name in new})


def _vocabulary(hub: HubModel, config: Any, *, needs_tokenizer: bool) -> Vocabulary:
    if (tokenizer := load_tokenizer(hub)) is not None:
        return tokenizer_vocabulary(tokenizer, config.vocab_size)
    if needs_tokenizer:
        raise InputError(
            f"--data needs the model's tokenizer. Add it with tokenizer.save_pretrained({hub.repository.name!r})."
        )
    pad, end = getattr(config, "pad_token_id", None), getattr(config, "eos_token_id", None)

    def usable(token: Any, default: int) -> int:
        return token if isinstance(token, int) and 0 <= token < config.vocab_size else default

    return hashed_vocabulary(config.vocab_size, usable(pad, PAD), usable(end, END))


def _fit_labels(batch: Batch, config: Any) -> Batch:
    """Give a regression or multi-label head the float labels that its loss takes."""
    labels = batch.kwargs["labels"]
    if config.num_labels == 1:
        labels = labels.float()
    elif config.problem_type in ("regression", "multi_label_classification"):
        labels = torch.nn.functional.one_hot(labels, config.num_labels).float()
    return replace(batch, kwargs={**batch.kwargs, "labels": labels})
