"""Reads a Hugging Face model's `config.json` without transformers, to learn its task and shape."""

import json
import os
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from workbench.errors import InputError
from workbench.experiment.workload import Task, WorkloadSpec
from workbench.inputs.catalog.builtin import Shape

_TASK_OF_SUFFIX: dict[str, Task] = {
    "ForMaskedLM": "masked-lm",
    "ForPreTraining": "masked-lm",
    "ForCausalLM": "causal-lm",
    "LMHeadModel": "causal-lm",
    "ForConditionalGeneration": "seq2seq",
    "MarianMTModel": "seq2seq",
    "ForSequenceClassification": "text-classification",
    "ForTokenClassification": "token-classification",
    "ForQuestionAnswering": "question-answering",
    "ForImageClassification": "image-classification",
    "ForImageClassificationWithTeacher": "image-classification",
}
# These count positions from just after the padding id, which leaves two fewer than the config says.
_OFFSET_POSITIONS = {"roberta", "xlm-roberta", "camembert", "mpnet", "longformer", "data2vec-text"}
OWN_FILE_HINT = "To train it, build it and its batches in a function of your own, and pass FILE.py:FUNCTION."


@dataclass(frozen=True)
class HubModel:
    """What the configuration of an `hf:` model says."""

    location: str
    """A Hub id, or the absolute path of a folder."""
    task: Task
    shape: Shape
    family: str | None
    """The model's package in `transformers.models`, where it is named after the model's type."""


def hub_model(spec: WorkloadSpec) -> HubModel:
    """Describe an `hf:` model. The network is used only if its configuration is not in the cache."""
    location = _locate(spec.model.removeprefix("hf:").strip())
    config = _read_config(location)
    model_type = config.get("model_type")
    if not isinstance(model_type, str):
        raise InputError(f"hf:{location} is not a transformers model: its config has no model_type. {OWN_FILE_HINT}")
    family = _family(model_type)
    if family is None and "auto_map" in config:
        raise InputError(f"hf:{location} needs remote code, which the workbench never runs. {OWN_FILE_HINT}")
    if config.get("quantization_config"):
        raise InputError(f"hf:{location} has quantized weights, which cannot be trained. Use its unquantized original.")
    task = _task(location, config)
    if task == "masked-lm" and spec.label_column is not None:
        task = "text-classification"
    return HubModel(location, task, _shape(config, task), family)


def _locate(name: str) -> str:
    if not name:
        raise InputError("Put a Hub id or a folder after 'hf:', as in hf:distilbert/distilgpt2.")
    folder = os.path.abspath(os.path.expanduser(name))
    if os.path.isdir(folder):
        return folder
    if name.startswith(("/", ".", "~")):
        raise InputError(f"There is no folder {folder}. Give the folder that save_pretrained() wrote, or a Hub id.")
    return name


def _read_config(location: str) -> dict[str, Any]:
    path = _find_config(location)
    try:
        config = json.loads(path.read_bytes())
    except FileNotFoundError as error:
        raise InputError(f"{location} holds no config.json. Give the folder that save_pretrained() wrote.") from error
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    if not isinstance(config, dict):
        raise InputError(f"{path} is not a transformers configuration: it holds no JSON object.")
    return config


def model_file(location: str, name: str) -> Path:
    """The path of one of a model's files, downloaded first if it is not in the cache."""
    if os.path.isabs(location):
        return Path(location, name)
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(location, name)
    return Path(cached if isinstance(cached, str) else hf_hub_download(location, name))


def _find_config(model_id: str) -> Path:
    from huggingface_hub import errors

    try:
        return model_file(model_id, "config.json")
    except errors.HFValidationError as error:
        raise InputError(f"'{model_id}' is neither a folder nor a Hub id, such as distilbert/distilgpt2.") from error
    except (errors.HfHubHTTPError, errors.EntryNotFoundError, OSError) as error:
        # The client reports a refusal as a cache miss, with the server's answer as the cause.
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        if response is not None and response.status_code in (401, 403, 404):
            raise InputError(
                f"The Hugging Face Hub gives no config.json for '{model_id}' (HTTP {response.status_code}). "
                "Check the spelling; for a private or gated model, run `hf auth login` first."
            ) from error
        raise InputError(
            f"'{model_id}' is not in the cache, and the Hugging Face Hub cannot be reached. "
            "Check the connection and HF_HUB_OFFLINE, or give a local folder."
        ) from error


def _family(model_type: str) -> str | None:
    family = model_type.replace("-", "_")
    package = find_spec("transformers")
    if package is None or package.origin is None or not family.isidentifier():
        return None
    return family if os.path.isfile(Path(package.origin).parent / "models" / family / f"modeling_{family}.py") else None


def _task(location: str, config: dict[str, Any]) -> Task:
    architectures = config.get("architectures")
    architecture = str(architectures[0]) if isinstance(architectures, list) and architectures else "Model"
    takes_audio = "num_mel_bins" in config or "conv_dim" in config
    takes_text = "vocab_size" in config and not takes_audio and "vision_config" not in config
    takes_images = "vocab_size" not in config and ("image_size" in config or "num_channels" in config)

    task = next((task for suffix, task in _TASK_OF_SUFFIX.items() if architecture.endswith(suffix)), None)
    if task is None and architecture.endswith("Model"):  # No head: classification is what such a model is tuned for.
        task = "image-classification" if takes_images else "text-classification"
    if config.get("is_encoder_decoder") and architecture.endswith("Model"):
        task = "seq2seq"
    if task is None or not (takes_images if task == "image-classification" else takes_text):
        raise InputError(
            f"hf:{location} ({architecture}) has a task that the workbench makes no batches for. It knows language "
            f"modelling, text to text, question answering, and classifying text, tokens or images. {OWN_FILE_HINT}"
        )
    return task


def _shape(config: dict[str, Any], task: Task) -> Shape:
    def number(*keys: str) -> int | None:
        return next((config[key] for key in keys if isinstance(config.get(key), int) and config[key] > 0), None)

    layers = number("num_hidden_layers", "n_layers", "n_layer", "num_layers", "encoder_layers") or 1
    width = number("hidden_size", "dim", "n_embd", "d_model", "embedding_size", "embed_dim") or 1
    if task == "image-classification":
        # DINOv2 states the largest size that it was trained at, and is fine-tuned at 224.
        side = 224 if str(config["model_type"]).startswith("dinov2") else number("image_size") or 224
        return Shape(layers, width, batch_size=8, image_size=side, patch_size=number("patch_size"))

    positions = number("max_position_embeddings", "n_positions")
    if positions and config["model_type"] in _OFFSET_POSITIONS:
        positions -= 2
    if (task == "seq2seq" and "relative_attention_num_buckets" in config) or config.get(
        "position_biased_input"
    ) is False:
        positions = None
    seq_len = min(128, positions or 128)
    return Shape(layers, width, batch_size=8, seq_len=seq_len, vocabulary=number("vocab_size"), positions=positions)
