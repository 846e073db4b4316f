"""Image-text checkpoints: open_clip's CLIP, and transformers' CLIP and SigLIP."""

from typing import Any

from vmt.base.card import ImageInput, TextInput
from vmt.base.errors import require
from vmt.hub.rules import (
    FLAT,
    ONE_ROW,
    ROWS,
    TRANSPOSED,
    Change,
    Conversion,
    Rule,
    attention_rules,
    block_rules,
    convert,
    drop,
    expect,
    only,
    under,
)
from vmt.hub.source import Checkpoint
from vmt.hub.transformers_settings import image_input, layer_settings
from vmt.models.clip import CLIPConfig
from vmt.models.text_tower import TextTowerConfig
from vmt.models.vit import ViTConfig

_MEAN, _STD = [0.48145466, 0.4578275, 0.40821073], [0.26862954, 0.26130258, 0.27577711]
_SCALES = [
    Rule(name, name, Change(lambda number: number.reshape(1), lambda number: number))
    for name in ("logit_scale", "logit_bias")
]

_OPEN_CLIP_BLOCK = [
    *block_rules("attn.in_proj", "attn.out_proj", ("ln_1", "ln_2"), ("mlp.c_fc", "mlp.c_proj")),
    Rule("ls_1.gamma", "attention.gate.weight"),
    Rule("ls_2.gamma", "mlp.gate.weight"),
]
_OPEN_CLIP_TEXT = [
    *under("transformer.resblocks.{}.", "text.stack.blocks.{}.", _OPEN_CLIP_BLOCK),
    Rule("token_embedding", "text.tokens"),
    Rule("positional_embedding", "text.stack.positions.table"),
    Rule("ln_final", "text.stack.norm"),
    Rule("text_projection", "text_projection.weight", TRANSPOSED),
]
OPEN_CLIP = [
    *under("visual.transformer.resblocks.{}.", "image.stack.blocks.{}.", _OPEN_CLIP_BLOCK),
    Rule("visual.conv1", "image.patches.project", FLAT),
    Rule("visual.class_embedding", "image.prefix", ROWS),
    Rule("visual.positional_embedding", "image.stack.positions.table"),
    Rule("visual.ln_pre", "image.stack.input_norm"),
    Rule("visual.ln_post", "image.stack.norm"),
    Rule("visual.proj", "image_projection.weight", TRANSPOSED),
    *_OPEN_CLIP_TEXT,
    *under("text.", "", _OPEN_CLIP_TEXT),
    *_SCALES,
]

_QKV = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
_BLOCK = block_rules(_QKV, "self_attn.out_proj", ("layer_norm1", "layer_norm2"), ("mlp.fc1", "mlp.fc2"))
_TOWER = [
    *under("encoder.layers.{}.", "stack.blocks.{}.", _BLOCK),
    Rule("embeddings.position_embedding.weight", "stack.positions.table"),
    drop("embeddings.position_ids", "they count from zero"),
]
_VISION = [
    *_TOWER,
    Rule("embeddings.patch_embedding", "patches.project", FLAT),
    Rule("embeddings.class_embedding", "prefix", ONE_ROW),
    Rule("pre_layrnorm", "stack.input_norm"),  # so spelled
    Rule("post_layernorm", "stack.norm"),
    Rule("head.probe", "pool.probe", ROWS),
    *attention_rules("head.attention.in_proj", "head.attention.out_proj", "pool.attention."),
    Rule("head.layernorm", "pool.mlp.norm"),
    Rule("head.mlp.fc1", "pool.mlp.branch.up"),
    Rule("head.mlp.fc2", "pool.mlp.branch.down"),
]
_TEXT = [*_TOWER, Rule("embeddings.token_embedding", "tokens"), Rule("final_layer_norm", "stack.norm")]
TRANSFORMERS = [
    *under("vision_model.", "image.", _VISION),
    *under("text_model.", "text.", _TEXT),
    Rule("visual_projection", "image_projection"),
    Rule("text_projection", "text_projection"),
    Rule("text_model.head", "text_projection"),
    *_SCALES,
]


