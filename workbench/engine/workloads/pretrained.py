"""Builds `hf:` models: transformers' own classes, with their own loss."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
import transformers
from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError
from transformers import AutoConfig, AutoTokenizer
from transformers.utils import logging

from workbench.engine.workloads.batch import Batch
from workbench.engine.workloads.feed import Feed
from workbench.engine.workloads.vocabulary import END, PAD, Vocabulary, hashed_vocabulary, tokenizer_vocabulary
from workbench.engine.workloads.workload import Workload
from workbench.errors import InputError
from workbench.experiment.workload import WorkloadSpec
from workbench.inputs.catalog.hub import OWN_FILE_HINT, HubModel, hub_model, model_file

_AUTO_CLASSES = {
    "masked-lm": transformers.AutoModelForMaskedLM,
    "causal-lm": transformers.AutoModelForCausalLM,
    "seq2seq": transformers.AutoModelForSeq2SeqLM,
    "text-classification": transformers.AutoModelForSequenceClassification,
    "token-classification": transformers.AutoModelForTokenClassification,
    "question-answering": transformers.AutoModelForQuestionAnswering,
    "image-classification": transformers.AutoModelForImageClassification,
}
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "vocab.txt", "vocab.json", "spiece.model")


def build_pretrained(spec: WorkloadSpec) -> Workload:
    hub = hub_model(spec)
    feed = Feed(spec, hub.task)
    notes: list[str] = []
    with _quiet():
        config = _load(AutoConfig, hub)
        _configure(config, feed)
        classes = max(2, config.num_labels)
        if side := hub.shape.image_size:
            shape = (getattr(config, "num_channels", 3), side, side)
            batches = feed.arrays("pixel_values", shape, classes, **(_normalisation(hub) if spec.data else {}))
        else:
            vocabulary = _vocabulary(hub, config, needs_tokenizer=spec.data is not None)
            if getattr(config, "pad_token_id", None) is None:
                config.pad_token_id = vocabulary.pad
            batches = feed.text(vocabulary, classes)
        model = _load_model(hub, config, notes)
    if hub.task in ("text-classification", "image-classification"):
        batches = (_fit_labels(batch, config) for batch in batches)
    description = f"{type(model).__name__}, pretrained: {hub.location}"
    return Workload(
        model, batches, description=description, task=hub.task, notes=notes + feed.notes, preview=feed.preview
    )


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide the loader's progress bars and its table of missing weights, which the notes sum up."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def _load(auto_class: Any, hub: HubModel, **options: Any) -> Any:
    """Load from the cache, and go to the network only for what is not there."""
    try:
        try:
            return auto_class.from_pretrained(hub.location, trust_remote_code=False, local_files_only=True, **options)
        except OSError:
            return auto_class.from_pretrained(hub.location, trust_remote_code=False, **options)
    except (OSError, ValueError, ImportError) as error:
        if "trust_remote_code" in str(error):
            raise InputError(
                f"hf:{hub.location} needs remote code, which the workbench never runs. {OWN_FILE_HINT}"
            ) from error
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"transformers cannot load hf:{hub.location} for {hub.task}: {cause}") from error


def _configure(config: Any, feed: Feed) -> None:
    if hasattr(config, "use_cache"):
        config.use_cache = False  # Training has no use for the keys and values that generation keeps.
    if not feed.class_names:
        return
    config.problem_type = "single_label_classification"
    known = {str(name).casefold(): index for index, name in config.id2label.items()}
    if sorted(known) == sorted(name.casefold() for name in feed.class_names):  # The head knows these very classes.
        feed.class_names = tuple(sorted(feed.class_names, key=lambda name: known[name.casefold()]))
    else:
        config.id2label = dict(enumerate(feed.class_names))
        config.label2id = {name: index for index, name in enumerate(feed.class_names)}


def _normalisation(hub: HubModel) -> dict[str, Any]:
    """The mean and deviation that the model's images were normalised with, where it states them."""
    try:
        settings = json.loads(model_file(hub.location, "preprocessor_config.json").read_bytes())
        return {"mean": settings["image_mean"], "std": settings["image_std"]}
    except (OSError, KeyError, ValueError, EntryNotFoundError):
        return {}


def _load_model(hub: HubModel, config: Any, notes: list[str]) -> torch.nn.Module:
    model, report = _load(
        _AUTO_CLASSES[hub.task],
        hub,
        config=config,
        dtype=torch.float32,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    new = {*report["missing_keys"], *(entry[0] for entry in report["mismatched_keys"])}
    if layers := sorted({name.rpartition(".")[0] or name for name in new}):
        more = f" and {len(layers) - 4} more" if len(layers) > 4 else ""
        notes.append(f"Newly initialised, since the checkpoint has none that fit: {', '.join(layers[:4])}{more}.")
    return model


def _vocabulary(hub: HubModel, config: Any, *, needs_tokenizer: bool) -> Vocabulary:
    if not os.path.isdir(hub.location):
        # With no files cached, a local-only load gives an empty tokenizer rather than an error.
        if not isinstance(try_to_load_from_cache(hub.location, "tokenizer.json"), str):
            _download_tokenizer(hub)
        return tokenizer_vocabulary(_load(AutoTokenizer, hub), config.vocab_size)
    if any(os.path.exists(os.path.join(hub.location, name)) for name in _TOKENIZER_FILES):
        return tokenizer_vocabulary(_load(AutoTokenizer, hub), config.vocab_size)
    if needs_tokenizer:
        raise InputError(
            f"--data needs the model's tokenizer. Add it with tokenizer.save_pretrained({hub.location!r})."
        )
    pad, end = getattr(config, "pad_token_id", None), getattr(config, "eos_token_id", None)

    def usable(token: Any, default: int) -> int:
        return token if isinstance(token, int) and 0 <= token < config.vocab_size else default

    return hashed_vocabulary(config.vocab_size, usable(pad, PAD), usable(end, END))


def _download_tokenizer(hub: HubModel) -> None:
    if try_to_load_from_cache(hub.location, "tokenizer.json") is not None:
        return  # The cache remembers that the model has no such file, so an earlier run fetched the others.
    try:
        AutoTokenizer.from_pretrained(hub.location, trust_remote_code=False)
    except (OSError, ValueError, ImportError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"transformers cannot load the tokenizer of hf:{hub.location}: {cause}") from error


def _fit_labels(batch: Batch, config: Any) -> Batch:
    """Give a regression or multi-label head the float labels that its loss takes."""
    labels = batch.kwargs["labels"]
    if config.num_labels == 1:
        labels = labels.float()
    elif config.problem_type in ("regression", "multi_label_classification"):
        labels = torch.nn.functional.one_hot(labels, config.num_labels).float()
    return replace(batch, kwargs={**batch.kwargs, "labels": labels})
