"""timm's plain Transformers: ViT, DeiT, DINOv2, SigLIP's towers, EVA-02, Perception Encoder and DINOv3."""

import math
import re

import torch

from vmt.base.errors import require
from vmt.hub.formats.layout import Settings
from vmt.hub.formats.rules import FLAT, ROWS, Rule, block_rules, convert, drop, under
from vmt.hub.weights import Tensors
from vmt.models.vit import ViTConfig

BLOCK_PARTS = "attn.qkv", "attn.proj", ("norm1", "norm2"), ("mlp.fc1", "mlp.fc2")
_PROJECT = "attention.branch.project."
_BLOCK = [
    *block_rules(*BLOCK_PARTS),
    *under("attn.", _PROJECT, map(Rule, ("q_proj", "k_proj", "v_proj"), ("query", "key", "value"))),
    *under("attn.", _PROJECT, map(Rule, ("q_bias", "v_bias"), ("query.bias", "value.bias"))),
    *under("mlp.", "mlp.branch.", map(Rule, ("fc1_g", "fc1_x", "norm"), ("up", "gated", "inner_norm"))),
    Rule("attn.norm", "attention.branch.inner_norm"),
    *map(Rule, ("ls1.gamma", "ls2.gamma", "gamma_1", "gamma_2"), ("attention.gate.weight", "mlp.gate.weight") * 2),
]
_POOL = [
    Rule("latent", "probe", ROWS),
    *map(Rule, ("q", "proj", "norm"), ("attention.project.query", "attention.out", "mlp.norm")),
    Rule("kv", ("attention.project.key", "attention.project.value")),
    *map(Rule, ("mlp.fc1", "mlp.fc2"), ("mlp.branch.up", "mlp.branch.down")),
]
_RULES = [
    *under("blocks.{}.", "stack.blocks.{}.", _BLOCK),
    *under("attn_pool.", "pool.", _POOL),
    Rule("patch_embed.proj", "patches.project", FLAT),
    *map(Rule, ("cls_token", "reg_token", "pos_embed"), ("prefix", "registers", "stack.positions.table"), [ROWS] * 3),
    *map(Rule, ("norm_pre", "norm", "fc_norm", "head"), ("stack.input_norm", "stack.norm", "norm", "head")),
    drop("mask_token", "used in pre-training only"),
]
_PACKED_GATE = Rule("blocks.{}.mlp.fc1", ("stack.blocks.{}.mlp.branch.up", "stack.blocks.{}.mlp.branch.gated"))

_HEADS = {"tiny": 3, "small": 6, "small_plus": 6, "base": 12, "large": 16, "huge": 16, "huge_plus": 20, "7b": 32}
_HEADS |= dict.fromkeys(("so400m", "giantopt", "gigantic"), 16)
_POOLS = {"token": "token", "avg": "average", "map": "attention"}
DINOV3_ROPE: Settings = {"positions": "rotary", "rope_grid": (0.5, 4 * math.pi, -2 * math.pi)}
SHOWN_BY_TENSORS = (  # or they matter only in training
    *("img_size", "patch_size", "embed_dim", "depth", "depths", "mlp_ratio", "init_values", "num_classes", "qkv_bias"),
    *("class_token", "reg_tokens", "no_embed_class", "fc_norm", "drop_rate", "drop_path_rate", "dynamic_img_size"),
)


def _by_name(name: str) -> Settings | None:
    """What the tensors cannot tell: fields of our config, and how RoPE's pairs are stored."""

    def named(pattern: str) -> tuple[str, ...]:
        found = re.fullmatch(pattern, name)
        return found.groups() if found else ()

    if found := named(
        r"(?:vit|deit3?)_(tiny|small|base|large|huge)_patch\d+(|_clip|_clip_quickgelu|(?:_reg4)?_dinov2)(?:_\d+)?"
    ):
        activation = "quick_gelu" if "quickgelu" in name else "gelu"
        own: Settings = {"pool": "token", "activation": activation, "norm_eps": 1e-5 if "clip" in name else 1e-6}
    elif found := named(r"vit_(base|large|so400m|giantopt)_(patch\d+)_siglip(_gap|)_\d+"):
        tanh = found[0] == "giantopt" or found[:2] in (("base", "patch32"), ("so400m", "patch16"))
        tanh = tanh or (found[0] == "large" and name.endswith("_512"))
        own = {"pool": "average" if found[2] else "attention", "activation": "gelu_tanh" if tanh else "gelu"}
    elif found := named(r"eva02_(tiny|small|base|large)_patch\d+(_clip|)_\d+"):
        own = {"pool": "token" if found[1] else "average", "gated_mlp": True, "pairs": "adjacent"}
        own |= {"positions": "learned_and_rotary", "rope_grid": (0.0, 16.0, 0.0)}
    elif found := named(r"vit_pe_(?:core|lang|spatial)_(tiny|small|base|large|gigantic)_patch(\d+)_(\d+)"):
        grid = (float(found[0] != "gigantic"), int(found[2]) / int(found[1]), 0.0)
        own = {"positions": "learned_and_rotary", "rope_grid": grid, "pairs": "columns first", "norm_eps": 1e-5}
        pooling = {"pool": "attention", "pool_heads": 8, "pools_prefix": True}
        own |= pooling if "_core_" in name else {"pool": "average"}
    elif found := named(r"vit_(small|small_plus|base|large|huge_plus|7b)_patch16_dinov3(?:_qkvb)?"):
        own = DINOV3_ROPE | {"pool": "average", "rope_base": 100.0, "norm_eps": 1e-5}
    else:
        return None
    return {"positions": "learned_antialiased", "heads": _HEADS[found[0]], **own}