def convert_open_clip(checkpoint: Checkpoint) -> Conversion:
    whole = checkpoint.json("open_clip_config.json")
    settings, prepare = whole["model_cfg"], whole.get("preprocess_cfg", {})
    vision, text = settings["vision_cfg"], settings["text_cfg"]
    tower_settings = ("layers", "width", "mlp_ratio", "ls_init_value")
    only(
        settings,
        checkpoint,
        ("embed_dim", "quick_gelu", "vision_cfg", "text_cfg", "custom_text", "init_logit_bias", "init_logit_scale"),
    )
    only(vision, checkpoint, (*tower_settings, "head_width", "image_size", "patch_size", "patch_dropout"))
    only(text, checkpoint, (*tower_settings, "heads", "context_length", "vocab_size"))
    squash = prepare.get("resize_mode") == "squash"
    expect(prepare, checkpoint, resize_mode="squash" if squash else "shortest")

    def layers(tower: dict[str, Any], width: int) -> dict[str, Any]:
        width = tower.get("width", width)
        return {
            "width": width,
            "depth": tower.get("layers", 12),
            "heads": tower.get("heads", 8) if tower is text else width // tower.get("head_width", 64),
            "mlp_ratio": int(width * tower.get("mlp_ratio", 4)) / width,
            "layer_scale": tower.get("ls_init_value"),
            "activation": "quick_gelu" if settings.get("quick_gelu") else "gelu",
            "norm_eps": 1e-5,
            "positions": "learned",
        }

    side, vocabulary = vision.get("image_size", 224), text.get("vocab_size", 49408)
    size = (side, side) if isinstance(side, int) else tuple(side)
    tensors = convert(checkpoint.tensors, OPEN_CLIP, checkpoint)
    config = CLIPConfig(
        image=_clip_vision(layers(vision, 768), size, vision.get("patch_size", 16)),
        text=TextTowerConfig(
            **layers(text, 512), vocabulary=vocabulary, length=text.get("context_length", 77), end_id=vocabulary - 1
        ),
        embedding_width=settings["embed_dim"],
        scoring="sigmoid" if "logit_bias" in tensors else "softmax",
    )
    image = ImageInput(
        size,
        size,
        not squash,
        "bilinear" if prepare.get("interpolation") == "bilinear" else "bicubic",
        mean=tuple(prepare.get("mean", _MEAN)),
        std=tuple(prepare.get("std", _STD)),
    )
    return Conversion(config, tensors, image, text=TextInput(config.text.length, pad_id=0, clean="repair"))


def _clip_vision(layers: dict[str, Any], size: Any, patch: int) -> ViTConfig:
    return ViTConfig(
        **layers, image_size=size, patch_size=patch, patch_bias=False, pool="token", input_norm=True, num_classes=0
    )


def _towers(
    checkpoint: Checkpoint, both: dict[str, Any], vision: dict[str, Any], text: dict[str, Any]
) -> tuple[dict[str, Any], ...]:
    """Each tower's settings, over the defaults that transformers leaves out of the file."""
    settings = checkpoint.json("config.json")
    base = {"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12} | both
    found = tuple(
        base | defaults | (settings.get(f"{name}_config") or {}) | (settings.get(f"{name}_config_dict") or {})
        for name, defaults in (("vision", {"image_size": 224} | vision), ("text", text))
    )
    expect(found[0], checkpoint, num_channels=3, vision_use_head=True)
    return found


def _text_tower(text: dict[str, Any], **changes: Any) -> TextTowerConfig:
    return TextTowerConfig(
        **layer_settings(text), vocabulary=text["vocab_size"], length=text["max_position_embeddings"], **changes
    )


def convert_clip(checkpoint: Checkpoint) -> Conversion:
    text_defaults = {"hidden_size": 512, "intermediate_size": 2048, "num_attention_heads": 8, "vocab_size": 49408}
    vision, text = _towers(
        checkpoint,
        {"hidden_act": "quick_gelu", "layer_norm_eps": 1e-5},
        {"patch_size": 32},
        text_defaults | {"max_position_embeddings": 77, "eos_token_id": 2},
    )
    # Old configs say 2, where the end token is really the last of the vocabulary.
    end = text["vocab_size"] - 1 if text["eos_token_id"] == 2 else text["eos_token_id"]
    tensors = convert(checkpoint.tensors, TRANSFORMERS, checkpoint)
    config = CLIPConfig(
        image=_clip_vision(layer_settings(vision), vision["image_size"], vision["patch_size"]),
        text=_text_tower(text, end_id=end),
        embedding_width=len(tensors["text_projection.weight"]),
    )
    side = vision["image_size"]
    image = image_input(
        checkpoint, side, do_center_crop=True, crop_size=side, resample=3, image_mean=_MEAN, image_std=_STD
    )
    return Conversion(config, tensors, image, text=TextInput(config.text.length, pad_id=end, clean="repair"))


def convert_siglip(checkpoint: Checkpoint) -> Conversion:
    vision, text = _towers(
        checkpoint,
        {"hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6},
        {"patch_size": 16},
        {"vocab_size": 32000, "max_position_embeddings": 64},
    )
    if checkpoint.has("tokenizer_config.json"):  # the second generation has the same model type
        kind = checkpoint.json("tokenizer_config.json").get("tokenizer_class", "SiglipTokenizer")
        require(
            kind in ("SiglipTokenizer", "PreTrainedTokenizerFast"),
            f"{checkpoint} sets tokenizer_class={kind!r}, which vmt does not implement",
        )
    sizes = {name: vision[name] for name in ("image_size", "patch_size")}
    config = CLIPConfig(
        image=ViTConfig(**layer_settings(vision), **sizes, pool="attention", num_classes=0),
        text=_text_tower(text, causal=False, end_id=1),
        embedding_width=vision["hidden_size"],
        project_images=False,
        text_projection_bias=True,
        scoring="sigmoid",
    )
    tensors = convert(checkpoint.tensors, TRANSFORMERS, checkpoint)
    image = image_input(checkpoint, vision["image_size"], resample=3)
    return Conversion(config, tensors, image, text=TextInput(config.text.length, pad_id=1, clean="bare"))
