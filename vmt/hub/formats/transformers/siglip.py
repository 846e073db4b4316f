"""SigLIP; SigLIP 2, which has the same layout and another tokenizer; and its NaFlex form, for any shape."""

import math
from dataclasses import replace
from typing import Any

from torch import Tensor

from vmt.base.card import TextInput
from vmt.hub.formats.layout import Field, Keys, Settings, Table, Unsupported
from vmt.hub.formats.rules import ROWS, Change, Rule, attention_rules, under
from vmt.hub.formats.transformers.clip import CLIP, SCALAR, TOWERS, text_tower, vision_tower
from vmt.hub.formats.transformers.files.images import read_image_processor
from vmt.hub.formats.transformers.files.tokenizer import special_tokens, tokenizer_class
from vmt.hub.source import Checkpoint

_BOTH = {"hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6}
_END = Field("end_id", lambda stated, _: 1)  # their configs carry CLIP's, which is not their tokenizer's
_TEXT = text_tower(_BOTH | {"vocab_size": 32000, "max_position_embeddings": 64}, fixed={"causal": False}, end=_END)
_POOLED = {"pool": "attention", "num_classes": 0}
_TEXT_INPUTS: dict[str, Any] = {"Siglip": (1, "bare"), "Gemma": (0, "lower"), "Siglip2": (0, "lower")}
"""For each class of tokenizer, the padding and the cleaning that the model was trained with."""
_POOL = [
    Rule("probe", "probe", ROWS),
    *attention_rules("attention.in_proj", "attention.out_proj", "attention."),
    *map(Rule, ("layernorm", "mlp.fc1", "mlp.fc2"), ("mlp.norm", "mlp.branch.up", "mlp.branch.down")),
]


class SigLIP(CLIP):
    name, stem, processor, tokenizer = "siglip", "Siglip", "Siglip", "Siglip"
    table = Table(
        vision_tower(_BOTH | {"patch_size": 16}, fixed=_POOLED | {"positions": "learned"}) | _TEXT,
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
        kind = tokenizer_class(checkpoint, self.tokenizer)
        if kind in ("PreTrained", "TokenizersBackend"):  # it has only what its file says
            kind = "Gemma" if special_tokens(checkpoint).get("pad_token") == "<pad>" else "Siglip"
        if kind not in _TEXT_INPUTS:
            raise Unsupported(f"tokenizer_class={kind + 'Tokenizer'!r}")
        text = TextInput(model.config.text.length, *_TEXT_INPUTS[kind])
        return {"image": read_image_processor(checkpoint, self.processor), "text": text}


def _channels_first(weight: Tensor) -> Tensor:
    return weight.unflatten(1, (-1, 3)).mT.flatten(1)


_ANY_SHAPE: Keys = {
    "num_patches": Field("image_size", lambda count, theirs: math.isqrt(count) * theirs["patch_size"]),
    "patch_size": "patch_size",
}


class NaFlex(SigLIP):
    name, stem, processor, tokenizer = "siglip2", "", "Siglip2", "Gemma"
    table = replace(
        SigLIP.table,
        keys=_TEXT
        | vision_tower(
            _BOTH | {"patch_size": 16, "num_patches": 256},
            fixed=_POOLED | {"positions": "learned_bilinear", "mixed_shapes": True},
            patches=_ANY_SHAPE,
        ),
    )
    body = (
        Rule("vision_model.embeddings.patch_embedding", "image.patches.project", Change(_channels_first, Tensor.clone)),
        *SigLIP.body,
    )
