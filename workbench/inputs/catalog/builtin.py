"""The table of built-in models."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from types import MappingProxyType
from typing import Any

from workbench.experiment.workload import Size, Task


@dataclass(frozen=True)
class Shape:
    """A model's dimensions at one size, with the default size of its batches."""

    layers: int
    width: int
    batch_size: int
    heads: int | None = None
    feed_forward: int | None = None
    seq_len: int | None = None
    vocabulary: int | None = None
    positions: int | None = None
    """The longest sequence that the model takes; `None` where it has no such limit."""
    image_size: int | None = None
    patch_size: int | None = None
    classes: int | None = None
    frames: int | None = None
    """The least positions that a speech model's encoder sees in a clip."""


@dataclass(frozen=True)
class Builtin:
    """A model that is made from its configuration alone."""

    name: str
    description: str
    task: Task
    family: str | None
    """The model's package in `transformers.models`."""
    sizes: Mapping[Size, Shape]

    @property
    def is_transformer(self) -> bool:
        """These alone take LoRA and gradient checkpointing."""
        return self.sizes["small"].heads is not None


def _text(
    vocabulary: int,
    positions: int | None,
    *,
    small_vocabulary: int | None = None,
    classes: int | None = None,
    **base: int,
) -> dict[Size, Shape]:
    common: dict[str, Any] = {"batch_size": 8, "positions": positions, "classes": classes}
    small_vocabulary = small_vocabulary or vocabulary
    published = Shape(12, 768, heads=12, feed_forward=3072, seq_len=128, vocabulary=vocabulary, **common)
    return {
        "tiny": Shape(2, 64, heads=2, feed_forward=256, seq_len=32, vocabulary=1000, **common),
        "small": Shape(4, 256, heads=4, feed_forward=1024, seq_len=128, vocabulary=small_vocabulary, **common),
        "base": replace(published, **base),
    }


_MLP: dict[Size, Shape] = {
    "tiny": Shape(2, 64, batch_size=32, classes=10),
    "small": Shape(4, 512, batch_size=256, classes=10),
    "base": Shape(8, 2048, batch_size=512, classes=10),
}
_RESNET: dict[Size, Shape] = {
    "tiny": Shape(6, 32, batch_size=8, image_size=32, classes=10),
    "small": Shape(18, 256, batch_size=16, image_size=96, classes=10),
    "base": Shape(50, 2048, batch_size=8, image_size=224, classes=1000),
}
_VIT: dict[Size, Shape] = {
    "tiny": Shape(2, 64, batch_size=8, heads=2, feed_forward=256, image_size=32, patch_size=8, classes=10),
    "small": Shape(4, 256, batch_size=16, heads=4, feed_forward=1024, image_size=64, patch_size=8, classes=10),
    "base": Shape(12, 768, batch_size=8, heads=12, feed_forward=3072, image_size=224, patch_size=16, classes=1000),
}
_TABLE = (
    Builtin("mlp", "A stack of linear layers that classifies vectors", "classification", None, _MLP),
    Builtin("resnet", "ResNet, classifying images (base: ResNet-50)", "image-classification", "resnet", _RESNET),
    Builtin("vit", "Vision Transformer, classifying images (base: ViT-B/16)", "image-classification", "vit", _VIT),
    Builtin("bert", "BERT, classifying text", "text-classification", "bert", _text(30522, 512, classes=2)),
    Builtin("bert-mlm", "BERT, predicting the 15% of tokens that are masked", "masked-lm", "bert", _text(30522, 512)),
    Builtin(
        "distilbert",
        "DistilBERT, classifying text",
        "text-classification",
        "distilbert",
        _text(30522, 512, classes=2, layers=6),
    ),
    Builtin("roberta", "RoBERTa, classifying text", "text-classification", "roberta", _text(50265, 512, classes=2)),
    Builtin(
        "deberta-v2",
        "DeBERTa-v2 with relative attention, classifying text (base: deberta-v3-base)",
        "text-classification",
        "deberta_v2",
        _text(128100, None, classes=2),
    ),
    Builtin("gpt2", "GPT-2, predicting the next token", "causal-lm", "gpt2", _text(50257, 1024, small_vocabulary=8000)),
    Builtin(
        "llama",
        "Llama, predicting the next token (base: SmolLM2-135M)",
        "causal-lm",
        "llama",
        _text(49152, 8192, small_vocabulary=8000, layers=30, width=576, heads=9, feed_forward=1536),
    ),
    Builtin(
        "t5",
        "T5, restoring masked text with an encoder and a decoder",
        "seq2seq",
        "t5",
        _text(32128, None, small_vocabulary=8000),
    ),
)

BUILTINS: Mapping[str, Builtin] = MappingProxyType({model.name: model for model in _TABLE})


def may_checkpoint(model: str) -> bool:
    """Whether a model may have gradient checkpointing. Of one that is not built in, only a worker can tell."""
    return model not in BUILTINS or BUILTINS[model].is_transformer


def describe() -> list[dict[str, Any]]:
    """The built-in models as plain data. Each size lists only the dimensions that the model has."""
    return [
        {
            "name": model.name,
            "description": model.description,
            "task": model.task,
            "sizes": {
                size: {key: value for key, value in asdict(shape).items() if value is not None}
                for size, shape in model.sizes.items()
            },
        }
        for model in _TABLE
    ]
