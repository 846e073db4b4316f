"""timm's checkpoints. Their config gives little more than a name, so most is read off the tensors."""

import math
import re
from typing import Any

import torch

from vmt.base.card import ImageInput
from vmt.base.errors import VmtError, require
from vmt.data.imagenet import class_name, imagenet_ids
from vmt.hub.convolutional import RESNET, RESNET_DEPTHS
from vmt.hub.rules import FLAT, ROWS, WINDOWED, Conversion, Rule, block_rules, convert, drop, expect, only, under
from vmt.hub.source import Checkpoint
from vmt.hub.weights import Tensors
from vmt.models.resnet import ResNetConfig
from vmt.models.swin import SwinConfig
from vmt.models.vit import ViTConfig

_BLOCK_PARTS = "attn.qkv", "attn.proj", ("norm1", "norm2"), ("mlp.fc1", "mlp.fc2")
VIT = [
    *under("blocks.{}.", "stack.blocks.{}.", block_rules(*_BLOCK_PARTS)),
    Rule("blocks.{}.ls1.gamma", "stack.blocks.{}.attention.gate.weight"),
    Rule("blocks.{}.ls2.gamma", "stack.blocks.{}.mlp.gate.weight"),
    Rule("patch_embed.proj", "patches.project", FLAT),
    Rule("cls_token", "prefix", ROWS),
    Rule("pos_embed", "stack.positions.table", ROWS),
    Rule("norm_pre", "stack.input_norm"),
    Rule("norm", "stack.norm"),
    Rule("fc_norm", "norm"),
    Rule("head", "head"),
    drop("mask_token", "used in pre-training only"),
]

_SWIN_BLOCK = [
    *block_rules(*_BLOCK_PARTS, WINDOWED),
    Rule("attn.relative_position_bias_table", f"{WINDOWED}positions.table"),
    drop("attn.relative_position_index", "follows from the window's size"),
    drop("attn_mask", "follows from the input's size"),
]
SWIN = [
    *under("layers.{}.blocks.{}.", "stages.{}.stack.blocks.{}.", _SWIN_BLOCK),
    Rule("layers.{}.downsample.norm", "stages.{}.merge.norm"),
    Rule("layers.{}.downsample.reduction", "stages.{}.merge.project"),
    Rule("patch_embed.proj", "patches.project", FLAT),
    Rule("patch_embed.norm", "stages.0.stack.input_norm"),
    Rule("norm", "norm"),
    Rule("head.fc", "head"),
]

_VIT_NAME = re.compile(
    r"(?:vit|deit3?)_(?P<size>tiny|small|base|large|huge)(?:_patch\d+)"
    r"(?P<kind>|_clip|_clip_quickgelu|_dinov2|_reg4_dinov2)(?:_\d+)?"
)
_HEADS = {"tiny": 3, "small": 6, "base": 12, "large": 16, "huge": 16}
# Arguments that the tensors' shapes reveal, or that matter only in training.
_HARMLESS = (
    *("img_size", "patch_size", "embed_dim", "depth", "depths", "mlp_ratio", "init_values", "num_classes"),
    *("class_token", "reg_tokens", "no_embed_class", "fc_norm", "drop_rate", "drop_path_rate", "window_size"),
)


def convert_timm(checkpoint: Checkpoint) -> Conversion:
    settings = checkpoint.json("config.json")
    name, arguments = settings["architecture"], settings.get("model_args", {})
    only(arguments, checkpoint, (*_HARMLESS, "num_heads", "global_pool", "in_chans"))
    expect(arguments, checkpoint, in_chans=3)
    image = _image_input(settings.get("pretrained_cfg", settings), checkpoint)
    pool = arguments.get("global_pool", settings.get("global_pool"))
    classes = len(checkpoint.tensors.get("head.weight", checkpoint.tensors.get("head.fc.weight", ())))
    if match := _VIT_NAME.fullmatch(name):
        tensors = convert(_with_registers(checkpoint.tensors), VIT, checkpoint)
        require(pool in (None, "token", "avg"), f"{checkpoint} sets global_pool={pool!r}, which vmt does not implement")
        config = _vit_config(tensors, image, pool != "avg", checkpoint).but(
            heads=arguments.get("num_heads", _HEADS[match["size"]]),
            activation="quick_gelu" if "quickgelu" in name else "gelu",
            norm_eps=1e-5 if "clip" in name else 1e-6,
            num_classes=classes,
        )
        return Conversion(config, tensors, image, _labels(settings, classes))
    if name.startswith("swin_"):
        tensors = convert(checkpoint.tensors, SWIN, checkpoint)
        return Conversion(_swin_config(tensors, image, classes), tensors, image, _labels(settings, classes))
    if name in RESNET_DEPTHS:
        tensors = convert(checkpoint.tensors, RESNET, checkpoint)
        classes = len(tensors.get("head.weight", ()))
        resnet = ResNetConfig(depths=RESNET_DEPTHS[name], num_classes=classes)
        return Conversion(resnet, tensors, image, _labels(settings, classes))
    raise VmtError(f"{checkpoint} is timm's {name!r}, an architecture that vmt does not implement")


