"""transformers' image models."""

from vmt.base.errors import require
from vmt.hub.rules import WINDOWED, Conversion, Rule, block_rules, convert, drop, expect, flat, rows, under, with_head
from vmt.hub.source import Checkpoint
from vmt.hub.transformers_settings import activation, image_input, is_multi_label, labels, layer_settings
from vmt.models.swin import SwinConfig
from vmt.models.vit import ViTConfig

_QKV = ("attention.attention.query", "attention.attention.key", "attention.attention.value")
_OUT = "attention.output.dense"
_NORMS, _MLP = ("layernorm_before", "layernorm_after"), ("intermediate.dense", "output.dense")

_VIT_OUTSIDE_BLOCKS = [
    Rule("embeddings.cls_token", "prefix", rows),
    Rule("embeddings.position_embeddings", "stack.positions.table", rows),
    Rule("embeddings.patch_embeddings.projection", "patches.project", flat),
    Rule("layernorm", "stack.norm"),
    drop("embeddings.mask_token", "used in pre-training only"),
    drop("pooler.dense", "the embedding is the class token"),
]
_VIT_BLOCK = block_rules(_QKV, _OUT, _NORMS, _MLP)
_DINOV2_BLOCK = [
    *block_rules(_QKV, _OUT, ("norm1", "norm2"), ("mlp.fc1", "mlp.fc2")),
    Rule("layer_scale1.lambda1", "attention.gate.weight"),
    Rule("layer_scale2.lambda1", "mlp.gate.weight"),
]


_HEAD = Rule("classifier", "head")


VIT = with_head("vit.", [*under("encoder.layer.{}.", "stack.blocks.{}.", _VIT_BLOCK), *_VIT_OUTSIDE_BLOCKS], _HEAD)
DINOV2 = [*under("encoder.layer.{}.", "stack.blocks.{}.", _DINOV2_BLOCK), *_VIT_OUTSIDE_BLOCKS]


def convert_vit(checkpoint: Checkpoint) -> Conversion:
    """ViT and DINOv2."""
    settings = checkpoint.json("config.json")
    expect(settings, checkpoint, num_channels=3, qkv_bias=True, use_swiglu_ffn=False)
    dino = settings["model_type"] == "dinov2"
    headless = not dino or "classifier.weight" not in checkpoint.tensors
    require(headless, f"{checkpoint} is a Dinov2ForImageClassification, whose head vmt does not implement")
    tensors = convert(checkpoint.tensors, DINOV2 if dino else VIT, checkpoint)
    classes = len(tensors.get("head.weight", ()))
    config = ViTConfig(**layer_settings(settings), pool="token", num_classes=classes).but(
        image_size=settings["image_size"], patch_size=settings["patch_size"], layer_scale=1.0 if dino else None
    )
    image = image_input(checkpoint, settings["image_size"])
    return Conversion(config, tensors, image, labels(settings, classes), is_multi_label(settings))


def _swin_rules(stages: int) -> list[Rule]:
    qkv = ("attention.self.query", "attention.self.key", "attention.self.value")
    block = [
        *block_rules(qkv, _OUT, _NORMS, _MLP, WINDOWED),
        Rule("attention.self.relative_position_bias_table", f"{WINDOWED}positions.table"),
        drop("attention.self.relative_position_index", "follows from the window's size"),
    ]
    body = [
        *under("encoder.layers.{}.blocks.{}.", "stages.{}.stack.blocks.{}.", block),
        Rule("embeddings.patch_embeddings.projection", "patches.project", flat),
        Rule("embeddings.norm", "stages.0.stack.input_norm"),
        Rule("layernorm", "norm"),
        drop("embeddings.mask_token", "used in pre-training only"),
    ]
    for stage in range(1, stages):  # they merge at the end of a stage, and we at the start of the next
        merge = [Rule("norm", "norm"), Rule("reduction", "project")]
        body += under(f"encoder.layers.{stage - 1}.downsample.", f"stages.{stage}.merge.", merge)
    return with_head("swin.", body, _HEAD)


def convert_swin(checkpoint: Checkpoint) -> Conversion:
    settings = checkpoint.json("config.json")
    expect(settings, checkpoint, num_channels=3, qkv_bias=True, use_absolute_embeddings=False)
    tensors = convert(checkpoint.tensors, _swin_rules(len(settings["depths"])), checkpoint)
    classes = len(tensors.get("head.weight", ()))
    config = SwinConfig().but(
        **{name: settings[name] for name in ("depths", "mlp_ratio", "image_size", "patch_size")},
        width=settings["embed_dim"],
        heads=settings["num_heads"],
        window=settings["window_size"],
        activation=activation(settings["hidden_act"]),
        norm_eps=settings["layer_norm_eps"],
        num_classes=classes,
    )
    image = image_input(checkpoint, settings["image_size"])
    return Conversion(config, tensors, image, labels(settings, classes), is_multi_label(settings))
