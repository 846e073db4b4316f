"""BART, and the layers that DETR shares with it."""

import torch.nn.functional as F

from vmt.base.card import Card
from vmt.hub.formats.layout import Keys, Settings, Table
from vmt.hub.formats.rules import Change, Rule, attention_rules, block_rules, under
from vmt.hub.formats.transformers.base import LM_HEAD, TransformersLayout
from vmt.hub.formats.transformers.keys import ACTIVATION, DECODER_DEPTH, SHOWN_VOCABULARY, VOCABULARY, mlp_width
from vmt.hub.weights import Tensors
from vmt.models.base import Config
from vmt.models.encoder_decoder import EncoderDecoderConfig

BOTH_STACKS: Keys = {
    "d_model": "width",
    "encoder_layers": "depth",
    "decoder_layers": DECODER_DEPTH,
    **dict.fromkeys(("encoder_attention_heads", "decoder_attention_heads"), "heads"),
    **dict.fromkeys(("encoder_ffn_dim", "decoder_ffn_dim"), mlp_width("d_model")),
    "activation_function": ACTIVATION,
    "dropout": "dropout",
}
_QKV = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
BLOCK = [
    *block_rules(_QKV, "self_attn.out_proj", ("self_attn_layer_norm", "final_layer_norm"), ("fc1", "fc2")),
    *under("encoder_attn.", "", attention_rules(("q_proj", "k_proj", "v_proj"), "out_proj", "cross.branch.")),
    Rule("encoder_attn_layer_norm", "cross.norm"),
]
_FROM_TWO = Change(lambda table: table[2:], lambda table: F.pad(table, (0, 0, 2, 0)))
_STACK = [
    *under("layers.{}.", "blocks.{}.", BLOCK),
    Rule("embed_positions.weight", "positions.table", _FROM_TWO),  # they count from 2
    Rule("layernorm_embedding", "input_norm"),
]


class BART(TransformersLayout):
    name, stem, ending, prefix, config = "bart", "Bart", "ForConditionalGeneration", "model.", EncoderDecoderConfig
    tokenizer, endings_read = "Bart", ("Model", "ForConditionalGeneration")
    table = Table(
        VOCABULARY
        | BOTH_STACKS
        | {"decoder_start_token_id": "start_id"}
        | {"scale_embedding": "scale_embeddings", "max_position_embeddings": "length"},
        defaults={"scale_embedding": False},
        fixed={"positions": "learned", "norm_eps": 1e-5, "post_norm": True, "input_norm": True},
        implemented={"normalize_before": False, "add_final_layer_norm": False},
        shown=SHOWN_VOCABULARY,
    )
    body = (
        *under("encoder.", "encoder.", _STACK),
        *under("decoder.", "decoder.", _STACK),
        *(Rule(name, "tokens") for name in ("shared", "encoder.embed_tokens", "decoder.embed_tokens")),
    )
    head = (Rule("final_logits_bias", "tokens.readout.bias", Change(lambda row: row[0], lambda it: it[None])), LM_HEAD)

    def represent(self, config: Config, card: Card, tensors: Tensors) -> tuple[Settings, Tensors]:
        """With a head of its own, their stacks no longer share `shared` either."""
        settings, theirs = super().represent(config, card, tensors)
        for stack in () if settings["tie_word_embeddings"] else ("encoder", "decoder"):
            theirs[f"model.{stack}.embed_tokens.weight"] = theirs["model.shared.weight"].clone()
        return settings, theirs
