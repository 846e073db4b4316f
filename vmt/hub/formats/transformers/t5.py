"""T5, with a plain or a gated MLP."""

from vmt.hub.formats.layout import Field, Settings, Table
from vmt.hub.formats.rules import Rule, attention_rules, drop, under
from vmt.hub.formats.transformers import keys
from vmt.hub.formats.transformers.base import LM_HEAD, TransformersLayout
from vmt.models.encoder_decoder import EncoderDecoderConfig


def _stack(name: str, mlp: int) -> list[Rule]:
    matrices = map(Rule, ("wi", "wi_0", "wi_1", "wo"), ("up", "up", "gated", "down"))
    block = [
        *under("layer.0.SelfAttention.", "", attention_rules(("q", "k", "v"), "o")),
        *under("layer.1.EncDecAttention.", "", attention_rules(("q", "k", "v"), "o", "cross.branch.")),
        *under(f"layer.{mlp}.DenseReluDense.", "mlp.branch.", matrices),
        Rule("layer.0.layer_norm", "attention.norm"),
        Rule(f"layer.{mlp}.layer_norm", "mlp.norm"),
        Rule("layer.1.layer_norm", "cross.norm"),
        drop("layer.1.EncDecAttention.relative_attention_bias", "stored, but never used"),
    ]
    rules = [
        *under("block.{}.", "blocks.{}.", block),
        Rule("block.0.layer.0.SelfAttention.relative_attention_bias.weight", "positions.table"),
        Rule("final_layer_norm", "norm"),
    ]
    return [*under(f"{name}.", f"{name}.", rules), Rule(f"{name}.embed_tokens", "tokens")]


def _read_mlp(kind: str, theirs: Settings) -> str:
    return "gelu_tanh" if kind == "gated-gelu" else keys.ACTIVATION.read(kind.removeprefix("gated-"), theirs)


def _write_mlp(config: EncoderDecoderConfig) -> str:
    if config.activation == "gelu_tanh":
        return "gated-gelu" if config.gated_mlp else "gelu_pytorch_tanh"
    return "gated-" * config.gated_mlp + config.activation


def _read_scale(scaled: bool | None, theirs: Settings) -> float:
    """Older configs lack the key, and scale where the LM head is tied."""
    return theirs["d_model"] ** -0.5 if (theirs.get("tie_word_embeddings", True) if scaled is None else scaled) else 1.0


class T5(TransformersLayout):
    name, stem, ending, config = "t5", "T5", "ForConditionalGeneration", EncoderDecoderConfig
    endings_read = ("T5Model", "ForConditionalGeneration", "WithLMHeadModel")
    table = Table(
        {
            **keys.VOCABULARY,
            "d_model": "width",
            "decoder_start_token_id": Field("start_id", lambda start, theirs: start or theirs["pad_token_id"]),
            "num_layers": "depth",
            "num_decoder_layers": keys.DECODER_DEPTH,
            "num_heads": "heads",
            "d_kv": Field("head_width", write=lambda config: config.per_head),
            "d_ff": keys.mlp_width("d_model"),
            "feed_forward_proj": Field("activation", _read_mlp, _write_mlp),
            "layer_norm_epsilon": "norm_eps",
            "dropout_rate": "dropout",
            "n_positions": "length",
            "scale_decoder_outputs": Field("output_scale", _read_scale, lambda config: config.output_scale != 1),
        },
        defaults={"feed_forward_proj": "relu", "n_positions": 512}
        | dict.fromkeys(("decoder_start_token_id", "num_decoder_layers", "scale_decoder_outputs")),
        fixed={"bias": False, "attention_scale": 1.0, "positions": "relative", "norm": "rms", "overflows_fp16": True},
        implemented={"relative_attention_num_buckets": 32, "relative_attention_max_distance": 128},
        shown=keys.SHOWN_VOCABULARY | {"gated_mlp": lambda it: "encoder.blocks.0.mlp.branch.gated.weight" in it},
    )
    body = (Rule("shared", "tokens"), *_stack("encoder", 1), *_stack("decoder", 2), LM_HEAD)

    def rules(self, settings: Settings) -> list[Rule]:
        """The MLP's first matrix has another name when it is gated."""
        unused = ".wi" if settings.get("feed_forward_proj", "").startswith("gated-") else ".wi_0"
        return [rule for rule in self.body if not rule.theirs.endswith(unused)]