def _with_registers(tensors: Tensors) -> Tensors:
    """We keep all the tokens that precede the patches in one tensor."""
    if "reg_token" not in tensors:
        return tensors
    tensors = dict(tensors)
    return tensors | {"cls_token": torch.cat((tensors["cls_token"], tensors.pop("reg_token")), 1)}


def _vit_config(tensors: Tensors, image: ImageInput, token: bool, origin: object) -> ViTConfig:
    """Also gives the prefix rows of zeros in the position table, where it has none."""
    width, patch_values = tensors["patches.project.weight"].shape
    patch, prefix = math.isqrt(patch_values // 3), len(tensors.get("prefix", ()))
    table = tensors["stack.positions.table"]
    spare = prefix + (image.size[0] // patch) * (image.size[1] // patch) - len(table)
    require(spare in (0, prefix), f"{origin}: input_size {image.size} does not fit its {len(table)} positions")
    tensors["stack.positions.table"] = torch.cat((table.new_zeros(spare, width), table))
    return ViTConfig(
        width=width,
        heads=1,
        depth=sum(name.endswith("mlp.norm.weight") for name in tensors),
        mlp_ratio=len(tensors["stack.blocks.0.mlp.branch.up.weight"]) / width,
        layer_scale=1.0 if "stack.blocks.0.mlp.gate.weight" in tensors else None,
        input_norm="stack.input_norm.weight" in tensors,
        positions="learned_antialiased",
        image_size=image.size,
        patch_size=patch,
        patch_bias="patches.project.bias" in tensors,
        pool="token" if token else "average",
        extra_tokens=prefix - token,
        norm_after_pool="norm.weight" in tensors,
    )


def _swin_config(tensors: Tensors, image: ImageInput, classes: int) -> SwinConfig:
    width, patch_values = tensors["patches.project.weight"].shape
    blocks = [name.split(".")[1] for name in tensors if name.endswith("positions.table")]
    stages = range(len(set(blocks)))
    tables = [tensors[f"stages.{stage}.stack.blocks.0.{WINDOWED}positions.table"] for stage in stages]
    return SwinConfig(
        width=width,
        depths=tuple(blocks.count(str(stage)) for stage in stages),
        heads=tuple(table.shape[1] for table in tables),
        window=tuple((math.isqrt(len(table)) + 1) // 2 for table in tables),
        mlp_ratio=len(tensors["stages.0.stack.blocks.0.mlp.branch.up.weight"]) / width,
        image_size=image.size,
        patch_size=math.isqrt(patch_values // 3),
        num_classes=classes,
    )


def _image_input(settings: dict[str, Any], origin: object) -> ImageInput:
    channels, height, width = settings["input_size"]
    squash = settings.get("crop_mode") == "squash"
    expect({**settings, "channels": channels}, origin, channels=3, crop_mode="squash" if squash else "center")
    share = settings.get("crop_pct") or 0.875
    return ImageInput(
        size=(height, width),
        resize=(math.floor(height / share), math.floor(width / share)),
        keep_aspect=not squash,
        interpolation=settings["interpolation"],
        mean=tuple(settings["mean"]),
        std=tuple(settings["std"]),
    )


def _labels(settings: dict[str, Any], classes: int) -> dict[str, str] | None:
    given = settings.get("label_names") or imagenet_ids(classes)
    ids = [str(each) for each in (given.values() if isinstance(given, dict) else given)]
    if len(ids) != classes or len(set(ids)) != classes:
        return dict(zip(map(str, range(classes)), ids, strict=True)) if len(ids) == classes else None
    described = settings.get("label_descriptions") or {}
    return {class_id: described.get(class_id) or class_name(class_id) for class_id in ids}
