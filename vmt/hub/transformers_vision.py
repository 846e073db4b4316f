"""transformers' image models."""

from vmt.base.errors import require
from vmt.hub.rules import FLAT, ROWS, WINDOWED, Conversion, Rule, block_rules, convert, drop, expect, under, with_head
from vmt.hub.source import Checkpoint
from vmt.hub.transformers_settings import activation, image_input, is_multi_label, labels, layer_settings
from vmt.models.swin import SwinConfig
from vmt.models.vit import ViTConfig

_QKV = ("attention.attention.query", "attention.attention.key", "attention.attention.value")
_OUT = "attention.output.dense"
_NORMS, _MLP = ("layernorm_before", "layernorm_after"), ("intermediate.dense", "output.dense")

_VIT_OUTSIDE_BLOCKS = [
    Rule("embeddings.cls_token", "prefix", ROWS),
    Rule("embeddings.position_embeddings", "stack.positions.table", ROWS),
    Rule("embeddings.patch_embeddings.projection", "patches.project", FLAT),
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


_VIT_BODY = [*under("encoder.layer.{}.", "stack.blocks.{}.", _VIT_BLOCK), *_VIT_OUTSIDE_BLOCKS]
VIT, IJEPA = with_head("vit.", _VIT_BODY, _HEAD), with_head("ijepa.", _VIT_BODY, _HEAD)
DINOV2 = [*under("encoder.layer.{}.", "stack.blocks.{}.", _DINOV2_BLOCK), *_VIT_OUTSIDE_BLOCKS]


def convert_vit(checkpoint: Checkpoint) -> Conversion:
    """ViT, DINOv2, and I-JEPA, which has no class token."""
    settings = checkpoint.json("config.json")
    expect(settings, checkpoint, num_channels=3, qkv_bias=True, use_swiglu_ffn=False)
    dino = settings["model_type"] == "dinov2"
    headless = not dino or "classifier.weight" not in checkpoint.tensors
    require(headless, f"{checkpoint} is a Dinov2ForImageClassification, whose head vmt does not implement")
    tensors = convert(
        checkpoint.tensors, {"vit": VIT, "ijepa": IJEPA, "dinov2": DINOV2}[settings["model_type"]], checkpoint
    )
    classes = len(tensors.get("head.weight", ()))
    config = ViTConfig(
        **layer_settings(settings), pool="token" if "prefix" in tensors else "average", num_classes=classes
    ).but(image_size=settings["image_size"], patch_size=settings["patch_size"], layer_scale=1.0 if dino else None)
    image = image_input(checkpoint, settings["image_size"])
    return Conversion(config, tensors, image, labels(settings, classes), is_multi_label(settings))


def swin_rules(stages: int) -> list[Rule]:
    qkv = ("attention.self.query", "attention.self.key", "attention.self.value")
    block = [
        *block_rules(qkv, _OUT, _NORMS, _MLP, WINDOWED),
        Rule("attention.self.relative_position_bias_table", f"{WINDOWED}positions.table"),
        drop("attention.self.relative_position_index", "follows from the window's size"),
    ]
    body = [
        *under("encoder.layers.{}.blocks.{}.", "stages.{}.stack.blocks.{}.", block),
        Rule("embeddings.patch_embeddings.projection", "patches.project", FLAT),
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
    tensors = convert(checkpoint.tensors, swin_rules(len(settings["depths"])), checkpoint)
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
