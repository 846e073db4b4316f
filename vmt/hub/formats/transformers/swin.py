"""Swin and Swin V2."""

from dataclasses import replace

from vmt.base.errors import require
from vmt.hub.formats.layout import Field, Table
from vmt.hub.formats.rules import FLAT, WINDOWED, Rule, block_rules, drop, under
from vmt.hub.formats.timm.swin import v2_rules
from vmt.hub.formats.transformers.base import TransformersLayout
from vmt.hub.formats.transformers.bert import MLP, OUT, QKV
from vmt.hub.formats.transformers.keys import ACTIVATION, PATCHES, classes
from vmt.hub.formats.transformers.vit import NORMS, ViT
from vmt.models.swin import SwinConfig

_BLOCK = [
    *block_rules(QKV, OUT, NORMS, MLP, WINDOWED),
    Rule("attention.self.relative_position_bias_table", f"{WINDOWED}positions.table"),
    drop("attention.self.relative_position_index", "follows from the window's size"),
]
_IN_BLOCK = "encoder.layers.{}.blocks.{}.", "stages.{}.stack.blocks.{}."
# They merge patches at the end of a stage, and we at the start of the next. No image is large enough for 12 merges.
_MERGES = [
    Rule(f"encoder.layers.{stage}.downsample.{theirs}", f"stages.{stage + 1}.merge.{ours}")
    for stage in range(12)
    for theirs, ours in (("norm", "norm"), ("reduction", "project"))
]


def _one_window(config: SwinConfig) -> int:
    windows = {config.window} if isinstance(config.window, int) else set(config.window)
    require(len(windows) == 1, "no window size for each stage")
    return windows.pop()


class Swin(TransformersLayout):
    name, stem, prefix, config = "swin", "Swin", "swin.", SwinConfig
    table = Table(
        {
            **PATCHES,
            "embed_dim": "width",
            "depths": "depths",
            "num_heads": "heads",
            "window_size": Field("window", write=_one_window),
            "mlp_ratio": Field("mlp_ratio", write=lambda config: float(config.mlp_ratio)),
            "hidden_act": ACTIVATION,
            "layer_norm_eps": "norm_eps",
        },
        implemented={"num_channels": 3, "qkv_bias": True, "use_absolute_embeddings": False},
        shown={"num_classes": classes},
    )
    body = (
        *under(*_IN_BLOCK, _BLOCK),
        Rule("embeddings.patch_embeddings.projection", "patches.project", FLAT),
        Rule("embeddings.norm", "stages.0.stack.input_norm"),
        Rule("layernorm", "norm"),
        drop("embeddings.mask_token", "used in pre-training only"),
        *_MERGES,
    )
    head = ViT.head


class SwinV2(Swin):
    name, stem, prefix = "swinv2", "", "swinv2."
    table = replace(
        Swin.table,
        keys=Swin.table.keys | {"pretrained_window_sizes": "first_windows"},
        defaults={"pretrained_window_sizes": None},
        fixed={"version": 2, "shift_penalty": 200.0},  # they add the mask twice
    )
    body = (*under(*_IN_BLOCK, v2_rules(NORMS, "attention.self.", "continuous_position_bias_mlp")), *Swin.body)
