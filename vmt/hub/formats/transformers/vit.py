"""ViT, and I-JEPA, which has no class token."""

from dataclasses import replace

from vmt.hub.formats.layout import Field, Table
from vmt.hub.formats.rules import FLAT, ROWS, Rule, block_rules, drop, under
from vmt.hub.formats.transformers.base import TransformersLayout
from vmt.hub.formats.transformers.bert import MLP, OUT
from vmt.hub.formats.transformers.keys import LAYERS, PATCHES, classes
from vmt.models.vit import ViTConfig

QKV = ("attention.attention.query", "attention.attention.key", "attention.attention.value")
_QKV_BIAS = Field("qkv_bias", lambda bias, _: None if bias else False, lambda config: config.qkv_bias is not False)
NORMS = ("layernorm_before", "layernorm_after")
OUTSIDE_BLOCKS = [
    Rule("embeddings.cls_token", "prefix", ROWS),
    Rule("embeddings.position_embeddings", "stack.positions.table", ROWS),
    Rule("embeddings.patch_embeddings.projection", "patches.project", FLAT),
    Rule("layernorm", "stack.norm"),
    drop("embeddings.mask_token", "used in pre-training only"),
    drop("pooler.dense", "the embedding is the class token"),
]


class ViT(TransformersLayout):
    name, stem, prefix, config = "vit", "ViT", "vit.", ViTConfig
    table = Table(
        LAYERS | PATCHES | {"qkv_bias": _QKV_BIAS},
        defaults={"qkv_bias": True},
        fixed={"positions": "learned", "pool": "token"},
        implemented={"num_channels": 3},
        shown={"num_classes": classes},
    )
    body = (*under("encoder.layer.{}.", "stack.blocks.{}.", block_rules(QKV, OUT, NORMS, MLP)), *OUTSIDE_BLOCKS)
    head = (Rule("classifier", "head"),)


class IJEPA(ViT):
    name, stem, prefix = "ijepa", "IJepa", "ijepa."
    table = replace(ViT.table, fixed={"positions": "learned", "pool": "average"})
