"""timm's Swin and Swin V2."""

import math
import re

from vmt.hub.formats.layout import Settings
from vmt.hub.formats.rules import FLAT, WINDOWED, Rule, block_rules, convert, drop, under
from vmt.hub.formats.timm.vit import BLOCK_PARTS, SHOWN_BY_TENSORS
from vmt.hub.weights import Tensors
from vmt.models.swin import SwinConfig


def v2_rules(norms: tuple[str, str], attention: str, mlp: str) -> list[Rule]:
    """What a block of Swin V2 has beside, or in place of, the first version's."""
    layers = (f"{mlp}.0.weight", f"{mlp}.0.bias", f"{mlp}.2.weight", "logit_scale")
    ours = ("positions.hidden", "positions.hidden_bias", "positions.out", "project.qk_norm.log_scale")
    return [
        *map(Rule, norms, ("attention.gate", "mlp.gate")),
        *under(attention, WINDOWED, map(Rule, layers, ours)),
        drop(f"{attention}relative_coords_table", "follows from the window's size"),
    ]


_BLOCK = [
    *block_rules(*BLOCK_PARTS, WINDOWED),
    *under("attn.", f"{WINDOWED}project.", map(Rule, ("q_bias", "v_bias"), ("query.bias", "value.bias"))),
    Rule("attn.relative_position_bias_table", f"{WINDOWED}positions.table"),
    drop("attn.relative_position_index", "follows from the window's size"),
    drop("attn_mask", "follows from the input's size"),
]
_IN_BLOCK = "layers.{}.blocks.{}.", "stages.{}.stack.blocks.{}."
_RULES = [
    *under(*_IN_BLOCK, _BLOCK),
    Rule("layers.{}.downsample.norm", "stages.{}.merge.norm"),
    Rule("layers.{}.downsample.reduction", "stages.{}.merge.project"),
    Rule("patch_embed.proj", "patches.project", FLAT),
    Rule("patch_embed.norm", "stages.0.stack.input_norm"),
    Rule("norm", "norm"),
    Rule("head.fc", "head"),
]
_V2_RULES = [*under(*_IN_BLOCK, v2_rules(BLOCK_PARTS[2], "attn.", "cpb_mlp")), *_RULES]


def recognise(name: str, arguments: Settings) -> Settings | None:
    """None if the core does not cover this architecture with these arguments."""
    usual = arguments.get("global_pool", "avg") == "avg" and arguments.get("qkv_bias", True)
    if not usual or arguments.keys() - {*SHOWN_BY_TENSORS, "num_heads", "global_pool", "window_size"}:
        return None
    if not isinstance(arguments.get("window_size", 0), int):
        return None
    if found := re.fullmatch(r"swinv2_(?:tiny|small|base|large)_window(12to)?(\d+)_\w+", name):
        window = arguments.get("window_size", int(found[2]))
        return {"version": 2, "window": window, "first_windows": (12, 12, 12, 6) if found[1] else None}
    return {} if name.startswith("swin_") else None


def read(known: Settings, stored: Tensors, size: tuple[int, int], origin: object) -> tuple[SwinConfig, Tensors]:
    tensors = convert(stored, _V2_RULES if known else _RULES, origin)
    width, patch_values = tensors["patches.project.weight"].shape
    blocks = [name.split(".")[1] for name in tensors if name.endswith("up.weight")]
    firsts = [f"stages.{stage}.stack.blocks.0.{WINDOWED}positions." for stage in range(len(set(blocks)))]
    tables = [tensors[f"{first}out"].T if known else tensors[f"{first}table"] for first in firsts]
    return SwinConfig(
        **known or {"window": tuple((math.isqrt(len(table)) + 1) // 2 for table in tables)},
        width=width,
        depths=tuple(blocks.count(str(stage)) for stage in range(len(firsts))),
        heads=tuple(table.shape[1] for table in tables),
        mlp_ratio=len(tensors["stages.0.stack.blocks.0.mlp.branch.up.weight"]) / width,
        image_size=size,
        patch_size=math.isqrt(patch_values // 3),
    ), tensors
