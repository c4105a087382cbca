"""Reads a Hugging Face model's `config.json` without transformers, to learn its task and shape."""

import json
import os
import re
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from workbench.errors import InputError
from workbench.experiment.workload import Task, WorkloadSpec
from workbench.inputs.catalog.builtin import Shape
from workbench.inputs.catalog.repository import CONFIG, Repository, locate
from workbench.inputs.extras import require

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
    "ForCTC": "speech-recognition",
}
# These count positions from just after the padding id, which leaves two fewer than the config says.
_OFFSET_POSITIONS = {"roberta", "xlm-roberta", "camembert", "mpnet", "longformer", "data2vec-text"}
_FEWEST_FRAMES = 50
"""Of a clip of one second."""
_TIMM = "timm_wrapper"
"""The model type under which transformers loads timm's checkpoints."""
OWN_FILE_HINT = "To train it, build it and its batches in a function of your own, and pass FILE.py:FUNCTION."


@dataclass(frozen=True)
class HubModel:
    """What the configuration of an `hf:` model says."""

    repository: Repository
    task: Task
    shape: Shape
    family: str | None
    """The model's package in `transformers.models`, where it is named after the model's type."""
    is_ctc: bool = False
    """Whether it recognises speech frame by frame, and not with a decoder."""


def hub_model(spec: WorkloadSpec, timeout_s: float | None = None) -> HubModel:
    """Describe an `hf:` model. If its configuration is not cached, the Hub has `timeout_s` to answer."""
    repository = locate(spec.model, timeout_s)
    location, config = repository.name, _read_config(repository)
    if isinstance(config.get("pretrained_cfg"), dict):
        return _timm_model(repository, config)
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
    shape = _shape(config, task)
    if spec.lora and task == "causal-lm":  # The usual job is on chats, whose prompts alone can fill 128 tokens.
        shape = replace(shape, batch_size=2, seq_len=min(256, shape.positions or 256))
    is_ctc = task == "speech-recognition" and not config.get("is_encoder_decoder")
    return HubModel(repository, task, shape, family, is_ctc)


def _read_config(repository: Repository) -> dict[str, Any]:
    if (path := repository.file(CONFIG)) is None:
        if repository.file("adapter_config.json"):
            raise InputError(f"{repository.name} holds an adapter alone. Give its base model, with --lora RANK.")
        raise InputError(f"{repository.name} holds no {CONFIG}. Give the folder that save_pretrained() wrote.")
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}") from error
    if not isinstance(config, dict):
        raise InputError(f"{path} is not a transformers configuration: it holds no JSON object.")
    return config


def _timm_model(repository: Repository, config: dict[str, Any]) -> HubModel:
    require("timm", f"hf:{repository.name}")
    # timm takes a name with a colon as another repository or folder to load.
    if not re.fullmatch(r"[\w.-]+", str(config.get("architecture") or "")):
        raise InputError(f"The config of hf:{repository.name} names no architecture of timm. {OWN_FILE_HINT}")
    match config["pretrained_cfg"].get("input_size"):
        case [int(), int(side), int()] if side > 0:
            return HubModel(repository, "image-classification", Shape(1, 1, batch_size=8, image_size=side), _TIMM)
    raise InputError(f"The config of hf:{repository.name} gives no input_size. {OWN_FILE_HINT}")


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
    if task == "seq2seq" and takes_audio:
        task = "speech-recognition"
    if task == "speech-recognition":
        return task
    if task is None or not (takes_images if task == "image-classification" else takes_text):
        raise InputError(
            f"hf:{location} ({architecture}) has a task that the workbench makes no batches for. It knows language "
            "modelling, text to text, speech to text, question answering, and classifying text, tokens or images. "
            + OWN_FILE_HINT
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

    if task == "speech-recognition":
        frames = number("max_source_positions") if config["model_type"] == "whisper" else None
        return Shape(layers, width, batch_size=2, vocabulary=number("vocab_size"), frames=frames or _FEWEST_FRAMES)

    positions = number("max_position_embeddings", "n_positions")
    if positions and config["model_type"] in _OFFSET_POSITIONS:
        positions -= 2
    if (task == "seq2seq" and "relative_attention_num_buckets" in config) or config.get(
        "position_biased_input"
    ) is False:
        positions = None
    seq_len = min(128, positions or 128)
    return Shape(layers, width, batch_size=8, seq_len=seq_len, vocabulary=number("vocab_size"), positions=positions)
