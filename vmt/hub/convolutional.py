"""timm's ResNet, and transformers' DETR, which holds one."""

from vmt.base.card import IMAGENET_COLOURS, ImageInput
from vmt.base.errors import choose
from vmt.hub.rules import FLAT, Conversion, Rule, convert, drop, expect, under
from vmt.hub.source import Checkpoint
from vmt.hub.transformers_settings import activation, labels
from vmt.hub.transformers_text import POST_NORM_BLOCK
from vmt.models.detr import DETRConfig
from vmt.models.resnet import ResNetConfig

RESNET_DEPTHS = {"resnet50": (3, 4, 6, 3), "resnet101": (3, 4, 23, 3), "resnet152": (3, 8, 36, 3)}


def _convolution(convolution: str, norm: str, ours: str) -> list[Rule]:
    numbers = map(Rule, ("weight", "bias", "running_mean", "running_var"), ("scale", "shift", "mean", "variance"))
    frozen = [*numbers, drop("num_batches_tracked", "the norm is frozen")]
    return [Rule(f"{convolution}.weight", f"{ours}.weight"), *under(f"{norm}.", f"{ours}.", frozen)]


_BOTTLENECK = [
    *_convolution("conv1", "bn1", "narrow"),
    *_convolution("conv2", "bn2", "mix"),
    *_convolution("conv3", "bn3", "widen"),
    *_convolution("downsample.0", "downsample.1", "shortcut"),
]
RESNET = [
    *_convolution("conv1", "bn1", "stem"),
    *(rule for stage in range(4) for rule in under(f"layer{stage + 1}.{{}}.", f"stages.{stage}.{{}}.", _BOTTLENECK)),
    Rule("fc", "head"),
]
DETR = [
    *under("model.backbone.conv_encoder.model.", "backbone.", RESNET),
    *under("model.encoder.layers.{}.", "encoder.blocks.{}.", POST_NORM_BLOCK),
    *under("model.decoder.layers.{}.", "decoder.blocks.{}.", POST_NORM_BLOCK),
    Rule("model.input_projection", "project", FLAT),
    Rule("model.query_position_embeddings.weight", "queries"),
    Rule("model.decoder.layernorm", "norm"),
    Rule("class_labels_classifier", "head"),
    *(Rule(f"bbox_predictor.layers.{layer}", f"head_for_boxes.{2 * layer}") for layer in range(3)),
]


def convert_detr(checkpoint: Checkpoint) -> Conversion:
    settings, tensors = checkpoint.json("config.json"), convert(checkpoint.tensors, DETR, checkpoint)
    alike = {f"decoder_{name}": settings[f"encoder_{name}"] for name in ("attention_heads", "ffn_dim")}
    expect(settings, checkpoint, **alike, dilation=False, position_embedding_type="sine", num_channels=3)
    backbone = settings.get("backbone_config") or settings
    expect(backbone, checkpoint, output_stride=None)
    config = DETRConfig(
        backbone=ResNetConfig(depths=choose("backbone", backbone["backbone"], RESNET_DEPTHS)),
        width=settings["d_model"],
        depth=settings["encoder_layers"],
        decoder_depth=settings["decoder_layers"],
        heads=settings["encoder_attention_heads"],
        mlp_ratio=settings["encoder_ffn_dim"] / settings["d_model"],
        activation=activation(settings["activation_function"]),
        dropout=settings["dropout"],
        queries=settings["num_queries"],
        num_classes=len(tensors["head.weight"]) - 1,
    )
    prepare = checkpoint.json("preprocessor_config.json")
    expect(prepare, checkpoint, do_resize=True, do_normalize=True, resample=2)
    size = prepare["size"]
    shorter, longer = (size["shortest_edge"], size["longest_edge"]) if isinstance(size, dict) else (size, None)
    mean, std = (tuple(prepare.get(f"image_{name}", usual)) for name, usual in IMAGENET_COLOURS.items())
    image = ImageInput(mean=mean, std=std).whole(shorter, longer or prepare.get("max_size"))
    return Conversion(config, tensors, image, labels(settings, config.num_classes))
