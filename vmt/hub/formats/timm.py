"""timm's checkpoints. Their config gives little more than a name, so most is read off the tensors."""

import math
import re

import torch

from vmt.base.card import ImageInput
from vmt.base.errors import VmtError, require
from vmt.data.imagenet import class_name, imagenet_ids
from vmt.hub.formats.layout import Layout, Settings, Table, Unsupported, expect
from vmt.hub.formats.rules import FLAT, ROWS, WINDOWED, Rule, block_rules, convert, drop, under
from vmt.hub.source import Checkpoint
from vmt.hub.weights import Tensors, assemble
from vmt.models.base import Config, Model
from vmt.models.resnet import ResNetConfig
from vmt.models.swin import SwinConfig
from vmt.models.vit import ViTConfig

_BLOCK_PARTS = "attn.qkv", "attn.proj", ("norm1", "norm2"), ("mlp.fc1", "mlp.fc2")
_VIT = [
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
_SWIN = [
    *under("layers.{}.blocks.{}.", "stages.{}.stack.blocks.{}.", _SWIN_BLOCK),
    Rule("layers.{}.downsample.norm", "stages.{}.merge.norm"),
    Rule("layers.{}.downsample.reduction", "stages.{}.merge.project"),
    Rule("patch_embed.proj", "patches.project", FLAT),
    Rule("patch_embed.norm", "stages.0.stack.input_norm"),
    Rule("norm", "norm"),
    Rule("head.fc", "head"),
]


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
RESNET_DEPTHS = {"resnet50": (3, 4, 6, 3), "resnet101": (3, 4, 23, 3), "resnet152": (3, 8, 36, 3)}

_VIT_NAME = re.compile(
    r"(?:vit|deit3?)_(?P<size>tiny|small|base|large|huge)(?:_patch\d+)"
    r"(?P<kind>|_clip|_clip_quickgelu|_dinov2|_reg4_dinov2)(?:_\d+)?"
)
_HEADS = {"tiny": 3, "small": 6, "base": 12, "large": 16, "huge": 16}
_ARGUMENTS = Table(
    {"num_heads": "heads", "global_pool": "pool"},
    defaults={"num_heads": None},
    implemented={"in_chans": 3},
    harmless=(  # the tensors' shapes reveal them, or they matter only in training
        *("img_size", "patch_size", "embed_dim", "depth", "depths", "mlp_ratio", "init_values", "num_classes"),
        *("class_token", "reg_tokens", "no_embed_class", "fc_norm", "drop_rate", "drop_path_rate", "window_size"),
    ),
)


class Timm(Layout):
    name, files = "timm", ("config.json",)

    def recognises(self, checkpoint: Checkpoint) -> bool:
        return "architecture" in checkpoint.json_or_empty("config.json")

    def read(self, checkpoint: Checkpoint) -> Model:
        settings = checkpoint.json("config.json")
        stated = _ARGUMENTS.read({"global_pool": settings.get("global_pool")} | settings.get("model_args", {}))
        name, image = settings["architecture"], _image_input(settings.get("pretrained_cfg", settings))
        if match := _VIT_NAME.fullmatch(name):
            tensors = convert(_with_registers(checkpoint.tensors), _VIT, checkpoint)
            if stated["pool"] not in (None, "token", "avg"):
                raise Unsupported(f"global_pool={stated['pool']!r}")
            heads = stated["heads"] or _HEADS[match["size"]]
            config: Config = _vit_config(name, tensors, image, heads, stated["pool"] != "avg", checkpoint)
        elif name.startswith("swin_"):
            tensors = convert(checkpoint.tensors, _SWIN, checkpoint)
            config = _swin_config(tensors, image)
        elif name in RESNET_DEPTHS:
            tensors, config = convert(checkpoint.tensors, RESNET, checkpoint), ResNetConfig(depths=RESNET_DEPTHS[name])
        else:
            raise VmtError(f"{checkpoint} is timm's {name!r}, an architecture that vmt does not implement")
        classes = len(tensors.get("head.weight", ()))
        model = assemble(config.but(num_classes=classes), tensors, checkpoint)
        model.update_card(image=image, **_labels(settings, classes))
        return model


def _with_registers(tensors: Tensors) -> Tensors:
    """We keep all the tokens that precede the patches in one tensor."""
    if "reg_token" not in tensors:
        return tensors
    tensors = dict(tensors)
    return tensors | {"cls_token": torch.cat((tensors["cls_token"], tensors.pop("reg_token")), 1)}


def _vit_config(name: str, tensors: Tensors, image: ImageInput, heads: int, token: bool, origin: object) -> ViTConfig:
    """Also gives the prefix rows of zeros in the position table, where it has none."""
    width, patch_values = tensors["patches.project.weight"].shape
    patch, prefix = math.isqrt(patch_values // 3), len(tensors.get("prefix", ()))
    table = tensors["stack.positions.table"]
    spare = prefix + (image.size[0] // patch) * (image.size[1] // patch) - len(table)
    require(spare in (0, prefix), f"{origin}: input_size {image.size} does not fit its {len(table)} positions")
    tensors["stack.positions.table"] = torch.cat((table.new_zeros(spare, width), table))
    return ViTConfig(
        width=width,
        heads=heads,
        activation="quick_gelu" if "quickgelu" in name else "gelu",
        norm_eps=1e-5 if "clip" in name else 1e-6,
        depth=sum(each.endswith("mlp.norm.weight") for each in tensors),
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


def _swin_config(tensors: Tensors, image: ImageInput) -> SwinConfig:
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
    )


def _image_input(settings: Settings) -> ImageInput:
    channels, height, width = settings["input_size"]
    squash = settings.get("crop_mode") == "squash"
    expect({**settings, "channels": channels}, channels=3, crop_mode="squash" if squash else "center")
    share = settings.get("crop_pct") or 0.875
    return ImageInput(
        size=(height, width),
        resize=(math.floor(height / share), math.floor(width / share)),
        keep_aspect=not squash,
        interpolation=settings["interpolation"],
        mean=tuple(settings["mean"]),
        std=tuple(settings["std"]),
    )


def _labels(settings: Settings, classes: int) -> Settings:
    """Fields of the card, in which labels and ids are otherwise numbers."""
    given = settings.get("label_names") or imagenet_ids(classes)
    ids = [str(each) for each in (given.values() if isinstance(given, dict) else given)]
    if len(ids) != classes or len(set(ids)) != classes:
        return {"labels": ids} if len(ids) == classes else {}
    described = settings.get("label_descriptions") or {}
    return {"labels": [described.get(class_id) or class_name(class_id) for class_id in ids], "label_ids": ids}
