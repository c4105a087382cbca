"""The transformers class and configuration of each built-in model."""

from typing import Any

from torch import nn

from workbench.engine.workloads.vocabulary import END, PAD, START
from workbench.inputs.catalog import Shape

_DROPOUT = 0.1
_RESNET_STAGES = {6: [1, 1], 18: [2, 2, 2, 2], 50: [3, 4, 6, 3]}


def make_model(name: str, shape: Shape, classes: int) -> nn.Module:
    """A randomly initialised transformers model, with transformers' default attention."""
    import transformers

    class_name, settings = _architecture(name, shape)
    model_class = getattr(transformers, class_name)
    if shape.vocabulary:
        settings |= {"vocab_size": shape.vocabulary, "pad_token_id": PAD, "bos_token_id": START, "eos_token_id": END}
    if shape.classes:
        settings["num_labels"] = classes
    return model_class(model_class.config_class(**settings))


def _architecture(name: str, shape: Shape) -> tuple[str, dict[str, Any]]:
    stack = {"num_hidden_layers": shape.layers, "hidden_size": shape.width, "num_attention_heads": shape.heads}
    encoder = stack | {"intermediate_size": shape.feed_forward}
    positions = {"max_position_embeddings": shape.positions}
    match name:
        case "resnet":
            return "ResNetForImageClassification", _resnet(shape)
        case "vit":
            return "ViTForImageClassification", encoder | {
                "image_size": shape.image_size,
                "patch_size": shape.patch_size,
            }
        case "bert":
            return "BertForSequenceClassification", encoder | positions
        case "bert-mlm":
            return "BertForMaskedLM", encoder | positions
        case "distilbert":
            return "DistilBertForSequenceClassification", stack | positions | {"hidden_dim": shape.feed_forward}
        case "roberta":
            return "RobertaForSequenceClassification", encoder | {"max_position_embeddings": 514, "type_vocab_size": 1}
        case "deberta-v2":
            return "DebertaV2ForSequenceClassification", encoder | {
                "pooler_hidden_size": shape.width,
                "relative_attention": True,
                "position_buckets": 256,
                "position_biased_input": False,
                "pos_att_type": ["p2c", "c2p"],
                "share_att_key": True,
                "norm_rel_ebd": "layer_norm",
            }
        case "gpt2":
            return "GPT2LMHeadModel", stack | positions | {"use_cache": False}
        case "llama":
            return "LlamaForCausalLM", encoder | positions | {
                "num_key_value_heads": {2: 1, 4: 2, 9: 3}[shape.heads or 0],
                "attention_dropout": _DROPOUT,
                "tie_word_embeddings": True,
                "use_cache": False,
            }
        case "t5":
            return "T5ForConditionalGeneration", {
                "num_layers": shape.layers,
                "d_model": shape.width,
                "num_heads": shape.heads,
                "d_kv": shape.width // (shape.heads or 1),
                "d_ff": shape.feed_forward,
                "decoder_start_token_id": PAD,
                "use_cache": False,
            }
    raise KeyError(name)


def _resnet(shape: Shape) -> dict[str, Any]:
    depths = _RESNET_STAGES[shape.layers]
    widths = [shape.width >> stage for stage in reversed(range(len(depths)))]
    return {
        "depths": depths,
        "hidden_sizes": widths,
        "embedding_size": min(64, widths[0]),
        "layer_type": "bottleneck" if shape.layers == 50 else "basic",
    }
