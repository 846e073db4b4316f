"""GPT-2."""

from dataclasses import replace

from vmt.hub.formats.layout import Field, Table
from vmt.hub.formats.rules import TRANSPOSED, Rule, block_rules, drop, under
from vmt.hub.formats.transformers.base import LM_HEAD, TransformersLayout
from vmt.hub.formats.transformers.keys import ACTIVATION, SHOWN_VOCABULARY, VOCABULARY, mlp_width
from vmt.models.decoder import DecoderConfig

_BLOCK = [
    rule if rule.theirs.startswith("ln") else replace(rule, change=TRANSPOSED)
    for rule in block_rules("attn.c_attn", "attn.c_proj", ("ln_1", "ln_2"), ("mlp.c_fc", "mlp.c_proj"))
]


def _first(ids: int | list[int] | None) -> int:
    return (ids[0] if isinstance(ids, list) else ids) or 0


class GPT2(TransformersLayout):
    name, stem, ending, prefix, config = "gpt2", "GPT2", "LMHeadModel", "transformer.", DecoderConfig
    tokenizer, endings_read = "GPT2", ("Model",)
    table = Table(
        {
            **VOCABULARY,
            "pad_token_id": Field("pad_id", lambda pad, theirs: pad or _first(theirs.get("eos_token_id"))),
            "n_embd": "width",
            "n_layer": "depth",
            "n_head": "heads",
            "n_inner": replace(mlp_width("n_embd"), read=lambda mlp, theirs: mlp / theirs["n_embd"] if mlp else 4.0),
            "n_positions": "length",
            "resid_pdrop": "dropout",
            "layer_norm_epsilon": "norm_eps",
            "activation_function": ACTIVATION,
        },
        defaults={"n_inner": None, "pad_token_id": None},
        fixed={"positions": "learned"},
        implemented={"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False},
        shown=SHOWN_VOCABULARY,
    )
    body = (
        *under("h.{}.", "stack.blocks.{}.", _BLOCK),
        *(drop(name, "the causal mask") for name in ("h.{}.attn.bias", "h.{}.attn.masked_bias")),
        *map(Rule, ("wte", "wpe.weight", "ln_f"), ("tokens", "stack.positions.table", "stack.norm")),
    )
    head = (LM_HEAD,)