def recognise(name: str, arguments: Settings) -> Settings | None:
    """None if the core does not cover this architecture with these arguments."""
    if (ours := _by_name(name)) is None or arguments.keys() - {
        *SHOWN_BY_TENSORS,
        "num_heads",
        "global_pool",
        "act_layer",
    }:
        return None
    pool = _POOLS.get(arguments["global_pool"]) if "global_pool" in arguments else ours["pool"]
    activation = arguments.get("act_layer", "gelu")
    if not pool or (pool == "attention" != ours["pool"]) or activation not in ("gelu", "gelu_tanh", "quick_gelu"):
        return None
    ours |= {"activation": activation} if "act_layer" in arguments else {}
    return ours | {"pool": pool, "heads": arguments.get("num_heads", ours["heads"])}


def read(known: Settings, stored: Tensors, size: tuple[int, int], origin: object) -> tuple[ViTConfig, Tensors]:
    known = dict(known)
    tensors = convert(stored, [_PACKED_GATE, *_RULES] if known.pop("gated_mlp", False) else _RULES, origin)
    if prefix := [tensors.pop(name) for name in ("prefix", "registers") if name in tensors]:
        tensors["prefix"] = torch.cat(prefix)
    if pairs := known.pop("pairs", None):
        _halve_pairs(tensors, known["heads"], pairs == "columns first")
    (width, patch_values), extra = tensors["patches.project.weight"].shape, len(tensors.get("prefix", ()))
    patch = math.isqrt(patch_values // 3)

    def has(name: str) -> bool:
        return f"stack.blocks.0.{name}" in tensors

    if has("mlp.branch.gated.weight"):
        known |= {"gated_mlp": True, "activation": "silu"}
    mlp_ratio = len(tensors["stack.blocks.0.mlp.branch.up.weight"]) / width
    if (hidden := len(tensors.get("pool.mlp.branch.up.weight", ()))) and hidden / width != mlp_ratio:
        known["pool_mlp_ratio"] = hidden / width
    inner = has("attention.branch.inner_norm.weight"), has("mlp.branch.inner_norm.weight")
    return ViTConfig(
        **known,
        width=width,
        depth=sum(each.startswith("stack.") and each.endswith("mlp.norm.weight") for each in tensors),
        mlp_ratio=mlp_ratio,
        qkv_bias=None if has(f"{_PROJECT}query.bias") else False,
        key_bias=has(f"{_PROJECT}key.bias") or not has(f"{_PROJECT}query.bias"),
        inner_norms="both" if inner[0] else "mlp" if inner[1] else None,
        layer_scale=1.0 if has("mlp.gate.weight") else None,
        input_norm="stack.input_norm.weight" in tensors,
        image_size=_fit_table(tensors, size, patch, extra, origin),
        patch_size=patch,
        patch_bias="patches.project.bias" in tensors,
        extra_tokens=extra - (known["pool"] == "token"),
        norm_after_pool="norm.weight" in tensors,
        final_norm="stack.norm.weight" in tensors or "norm.weight" in tensors,
    ), tensors


def _fit_table(tensors: Tensors, size: tuple[int, int], patch: int, prefix: int, origin: object) -> tuple[int, int]:
    """Give the prefix rows of zeros in the position table, where it has none. Returns the size that it is for."""
    if (table := tensors.get("stack.positions.table")) is None:
        return size
    side = math.isqrt(len(table)) * patch
    for height, width in (size, (side, side)):
        if (spare := prefix + (height // patch) * (width // patch) - len(table)) in (0, prefix):
            break
    require(spare in (0, prefix), f"{origin}: input_size {size} does not fit its {len(table)} positions")
    tensors["stack.positions.table"] = torch.cat((table.new_zeros(spare, table.shape[1]), table))
    return height, width


def _halve_pairs(tensors: Tensors, heads: int, columns_first: bool) -> None:
    """They turn adjacent channels together, and we one from each half of a head. Scores do not see the order."""
    for name in [each for each in tensors if re.match(r"stack\..*project\.(query|key)\.", each)]:
        pairs = tensors[name].unflatten(0, (heads, 2, -1, 2))  # head, axis, frequency, member
        tensors[name] = (pairs.flip(1) if columns_first else pairs).movedim(3, 1).flatten(0, 3)
