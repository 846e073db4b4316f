"""CLIP, and the two towers that SigLIP shares with it."""

from typing import Any

from vmt.base.card import TextInput
from vmt.base.errors import require
from vmt.hub.formats.layout import Field, Keys, Settings, Table
from vmt.hub.formats.rules import FLAT, ONE_ROW, Change, Rule, block_rules, drop, under
from vmt.hub.formats.transformers.base import TransformersLayout
from vmt.hub.formats.transformers.files.images import read_image_processor
from vmt.hub.formats.transformers.keys import LAYERS, PATCHES
from vmt.hub.source import Checkpoint
from vmt.models.base import Config
from vmt.models.clip import CLIPConfig
from vmt.models.text_tower import TextTowerConfig
from vmt.models.vit import ViTConfig

IMAGE_TOWER = {"positions": "learned", "patch_bias": False, "pool": "token", "input_norm": True, "num_classes": 0}
SCALAR = Change(lambda number: number.reshape(1), lambda row: row[0])

_QKV = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
_BLOCK = block_rules(_QKV, "self_attn.out_proj", ("layer_norm1", "layer_norm2"), ("mlp.fc1", "mlp.fc2"))
_STACK = [
    *under("encoder.layers.{}.", "stack.blocks.{}.", _BLOCK),
    Rule("embeddings.position_embedding.weight", "stack.positions.table"),
    drop("embeddings.position_ids", "they count from zero"),
]
VISION = [
    *under("vision_model.", "image.", _STACK),
    Rule("vision_model.embeddings.patch_embedding", "image.patches.project", FLAT),
    Rule("vision_model.post_layernorm", "image.stack.norm"),
]
TOWERS = [
    *VISION,
    *under("text_model.", "text.", _STACK),
    Rule("text_model.embeddings.token_embedding", "text.tokens"),
    Rule("text_model.final_layer_norm", "text.stack.norm"),
]


def _tower(key: str, ours: str, kind: type[Config], table: Table) -> Keys:
    def read(given: Settings | None, theirs: Settings) -> Config:
        return kind(**table.read((given or {}) | (theirs.get(f"{key}_dict") or {})))

    def write(config: CLIPConfig) -> Settings:
        tower = getattr(config, ours)
        require(isinstance(tower, kind), f"no {tower.family} as its {ours} tower")
        return table.write(tower)

    return {key: Field(ours, read, write)}


_SIZES = {"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12}


def vision_tower(defaults: Settings, fixed: Settings, patches: Keys = PATCHES) -> Keys:
    implemented = {"num_channels": 3, "vision_use_head": True}
    table = Table(LAYERS | patches, _SIZES | {"image_size": 224} | defaults, fixed, implemented)
    return _tower("vision_config", "image", ViTConfig, table)


def text_tower(defaults: Settings, fixed: Settings, end: Field) -> Keys:
    keys: Keys = LAYERS | {"vocab_size": "vocabulary", "max_position_embeddings": "length", "eos_token_id": end}
    return _tower("text_config", "text", TextTowerConfig, Table(keys, _SIZES | {"eos_token_id": 2} | defaults, fixed))


def _write_end(text: TextTowerConfig) -> int:
    require(text.end_id != 2, "it takes an end token of 2 for the largest")
    return text.end_id


# Old configs say 2, where the end token is really the last of the vocabulary.
_END = Field("end_id", lambda end, theirs: theirs["vocab_size"] - 1 if end == 2 else end, _write_end)
_BOTH = {"hidden_act": "quick_gelu", "layer_norm_eps": 1e-5}
_TEXT = {"hidden_size": 512, "intermediate_size": 2048, "num_attention_heads": 8, "max_position_embeddings": 77}


class CLIP(TransformersLayout):
    name, stem, config = "clip", "CLIP", CLIPConfig
    table = Table(
        vision_tower(_BOTH | {"patch_size": 32}, fixed=IMAGE_TOWER)
        | text_tower(_BOTH | _TEXT | {"vocab_size": 49408}, fixed={}, end=_END)
        | {"projection_dim": "embedding_width"},
        defaults={"vision_config": None, "text_config": None},
        shown={"embedding_width": lambda tensors: len(tensors["text_projection.weight"])},
    )
    body = (
        *TOWERS,
        Rule("vision_model.embeddings.class_embedding", "image.prefix", ONE_ROW),
        Rule("vision_model.pre_layrnorm", "image.stack.input_norm"),  # so spelled
        Rule("visual_projection", "image_projection"),
        Rule("text_projection", "text_projection"),
        Rule("logit_scale", "logit_scale", SCALAR),
    )

    def inputs(self, checkpoint: Checkpoint, model: Any) -> Settings:
        image, text = read_image_processor(checkpoint, "CLIP"), model.config.text
        return {"image": image, "text": TextInput(text.length, pad_id=text.end_id, clean="repair")}
