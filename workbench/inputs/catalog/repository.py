"""Where the files of an `hf:` model are: in a folder, or on the Hub at one commit."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workbench.errors import InputError, cause_of

CONFIG = "config.json"
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
"""In the order in which transformers looks for them."""


@dataclass(frozen=True)
class Repository:
    name: str
    """A Hub id, or the absolute path of a folder."""
    commit: str | None = None
    """`None` for a folder."""

    @property
    def model(self) -> str:
        """The MODEL that names these very files."""
        return f"hf:{self.name}@{self.commit}" if self.commit else f"hf:{self.name}"

    def file(self, name: str, **options: Any) -> Path | None:
        """One of the model's files, downloaded first if the cache knows nothing of it. `None` if it has none such."""
        if self.commit is None:
            return path if (path := Path(self.name, name)).is_file() else None
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        if (cached := try_to_load_from_cache(self.name, name, revision=self.commit)) is not None:
            return Path(cached) if isinstance(cached, str) else None
        try:
            return Path(hf_hub_download(self.name, name, revision=self.commit, **options))
        except errors.RemoteEntryNotFoundError:
            return None
        except _download_errors() as error:
            raise self.download_failed(error) from error

    def is_known(self, name: str) -> bool:
        """Whether the cache holds the file, or knows that the model has none such."""
        from huggingface_hub import try_to_load_from_cache

        return try_to_load_from_cache(self.name, name, revision=self.commit) is not None

    def weight_files(self) -> list[str]:
        """Of a model on the Hub. Of them all, this downloads only the index of a checkpoint in shards."""
        cached = (name for name in _WEIGHTS if self.is_known(name) and self.file(name))
        name = next(cached, None) or next(filter(self._is_on_the_hub, _WEIGHTS), "")
        if not name.endswith(".json") or not (index := self.file(name)):
            return [name] if name else []
        try:
            return sorted(set(map(str, json.loads(index.read_bytes())["weight_map"].values())))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"{index} lists no shards under 'weight_map'. Choose another model.") from error

    def _is_on_the_hub(self, name: str) -> bool:
        import huggingface_hub as hub

        try:
            hub.get_hf_file_metadata(hub.hf_hub_url(self.name, name, revision=self.commit))
        except hub.errors.RemoteEntryNotFoundError:
            return False
        except _download_errors() as error:
            raise self.download_failed(error) from error
        return True

    def download_failed(self, error: Exception) -> InputError:
        cause = cause_of(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        return InputError(
            f"Downloading {self.name} from the Hugging Face Hub failed: {cause}. "
            "Check the connection and the free disk space, and run it again."
        )


def _download_errors() -> tuple[type[Exception], ...]:
    """The Hub's client lets the errors of its HTTP library through."""
    from huggingface_hub.utils import httpx

    return OSError, httpx.HTTPError


def locate(model: str, timeout_s: float | None = None) -> Repository:
    """What `hf:FOLDER`, `hf:ID` or `hf:ID@REVISION` names. The Hub is asked only if the cache does not know."""
    text = model.removeprefix("hf:").strip()
    name, at, revision = (part.strip() for part in text.partition("@"))
    if os.path.isdir(folder := os.path.abspath(os.path.expanduser(text))) and text:
        return Repository(folder)
    if not name:
        raise InputError("Put a Hub id or a folder after 'hf:', as in hf:distilbert/distilgpt2.")
    if os.path.isdir(os.path.expanduser(name)):  # transformers would read it in place of the Hub's model.
        raise InputError(f"{name} is a folder here, and a folder has no revisions. Leave out '@{revision}'.")
    if text.startswith(("/", ".", "~")):
        raise InputError(f"There is no folder {folder}. Give the folder that save_pretrained() wrote, or a Hub id.")
    if at and (not revision or not revision.isprintable() or {"", ".", ".."} & set(revision.split("/"))):
        raise InputError(f"Put a branch, a tag or a commit after the '@', as in hf:{name}@main.")
    # The cache keeps each file in a folder that is named after its commit.
    return Repository(name, Path(_config_file(name, revision or "main", timeout_s)).parent.name)


def _config_file(name: str, revision: str, timeout_s: float | None) -> str:
    import huggingface_hub as hub

    try:
        if isinstance(cached := hub.try_to_load_from_cache(name, CONFIG, revision=revision), str):
            return cached
        # A download tries a Hub that does not answer again and again, for minutes. This asks once.
        url = hub.hf_hub_url(name, CONFIG, revision=revision)
        hub.get_hf_file_metadata(url, timeout=timeout_s or hub.constants.HF_HUB_ETAG_TIMEOUT)
    except hub.errors.HFValidationError as error:
        raise InputError(f"'{name}' is neither a folder nor a Hub id, such as distilbert/distilgpt2.") from error
    except _download_errors() as error:
        raise InputError(_why_not_found(name, revision, error)) from error
    try:
        return hub.hf_hub_download(name, CONFIG, revision=revision)
    except _download_errors() as error:
        raise Repository(name).download_failed(error) from error


def _why_not_found(name: str, revision: str, error: Exception) -> str:
    from huggingface_hub.errors import RevisionNotFoundError

    if isinstance(error, RevisionNotFoundError):
        return f"{name} has no branch, tag or commit '{revision}'. See its page on the Hub, or leave the revision out."
    asked = name if revision == "main" else f"{name}@{revision}"
    if (status := getattr(getattr(error, "response", None), "status_code", None)) in (401, 403, 404):
        return (
            f"The Hugging Face Hub gives no {CONFIG} for '{asked}' (HTTP {status}). "
            "Check the spelling; for a private or gated model, run `hf auth login` first."
        )
    return (
        f"'{asked}' is not in the cache, and the Hugging Face Hub cannot be reached. "
        "Check the connection and HF_HUB_OFFLINE, or give a local folder."
    )
