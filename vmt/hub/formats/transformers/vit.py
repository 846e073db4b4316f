"""ViT, and two that differ little from it: I-JEPA has no class token, and DINOv2 has layer scale."""

from dataclasses import replace
from typing import Any

import torch

from vmt.hub.formats.layout import Field, Table
from vmt.hub.formats.rules import FLAT, ROWS, Rule, block_rules, drop, under
from vmt.hub.formats.transformers.base import TransformersLayout
from vmt.hub.formats.transformers.bert import MLP, OUT
from vmt.hub.formats.transformers.keys import LAYERS, PATCHES, classes
from vmt.hub.weights import Tensors
from vmt.models.vit import ViTConfig

_QKV = ("attention.attention.query", "attention.attention.key", "attention.attention.value")
NORMS = ("layernorm_before", "layernorm_after")
_OUTSIDE_BLOCKS = [
    Rule("embeddings.cls_token", "prefix", ROWS),
    Rule("embeddings.position_embeddings", "stack.positions.table", ROWS),
    Rule("embeddings.patch_embeddings.projection", "patches.project", FLAT),
    Rule("layernorm", "stack.norm"),
    drop("embeddings.mask_token", "used in pre-training only"),
    drop("pooler.dense", "the embedding is the class token"),
]
_DINOV2_BLOCK = [
    *block_rules(_QKV, OUT, ("norm1", "norm2"), ("mlp.fc1", "mlp.fc2")),
    *map(Rule, ("layer_scale1.lambda1", "layer_scale2.lambda1"), ("attention.gate.weight", "mlp.gate.weight")),
]


class ViT(TransformersLayout):
    name, stem, prefix, config = "vit", "ViT", "vit.", ViTConfig
    table = Table(
        LAYERS | PATCHES,
        fixed={"positions": "learned", "pool": "token"},
        implemented={"num_channels": 3, "qkv_bias": True, "use_swiglu_ffn": False},
        shown={"num_classes": classes},
    )
    body = (*under("encoder.layer.{}.", "stack.blocks.{}.", block_rules(_QKV, OUT, NORMS, MLP)), *_OUTSIDE_BLOCKS)
    head = (Rule("classifier", "head"),)


class IJEPA(ViT):
    name, stem, prefix = "ijepa", "IJepa", "ijepa."
    table = replace(ViT.table, fixed={"positions": "learned", "pool": "average"})


class DINOv2(TransformersLayout):
    name, stem, endings_read, config = "dinov2", "Dinov2", ("Model", "Backbone"), ViTConfig
    table = replace(
        ViT.table,
        keys={key: row for key, row in ViT.table.keys.items() if key != "intermediate_size"}
        | {"mlp_ratio": Field("mlp_ratio", write=lambda config: round(config.mlp_ratio))},
        fixed=ViT.table.fixed | {"layer_scale": 1.0},
    )
    body = (*under("encoder.layer.{}.", "stack.blocks.{}.", _DINOV2_BLOCK), *_OUTSIDE_BLOCKS)
    head = (Rule("embeddings.mask_token", "mask"),)  # only written, as the body's rule drops it first

    def adapt(self, config: Any, tensors: Tensors) -> tuple[Any, Tensors]:
        scale = None if config.layer_scale is None else 1.0  # the number is only where training starts
        return config.but(layer_scale=scale), tensors | {"mask": torch.zeros(1, config.width)}
