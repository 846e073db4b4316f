"""Llama, which SmolLM2 is too, and Qwen 2 and 3, which differ from it in biases and in a norm of queries and keys."""

import math
from dataclasses import replace
from typing import Any

import torch

from vmt.base.errors import require
from vmt.hub.formats.layout import Field, Settings, Table, Unsupported, expect
from vmt.hub.formats.rules import Rule, block_rules, drop, under
from vmt.hub.formats.transformers.base import LM_HEAD, TransformersLayout
from vmt.hub.formats.transformers.keys import LAYERS, SHOWN_VOCABULARY, VOCABULARY
from vmt.models.decoder import DecoderConfig

_QKV = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
_BLOCK = [
    *block_rules(
        _QKV, "self_attn.o_proj", ("input_layernorm", "post_attention_layernorm"), ("mlp.gate_proj", "mlp.down_proj")
    ),
    Rule("mlp.up_proj", "mlp.branch.gated"),
    *under("self_attn.", "attention.branch.project.qk_norm.", map(Rule, ("q_norm", "k_norm"), ("query", "key"))),
    drop("self_attn.rotary_emb.inv_freq", "follows from the settings"),
]
BODY = (*under("layers.{}.", "stack.blocks.{}.", _BLOCK), Rule("embed_tokens", "tokens"), Rule("norm", "stack.norm"))


def _rope(theirs: Settings) -> Settings:
    """Its settings, which older files spread over two keys."""
    rope = theirs.get("rope_scaling") or theirs.get("rope_parameters") or {}
    outer = {name: theirs[name] for name in ("rope_theta", "partial_rotary_factor") if theirs.get(name)}
    rope = {"rope_theta": 10_000.0, "rope_type": rope.get("type", "default")} | outer | rope
    expect(rope, partial_rotary_factor=1)
    return rope


def _head_width(theirs: Settings) -> int:
    return theirs["head_dim"] or theirs["hidden_size"] // theirs["num_attention_heads"]


def _stretch(_: Any, theirs: Settings) -> tuple[float, ...] | None:
    """A longer context slows the low frequencies by a factor, and leaves the high ones."""
    rope, pairs = _rope(theirs), _head_width(theirs) // 2
    if (kind := rope["rope_type"]) == "default":
        return None
    if kind not in ("linear", "llama3", "yarn"):
        raise Unsupported(f"rope_type={kind!r}")
    index, factor, base = torch.arange(pairs, dtype=torch.float64), rope["factor"], rope["rope_theta"]
    first_turns = (rope.get("original_max_position_embeddings") or theirs["max_position_embeddings"]) / (2 * math.pi)
    kept = torch.zeros(pairs)
    if kind == "llama3":
        low, high = rope["low_freq_factor"], rope["high_freq_factor"]
        kept = (first_turns / base ** (index / pairs) - low) / (high - low)
    elif kind == "yarn":
        fast, slow = (pairs * math.log(first_turns / (rope.get(name) or usual), base) for name, usual in _YARN_TURNS)
        fast, slow = (math.floor(fast), math.ceil(slow)) if rope.get("truncate", True) else (fast, slow)
        fast, slow = max(fast, 0), min(slow, 2 * pairs - 1)
        kept = 1 - (index - fast) / ((slow - fast) or 0.001)
    kept = kept.clamp(0, 1)
    return tuple((1 / (kept + (1 - kept) / factor)).tolist())


_YARN_TURNS = (("beta_fast", 32), ("beta_slow", 1))


def _scale(_: Any, theirs: Settings) -> float | None:
    """YaRN also sharpens attention."""
    if (rope := _rope(theirs))["rope_type"] != "yarn":
        return None
    expect(rope, mscale=None, mscale_all_dim=None)
    gain = rope.get("attention_factor") or 1 + 0.1 * math.log(max(rope["factor"], 1))
    return gain**2 / _head_width(theirs) ** 0.5


def _unscaled(config: DecoderConfig) -> None:
    require(not (config.rope_stretch or config.attention_scale), "no place for scaled RoPE or attention")


def _padding(pad: int | None, theirs: Settings) -> int:
    """Padding is masked, so any token will do."""
    return pad if pad is not None and 0 <= pad < theirs["vocab_size"] else 0


_KEYS = {key: row for key, row in LAYERS.items() if key != "layer_norm_eps"} | {
    **VOCABULARY,
    "pad_token_id": Field("pad_id", _padding),
    "rms_norm_eps": "norm_eps",
    "max_position_embeddings": "length",
    "num_key_value_heads": Field("kv_heads", write=lambda config: config.kv_heads or config.heads),
    "head_dim": Field("head_width", write=lambda config: config.per_head),
    "rope_theta": Field("rope_base", lambda _, theirs: float(_rope(theirs)["rope_theta"])),
    "rope_scaling": Field("rope_stretch", _stretch, _unscaled),
    "rope_parameters": Field("attention_scale", _scale, _unscaled),
}
_SIZES = {"vocab_size": 32_000, "hidden_size": 4096, "intermediate_size": 11_008, "max_position_embeddings": 2048}
_UNSET = ("num_key_value_heads", "head_dim", "pad_token_id", "rope_theta", "rope_scaling", "rope_parameters")
_FIXED = {"positions": "rotary", "norm": "rms", "gated_mlp": True}
TABLE = Table(
    _KEYS | {"attention_bias": "bias", "mlp_bias": "bias"},
    defaults=_SIZES
    | dict.fromkeys(_UNSET)
    | {"num_hidden_layers": 32, "num_attention_heads": 32, "hidden_act": "silu", "rms_norm_eps": 1e-6}
    | {"attention_bias": False, "mlp_bias": False},
    fixed=_FIXED,
    shown=SHOWN_VOCABULARY,
)


class Llama(TransformersLayout):
    name, stem, ending, prefix, config = "llama", "Llama", "ForCausalLM", "model.", DecoderConfig
    endings_read = ("ForCausalLM",)
    table, body, head = TABLE, BODY, (LM_HEAD,)


class Qwen2(Llama):
    name, stem = "qwen2", "Qwen2"
    table = replace(
        TABLE,
        keys=_KEYS,
        fixed=_FIXED | {"bias": False, "qkv_bias": True},
        implemented={"use_sliding_window": False},
    )


class Qwen3(Llama):
    name, stem = "qwen3", "Qwen3"
    table = replace(
        Qwen2.table,
        defaults=TABLE.defaults | {"head_dim": 128},
        fixed=_FIXED | {"bias": False, "qk_norm": True},
        implemented={"use_sliding_window": False, "attention_bias": False},
    )
