"""Rows that the tables of several of transformers' layouts share."""

from typing import Any

from vmt.base.card import sides
from vmt.base.errors import choose
from vmt.hub.formats.layout import Field, Keys, Settings, Unsupported
from vmt.hub.weights import Tensors

_ACTIVATIONS = {
    **{name: name for name in ("gelu", "quick_gelu", "relu", "silu")},
    **dict.fromkeys(("gelu_new", "gelu_fast", "gelu_pytorch_tanh"), "gelu_tanh"),
    "swish": "silu",
    "gelu_python": "gelu",
}


def mlp_width(width_key: str) -> Field:
    """They state the MLP's width, and we its ratio to the model's."""
    return Field("mlp_ratio", lambda mlp, theirs: mlp / theirs[width_key], lambda it: round(it.width * it.mlp_ratio))


def _side_or_both(config: Any) -> int | list[int]:
    height, width = sides(config.image_size)
    return height if height == width else [height, width]


def _square(side: int | list[int], theirs: Settings) -> int:
    if isinstance(side, list) and len(set(side)) > 1:
        raise Unsupported(f"patch_size={side}")
    return side[0] if isinstance(side, list) else side


def classes(tensors: Tensors) -> int:
    return len(tensors.get("head.weight", ()))


ACTIVATION = Field(
    "activation",
    lambda name, _: choose("activation", name, _ACTIVATIONS),
    lambda config: "gelu_pytorch_tanh" if config.activation == "gelu_tanh" else config.activation,
)
LAYERS: Keys = {
    "hidden_size": "width",
    "num_hidden_layers": "depth",
    "num_attention_heads": "heads",
    "intermediate_size": mlp_width("hidden_size"),
    "hidden_act": ACTIVATION,
    "layer_norm_eps": "norm_eps",
}
PATCHES: Keys = {"image_size": Field("image_size", write=_side_or_both), "patch_size": Field("patch_size", _square)}
_PADDING = Field("pad_id", lambda pad, _: pad or 0)
VOCABULARY: Keys = {"vocab_size": "vocabulary", "tie_word_embeddings": "tied_output", "pad_token_id": _PADDING}
SHOWN_VOCABULARY = {
    "vocabulary": lambda tensors: len(tensors["tokens.weight"]),
    "tied_output": lambda tensors: "tokens.readout.weight" not in tensors,
    "output_bias": lambda tensors: "tokens.readout.bias" in tensors,
}
DECODER_DEPTH = Field("decoder_depth", write=lambda config: config.decoder_depth or config.depth)
