"""Loads the parts of an `hf:` model: from the cache, and from the Hub only what is not there."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from huggingface_hub import try_to_load_from_cache
from huggingface_hub.utils import httpx
from transformers import AutoConfig, AutoTokenizer, PreTrainedConfig
from transformers.utils import logging

from workbench.errors import InputError
from workbench.inputs.catalog.hub import OWN_FILE_HINT, HubModel

_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "vocab.txt", "vocab.json", "spiece.model")


@contextmanager
def quiet() -> Iterator[None]:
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


def load(auto_class: Any, hub: HubModel, *, cached: bool = True, **options: Any) -> Any:
    """With `cached`, the cache is tried first."""
    repository = hub.repository
    options |= {"revision": repository.commit, "trust_remote_code": False}
    try:
        if cached and repository.commit:
            with suppress(OSError):
                return auto_class.from_pretrained(repository.name, local_files_only=True, **options)
        return auto_class.from_pretrained(repository.name, **options)
    except (OSError, ValueError, ImportError, httpx.HTTPError) as error:
        if "trust_remote_code" in str(error):
            raise InputError(
                f"hf:{repository.name} needs remote code, which the workbench never runs. {OWN_FILE_HINT}"
            ) from error
        if lost := _lost_connection(error):
            raise repository.download_failed(lost) from error
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"transformers cannot load hf:{repository.name} for {hub.task}: {cause}") from error


def _lost_connection(error: BaseException | None) -> Exception | None:
    """transformers reports one as a file that the model lacks."""
    while error is not None and not isinstance(error, httpx.TransportError):
        error = error.__cause__
    return error


def load_config(hub: HubModel) -> Any:
    config = load(AutoConfig, hub)
    _reset_kernels(config)
    return config


def _reset_kernels(config: Any) -> None:
    """A config may name a kernel on the Hub, which transformers fetches and imports even without remote code."""
    config._attn_implementation = config._experts_implementation = None
    for part in vars(config).values():
        if isinstance(part, PreTrainedConfig):
            _reset_kernels(part)


def load_tokenizer(hub: HubModel) -> Any | None:
    """`None` for a folder that holds none."""
    repository = hub.repository
    if repository.commit is None:
        return load(AutoTokenizer, hub) if any(map(repository.file, _TOKENIZER_FILES)) else None
    # With files missing from the cache, a local load gives an empty tokenizer or one without its chat template, and no
    # error. The cache also remembers which files a model does not have.
    asked_before = ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
    cached = all(try_to_load_from_cache(repository.name, name, revision=repository.commit) for name in asked_before)
    return load(AutoTokenizer, hub, cached=cached)
