"""Tiny forms of architectures from five libraries. Each entry gives a model, and a function that makes a batch.

A batch is made from a batch size and a length: the number of tokens, or a number that sets the images' size.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

Batch = Callable[[int, int], dict[str, Any]]
VOCABULARY, CLASSES = 512, 5
_STACK = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
_TEXT = _STACK | {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_DECODER = _TEXT | {"num_key_value_heads": 1, "head_dim": 8}
_VISION = _STACK | {"image_size": 16, "patch_size": 4}
_SEQ2SEQ = {"vocab_size": VOCABULARY, "d_model": 16, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2} | {
    f"{side}_{name}": value
    for side in ("encoder", "decoder")
    for name, value in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 32))
}
_T5 = {"vocab_size": VOCABULARY, "d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
_AUDIO = _STACK | {
    "conv_dim": (8, 8),
    "conv_stride": (4, 2),
    "conv_kernel": (8, 3),
    "num_labels": CLASSES,
    "mask_time_length": 2,
    "num_conv_pos_embeddings": 16,
    "num_conv_pos_embedding_groups": 2,
    "classifier_proj_size": 8,
}


def _tokens(size: int, length: int) -> dict[str, Any]:
    mask = (torch.arange(length) < torch.arange(length, length - size, -1)[:, None]).long()
    return {"input_ids": torch.randint(3, VOCABULARY, (size, length)) * mask, "attention_mask": mask}


def _classes(size: int) -> dict[str, Any]:
    return {"labels": torch.randint(CLASSES, (size,))}


def _next_tokens(size: int, length: int) -> dict[str, Any]:
    batch = _tokens(size, length)
    return batch | {"labels": batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)}


def _sentences(size: int, length: int) -> dict[str, Any]:
    return _tokens(size, length) | _classes(size)


def _answers(size: int, length: int) -> dict[str, Any]:
    return _tokens(size, length) | {name: torch.randint(4, (size,)) for name in ("start_positions", "end_positions")}


def _translations(size: int, length: int) -> dict[str, Any]:
    return _tokens(size, length) | {"labels": torch.randint(3, VOCABULARY, (size, length - 2))}


def _images(size: int, length: int, side: int = 16) -> dict[str, Any]:
    return {"pixel_values": torch.randn(size, 3, side, side)} | _classes(size)


def _captions(size: int, length: int) -> dict[str, Any]:
    return _tokens(size, length) | {"pixel_values": torch.randn(size, 3, 16, 16), "return_loss": True}


def _sounds(size: int, length: int) -> dict[str, Any]:
    return {"input_values": torch.randn(size, 24 * length)} | _classes(size)


def _speech(size: int, length: int) -> dict[str, Any]:
    return {"input_features": torch.randn(size, 8, 20), "labels": torch.randint(3, VOCABULARY, (size, length))}


def _transformers(name: str, batch: Batch, settings: dict[str, Any], **more: Any) -> tuple[nn.Module, Batch]:
    import transformers

    kind = getattr(transformers, name)
    labels = {"num_labels": CLASSES} if "Classification" in name else {}
    return kind(kind.config_class(**settings | labels | more)), batch


def _pictures(side: int, grows: bool = False) -> Batch:
    return lambda size, length: {"x": torch.randn(size, 3, *[side + 8 * (length % 2) * grows] * 2)}


def _timm(name: str, side: int = 32, grows: bool = False, **settings: Any) -> tuple[nn.Module, Batch]:
    import timm

    make = partial(timm.create_model, name) if timm.is_model(name) else getattr(timm.models, name)
    return make(num_classes=CLASSES, **settings), _pictures(side, grows)


def _torchvision(make: Callable[[Any], nn.Module], side: int = 32, grows: bool = False) -> tuple[nn.Module, Batch]:
    from torchvision import models

    return make(models), _pictures(side, grows)


def _mobilenet_v3(models: Any) -> nn.Module:
    block = partial(models.mobilenetv3.InvertedResidualConfig, dilation=1, width_mult=1)
    blocks = [block(8, 3, 16, 8, True, "RE", 1), block(8, 5, 24, 16, True, "HS", 2)]
    return models.MobileNetV3(blocks, 16, CLASSES)


def _efficientnet(models: Any) -> nn.Module:
    blocks = [
        models.efficientnet.FusedMBConvConfig(2, 3, 1, 8, 8, 1),
        models.efficientnet.MBConvConfig(2, 3, 2, 8, 16, 2),
    ]
    return models.EfficientNet(blocks, 0.2, num_classes=CLASSES)


def _regnet(models: Any) -> nn.Module:
    return models.RegNet(models.regnet.BlockParams([1, 1], [8, 16], [4, 4], [1.0, 1.0], [2, 2], 0.25), CLASSES, 8)


def _diffusers(name: str, batch: Batch, **settings: Any) -> tuple[nn.Module, Batch]:
    import diffusers

    return getattr(diffusers, name)(**settings), batch


def _noisy(size: int, length: int, image: str = "sample") -> dict[str, Any]:
    return {image: torch.randn(size, 4, 8, 8), "timestep": torch.randint(100, (size,))}


def _prompted(size: int, length: int, image: str = "sample") -> dict[str, Any]:
    return _noisy(size, length, image) | {"encoder_hidden_states": torch.randn(size, length, 8)}


def _labelled(size: int, length: int) -> dict[str, Any]:
    return _noisy(size, length, "hidden_states") | {"class_labels": torch.randint(CLASSES, (size,))}


def _latents(size: int, length: int) -> dict[str, Any]:
    return {"sample": torch.randn(size, 3, 8, 8)}


def _peft(name: str, **settings: Any) -> tuple[nn.Module, Batch]:
    import peft

    model, batch = _transformers("LlamaForCausalLM", _next_tokens, _DECODER)
    return peft.get_peft_model(model, getattr(peft, name)(task_type="CAUSAL_LM", **settings)), batch


def _entries(library: str, make: Callable[..., Any], **rows: tuple[Any, ...]) -> dict[str, Callable[[], Any]]:
    """A row holds the arguments of `make`. Its last item holds the keywords."""
    return {f"{library}/{name}": partial(make, *row[:-1], **row[-1]) for name, row in rows.items()}


_UNET = {"in_channels": 4, "out_channels": 4, "block_out_channels": (8, 8), "layers_per_block": 1, "norm_num_groups": 2}
_VAE = {"block_out_channels": (8,), "norm_num_groups": 2}
_DIT = {"num_attention_heads": 2, "attention_head_dim": 4, "in_channels": 4, "num_layers": 1, "sample_size": 8}
_VIT = {"img_size": 32, "patch_size": 8, "embed_dim": 16, "depth": 1, "num_heads": 2}
_ADAPTED = {"target_modules": ["q_proj", "v_proj"]}

ARCHITECTURES: dict[str, Callable[[], tuple[nn.Module, Batch]]] = {
    **_entries(
        "transformers", _transformers,
        bert=("BertForMaskedLM", _next_tokens, _TEXT, {}),
        roberta=("RobertaForQuestionAnswering", _answers, _TEXT, {}),
        distilbert=("DistilBertForSequenceClassification", _sentences, _TEXT, {"hidden_dim": 32}),
        albert=("AlbertForSequenceClassification", _sentences, _TEXT, {"embedding_size": 8}),
        electra=("ElectraForMaskedLM", _next_tokens, _TEXT, {"embedding_size": 8}),
        deberta_v2=("DebertaV2ForMaskedLM", _next_tokens, _TEXT, {"relative_attention": True, "position_buckets": 8}),
        modernbert=("ModernBertForMaskedLM", _next_tokens, _TEXT, {"cls_token_id": 1, "sep_token_id": 2}),
        mpnet=("MPNetForSequenceClassification", _sentences, _TEXT, {}),
        gpt2=("GPT2LMHeadModel", _next_tokens, _TEXT, {}),
        gpt_neox=("GPTNeoXForCausalLM", _next_tokens, _TEXT, {}),
        opt=("OPTForCausalLM", _next_tokens, _TEXT, {"ffn_dim": 32}),
        bloom=("BloomForCausalLM", _next_tokens, _TEXT, {}),
        falcon=("FalconForCausalLM", _next_tokens, _TEXT, {}),
        llama=("LlamaForCausalLM", _next_tokens, _DECODER, {}),
        mistral=("MistralForCausalLM", _next_tokens, _DECODER, {"sliding_window": 4}),
        qwen3=("Qwen3ForCausalLM", _next_tokens, _DECODER, {}),
        gemma2=("Gemma2ForCausalLM", _next_tokens, _DECODER, {}),
        phi3=("Phi3ForCausalLM", _next_tokens, _TEXT, {}),
        mixtral=("MixtralForCausalLM", _next_tokens, _DECODER, {"num_local_experts": 3}),
        mamba=("MambaForCausalLM", _next_tokens, _TEXT, {"state_size": 4}),
        t5=("T5ForConditionalGeneration", _translations, _T5, {"decoder_start_token_id": 0}),
        bart=("BartForConditionalGeneration", _translations, _SEQ2SEQ, {}),
        whisper=(
            "WhisperForConditionalGeneration", _speech, _SEQ2SEQ,
            {"num_mel_bins": 8, "max_source_positions": 10, "decoder_start_token_id": 1},
        ),
        wav2vec2=("Wav2Vec2ForSequenceClassification", _sounds, _AUDIO, {}),
        vit=("ViTForImageClassification", _images, _VISION, {}),
        dinov2=("Dinov2ForImageClassification", _images, _VISION, {}),
        swin=(
            "SwinForImageClassification", _images,
            {"image_size": 16, "patch_size": 2, "embed_dim": 8, "depths": [2], "num_heads": [2], "window_size": 4}, {},
        ),
        clip=("CLIPModel", _captions, {"text_config": _TEXT, "vision_config": _VISION, "projection_dim": 8}, {}),
    ),
    **_entries(
        "timm", _timm,
        resnet=("test_resnet", 32, True, {}),
        efficientnet=("test_efficientnet", 64, {}),
        nfnet=("test_nfnet", {}),
        byobnet=("test_byobnet", 64, {}),
        convnext_v2=("convnextv2_atto", {"depths": (1, 1, 1, 1), "dims": (8, 8, 16, 16), "drop_path_rate": 0.2}),
        vit=("vit_tiny_patch16_224", _VIT),
        deit=("deit_tiny_distilled_patch16_224", _VIT),
        beit=("beit_base_patch16_224", _VIT),
        eva02=("eva02_tiny_patch14_224", _VIT),
        cait=("cait_xxs24_224", _VIT | {"depth_token_only": 1}),
        xcit=("xcit_nano_12_p8_224", _VIT | {"cls_attn_layers": 1}),
        mlp_mixer=("MlpMixer", {"img_size": 32, "patch_size": 8, "embed_dim": 16, "num_blocks": 1}),
        poolformer=("MetaFormer", {"depths": (1, 1), "dims": (8, 16)}),
        convmixer=("ConvMixer", {"dim": 8, "depth": 1}),
    ),
    **_entries(
        "torchvision", _torchvision,
        resnet=(lambda m: m.ResNet(m.resnet.BasicBlock, [1, 1, 1, 1], CLASSES), 48, {}),
        densenet=(lambda m: m.DenseNet(4, (2, 1), 8, num_classes=CLASSES), {"grows": True}),
        squeezenet=(lambda m: m.squeezenet1_1(num_classes=CLASSES), {}),
        shufflenet_v2=(lambda m: m.ShuffleNetV2([2, 1, 1], [8, 8, 16, 16, 16], CLASSES), 64, {}),
        mobilenet_v2=(lambda m: m.MobileNetV2(CLASSES, 0.25, [[1, 32, 1, 1], [2, 32, 1, 2]]), {}),
        mobilenet_v3=(_mobilenet_v3, {}),
        efficientnet=(_efficientnet, {}),
        regnet=(_regnet, {}),
        convnext=(lambda m: m.ConvNeXt([m.convnext.CNBlockConfig(8, None, 2)], 0.2, 1.0, CLASSES), {}),
        vit=(lambda m: m.VisionTransformer(32, 8, 1, 2, 16, 32, num_classes=CLASSES), {}),
        swin=(lambda m: m.SwinTransformer([4, 4], 8, [2], [2], [4, 4], num_classes=CLASSES), {}),
    ),
    **_entries(
        "diffusers", _diffusers,
        unet=(
            "UNet2DModel", _noisy,
            _UNET | {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2},
        ),
        conditional_unet=(
            "UNet2DConditionModel", _prompted,
            _UNET | {"block_out_channels": (8,), "cross_attention_dim": 8, "attention_head_dim": 2}
            | {"down_block_types": ["CrossAttnDownBlock2D"], "up_block_types": ["UpBlock2D"], "mid_block_type": None},
        ),
        vae=("AutoencoderKL", lambda size, length: _latents(size, length) | {"sample_posterior": True}, _VAE),
        vq_vae=("VQModel", _latents, _VAE | {"num_vq_embeddings": 8}),
        dit=("DiTTransformer2DModel", _labelled, _DIT | {"num_embeds_ada_norm": CLASSES}),
        pixart=(
            "PixArtTransformer2DModel", partial(_prompted, image="hidden_states"),
            _DIT | {"cross_attention_dim": 8, "use_additional_conditions": False},
        ),
    ),
    **_entries(
        "peft", _peft,
        lora=("LoraConfig", _ADAPTED | {"r": 2}),
        dora=("LoraConfig", _ADAPTED | {"r": 2, "use_dora": True}),
        ia3=("IA3Config", {}),
        loha=("LoHaConfig", _ADAPTED | {"r": 2}),
        prompt_tuning=("PromptTuningConfig", {"num_virtual_tokens": 3}),
        prefix_tuning=("PrefixTuningConfig", {"num_virtual_tokens": 3}),
    ),
}  # fmt: skip
