"""SigLIP."""

from typing import Any

from vmt.base.card import TextInput
from vmt.hub.formats.layout import Field, Settings, Table, Unsupported
from vmt.hub.formats.rules import ROWS, Change, Rule, attention_rules, under
from vmt.hub.formats.transformers.clip import CLIP, SCALAR, TOWERS, text_tower, vision_tower
from vmt.hub.formats.transformers.files import read_image_processor
from vmt.hub.source import Checkpoint

_BOTH = {"hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6}
_END = Field("end_id", lambda stated, _: 1)  # their configs carry CLIP's, which is not their tokenizer's
_POOL = [
    Rule("probe", "probe", ROWS),
    *attention_rules("attention.in_proj", "attention.out_proj", "attention."),
    *map(Rule, ("layernorm", "mlp.fc1", "mlp.fc2"), ("mlp.norm", "mlp.branch.up", "mlp.branch.down")),
]


class SigLIP(CLIP):
    name, stem = "siglip", "Siglip"
    table = Table(
        vision_tower(_BOTH | {"patch_size": 16}, fixed={"positions": "learned", "pool": "attention", "num_classes": 0})
        | text_tower(_BOTH | {"vocab_size": 32000, "max_position_embeddings": 64}, fixed={"causal": False}, end=_END),
        defaults=CLIP.table.defaults,
        fixed={"project_images": False, "text_projection_bias": True, "scoring": "sigmoid"},
        shown=CLIP.table.shown,
    )
    body = (
        *TOWERS,
        *under("vision_model.head.", "image.pool.", _POOL),
        Rule("text_model.head", "text_projection"),
        *(Rule(name, name, Change(SCALAR.read, lambda row: row)) for name in ("logit_scale", "logit_bias")),
    )

    def inputs(self, checkpoint: Checkpoint, model: Any) -> Settings:
        kind = checkpoint.json_or_empty("tokenizer_config.json").get("tokenizer_class", "SiglipTokenizer")
        if kind not in ("SiglipTokenizer", "PreTrainedTokenizerFast"):  # SigLIP 2 has the same model type
            raise Unsupported(f"tokenizer_class={kind!r}")
        image = read_image_processor(checkpoint, model.config.image.image_size, resample=3)
        return {"image": image, "text": TextInput(model.config.text.length, pad_id=1, clean="bare")}
