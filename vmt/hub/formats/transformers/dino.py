"""DINOv2, with or without registers or a head, and DINOv3."""

from dataclasses import replace
from typing import Any

import torch

from vmt.hub.formats.layout import Field, Settings, Table
from vmt.hub.formats.rules import FLAT, ROWS, Rule, block_rules, drop, under
from vmt.hub.formats.timm.vit import DINOV3_ROPE
from vmt.hub.formats.transformers.base import TransformersLayout
from vmt.hub.formats.transformers.bert import OUT
from vmt.hub.formats.transformers.keys import LAYERS, PATCHES
from vmt.hub.formats.transformers.vit import OUTSIDE_BLOCKS, QKV, ViT
from vmt.hub.weights import Tensors
from vmt.models.vit import ViTConfig

_SCALES = list(
    map(Rule, ("layer_scale1.lambda1", "layer_scale2.lambda1"), ("attention.gate.weight", "mlp.gate.weight"))
)
_BLOCK = [
    *block_rules(QKV, OUT, ("norm1", "norm2"), ("mlp.fc1", "mlp.fc2")),
    *_SCALES,
    Rule("mlp.weights_in", ("mlp.branch.up", "mlp.branch.gated")),
    Rule("mlp.weights_out", "mlp.branch.down"),
]
_REGISTERS = Rule("embeddings.register_tokens", "registers", ROWS)


def _mlp_ratio(ratio: float, theirs: Settings) -> float:
    """SwiGLU has two thirds of the units, rounded up to a multiple of 8."""
    units = int(theirs["hidden_size"] * ratio)
    return (-(-int(units * 2 / 3) // 8) * 8 if theirs["use_swiglu_ffn"] else units) / theirs["hidden_size"]


def _with_registers(tensors: Tensors) -> Tensors:
    """They follow the class token, and have no position."""
    if (registers := tensors.pop("registers", None)) is not None:
        tensors["prefix"] = torch.cat((tensors["prefix"], registers))
        if (table := tensors.get("stack.positions.table")) is not None:
            tensors["stack.positions.table"] = torch.cat((table[:1], torch.zeros_like(registers), table[1:]))
    return tensors


class DINOv2(TransformersLayout):
    name, stem, prefix, config, processor = "dinov2", "Dinov2", "dinov2.", ViTConfig, "Bit"
    endings_read = ("Model", "Backbone", "ForImageClassification")
    table = Table(
        {key: row for key, row in ViT.table.keys.items() if key != "intermediate_size"}
        | {"mlp_ratio": Field("mlp_ratio", _mlp_ratio, lambda config: round(config.mlp_ratio))},
        defaults=ViT.table.defaults | {"use_swiglu_ffn": False},
        fixed={"positions": "learned", "layer_scale": 1.0},
        implemented={"num_channels": 3},
        shown=ViT.table.shown,
    )
    body = (*under("encoder.layer.{}.", "stack.blocks.{}.", _BLOCK), *OUTSIDE_BLOCKS, _REGISTERS)
    head = (*ViT.head, Rule("embeddings.mask_token", "mask"))  # only written, as the body's rule drops it first

    def stated(self, settings: Settings) -> Settings:
        classifies = any(kind.endswith("Classification") for kind in settings.get("architectures") or ())
        gated = {"gated_mlp": True, "activation": "silu"} if settings.get("use_swiglu_ffn") else {}
        return self.table.read(settings) | gated | {"pool": "token_and_average" if classifies else "token"}

    def read_tensors(self, stored: Tensors, settings: Settings, origin: object) -> Tensors:
        return _with_registers(super().read_tensors(stored, settings, origin))

    def adapt(self, config: Any, tensors: Tensors) -> tuple[Any, Tensors]:
        """Their classifier also reads the patches' mean, which ours may ignore."""
        config = config.but(layer_scale=None if config.layer_scale is None else 1.0)  # only where training starts
        if config.num_classes and config.pool == "token":
            tensors["head.weight"] = torch.cat((tensors["head.weight"], torch.zeros_like(tensors["head.weight"])), 1)
            config = config.but(pool="token_and_average")
        return config, tensors | ({} if config.num_classes else {"mask": torch.zeros(1, config.width)})

    def represent(self, config: Any, card: Any, tensors: Tensors) -> tuple[Settings, Tensors]:
        settings, theirs = super().represent(config, card, tensors)
        return settings | {"use_mask_token": not config.num_classes}, theirs


class DINOv2WithRegisters(DINOv2):
    name, stem, prefix = "dinov2_with_registers", "", "dinov2_with_registers."
    table = replace(
        DINOv2.table,
        keys=DINOv2.table.keys | {"num_register_tokens": "extra_tokens"},
        defaults=DINOv2.table.defaults | {"num_register_tokens": 4},
        fixed=DINOv2.table.fixed | {"positions": "learned_antialiased"},
    )


_V3_BLOCK = [
    *block_rules(
        ("attention.q_proj", "attention.k_proj", "attention.v_proj"),
        "attention.o_proj",
        ("norm1", "norm2"),
        ("mlp.up_proj", "mlp.down_proj"),
    ),
    *_SCALES,
]
_V3_GATED = list(map(Rule, ("mlp.gate_proj", "mlp.up_proj"), ("mlp.branch.up", "mlp.branch.gated")))


class DINOv3(TransformersLayout):
    name, config, processor = "dinov3_vit", ViTConfig, "DINOv3ViT"
    endings_read = ("Model", "Backbone")
    table = Table(
        LAYERS
        | PATCHES
        | {"num_register_tokens": "extra_tokens", "use_gated_mlp": "gated_mlp", "rope_theta": "rope_base"}
        | {"query_bias": "qkv_bias", "value_bias": "qkv_bias", "key_bias": "key_bias"},
        defaults={"num_register_tokens": 0, "use_gated_mlp": False, "rope_theta": 100.0}
        | {"query_bias": True, "value_bias": True, "key_bias": False},
        fixed=DINOV3_ROPE | {"layer_scale": 1.0, "pool": "token", "num_classes": 0},
        implemented={"num_channels": 3, "proj_bias": True, "mlp_bias": True},
    )

    def rules(self, settings: Settings) -> list[Rule]:
        block = under("layer.{}.", "stack.blocks.{}.", _V3_GATED * bool(settings.get("use_gated_mlp")) + _V3_BLOCK)
        rest = [Rule("embeddings.patch_embeddings", "patches.project", FLAT), Rule("norm", "stack.norm"), _REGISTERS]
        return [
            *block,
            *under("model.", "", block),
            *rest,
            *OUTSIDE_BLOCKS,
            drop("rope_embeddings.inv_freq", "derived"),
        ]

    def read_tensors(self, stored: Tensors, settings: Settings, origin: object) -> Tensors:
        return _with_registers(super().read_tensors(stored, settings, origin))
