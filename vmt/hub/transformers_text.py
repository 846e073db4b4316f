"""transformers' text models: T5, BART, GPT-2, BERT and DistilBERT."""

from typing import Any

import torch.nn.functional as F

from vmt.base.card import Generation, TextInput
from vmt.base.errors import require
from vmt.data.text import Tokenizer
from vmt.hub.rules import (
    TRANSPOSED,
    Change,
    Conversion,
    Rule,
    attention_rules,
    block_rules,
    convert,
    drop,
    expect,
    under,
    with_head,
)
from vmt.hub.source import Checkpoint
from vmt.hub.transformers_settings import activation, is_multi_label, labels, layer_settings
from vmt.hub.weights import Tensors
from vmt.models.decoder import DecoderConfig
from vmt.models.encoder import EncoderConfig
from vmt.models.encoder_decoder import EncoderDecoderConfig

_OUTPUT = "tokens.readout.weight"


def _t5_stack(name: str, mlp: int) -> list[Rule]:
    block = [
        *under("layer.0.SelfAttention.", "", attention_rules(("q", "k", "v"), "o")),
        Rule("layer.0.layer_norm", "attention.norm"),
        Rule(f"layer.{mlp}.layer_norm", "mlp.norm"),
        *under(
            f"layer.{mlp}.DenseReluDense.",
            "mlp.branch.",
            map(Rule, ("wi", "wi_0", "wi_1", "wo"), ("up", "up", "gated", "down")),
        ),
        *under("layer.1.EncDecAttention.", "", attention_rules(("q", "k", "v"), "o", "cross.branch.")),
        Rule("layer.1.layer_norm", "cross.norm"),
        drop("layer.1.EncDecAttention.relative_attention_bias", "stored, but never used"),
    ]
    rules = [
        *under("block.{}.", "blocks.{}.", block),
        Rule("block.0.layer.0.SelfAttention.relative_attention_bias.weight", "positions.table"),
        Rule("final_layer_norm", "norm"),
    ]
    return [*under(f"{name}.", f"{name}.", rules), Rule(f"{name}.embed_tokens", "tokens")]


_PROJECTIONS = ("q_proj", "k_proj", "v_proj"), "out_proj"
POST_NORM_BLOCK = [
    *under("self_attn.", "", attention_rules(*_PROJECTIONS)),
    *under("encoder_attn.", "", attention_rules(*_PROJECTIONS, "cross.branch.")),
    *map(
        Rule,
        ("self_attn_layer_norm", "encoder_attn_layer_norm", "final_layer_norm"),
        ("attention.norm", "cross.norm", "mlp.norm"),
    ),
    *map(Rule, ("fc1", "fc2"), ("mlp.branch.up", "mlp.branch.down")),
]
_FROM_TWO = Change(lambda table: table[2:], lambda table: F.pad(table, (0, 0, 2, 0)))


def _bart_stack(name: str) -> list[Rule]:
    rules = [
        *under("layers.{}.", "blocks.{}.", POST_NORM_BLOCK),
        Rule("embed_positions.weight", "positions.table", _FROM_TWO),  # they count from 2
        Rule("layernorm_embedding", "input_norm"),
    ]
    return [*under(f"{name}.", f"{name}.", rules), Rule(f"{name}.embed_tokens", "tokens")]


_LM_HEAD = Rule("lm_head.weight", _OUTPUT)
T5 = [*_t5_stack("encoder", 1), *_t5_stack("decoder", 2), Rule("shared", "tokens"), _LM_HEAD]
BART = with_head(
    "model.",
    [*_bart_stack("encoder"), *_bart_stack("decoder"), Rule("shared", "tokens")],
    Rule("final_logits_bias", "tokens.readout.bias", Change(lambda row: row[0], lambda bias: bias[None])),
    _LM_HEAD,
)

_GPT2_BLOCK = [
    *(
        rule if rule.theirs.startswith("ln") else Rule(rule.theirs, rule.ours, TRANSPOSED)
        for rule in block_rules("attn.c_attn", "attn.c_proj", ("ln_1", "ln_2"), ("mlp.c_fc", "mlp.c_proj"))
    ),
    *(drop(name, "the causal mask") for name in ("attn.bias", "attn.masked_bias")),
]
GPT2 = with_head(
    "transformer.",
    [
        *under("h.{}.", "stack.blocks.{}.", _GPT2_BLOCK),
        Rule("wte", "tokens"),
        Rule("wpe.weight", "stack.positions.table"),
        Rule("ln_f", "stack.norm"),
    ],
    _LM_HEAD,
)

_BERT_EMBEDDINGS = [
    Rule("embeddings.word_embeddings", "tokens"),
    Rule("embeddings.position_embeddings.weight", "stack.positions.table"),
    Rule("embeddings.token_type_embeddings.weight", "types"),
    Rule("embeddings.LayerNorm", "stack.input_norm"),
    drop("embeddings.position_ids", "they count from zero"),
]
_BERT_BLOCK = block_rules(
    ("attention.self.query", "attention.self.key", "attention.self.value"),
    "attention.output.dense",
    ("attention.output.LayerNorm", "output.LayerNorm"),
    ("intermediate.dense", "output.dense"),
)
BERT = with_head(
    "bert.",
    [*under("encoder.layer.{}.", "stack.blocks.{}.", _BERT_BLOCK), *_BERT_EMBEDDINGS, Rule("pooler.dense", "pooler.0")],
    *under(
        "cls.predictions.",
        "",
        map(
            Rule,
            ("transform.dense", "transform.LayerNorm", "decoder", "bias"),
            ("fill.0", "fill.2", "tokens.readout", "tokens.readout.bias"),
        ),
    ),
    drop("cls.seq_relationship", "predicts the next sentence, in pre-training only"),
    Rule("classifier", "head"),
)
_DISTILBERT_BLOCK = block_rules(
    ("attention.q_lin", "attention.k_lin", "attention.v_lin"),
    "attention.out_lin",
    ("sa_layer_norm", "output_layer_norm"),
    ("ffn.lin1", "ffn.lin2"),
)
DISTILBERT = with_head(
    "distilbert.",
    [*under("transformer.layer.{}.", "stack.blocks.{}.", _DISTILBERT_BLOCK), *_BERT_EMBEDDINGS],
    *map(Rule, ("vocab_transform", "vocab_layer_norm", "vocab_projector"), ("fill.0", "fill.2", "tokens.readout")),
    Rule("pre_classifier", "pooler.0"),
    Rule("classifier", "head"),
)


def _vocabulary(tensors: Tensors) -> dict[str, Any]:
    """Also drops an output matrix that only repeats the embeddings."""
    if _OUTPUT in tensors and tensors[_OUTPUT].equal(tensors["tokens.weight"]):
        del tensors[_OUTPUT]
    size, width = tensors["tokens.weight"].shape
    return {
        "vocabulary": size,
        "width": width,
        "tied_output": _OUTPUT not in tensors,
        "output_bias": "tokens.readout.bias" in tensors,
    }


def _generation(checkpoint: Checkpoint, starts: int) -> Generation:
    """`starts` is how many tokens their lengths count that ours do not."""
    own = checkpoint.json("generation_config.json") if checkpoint.has("generation_config.json") else {}
    settings = {name: value for name, value in (checkpoint.json("config.json") | own).items() if value is not None}
    expect(
        settings,
        checkpoint,
        bad_words_ids=None,
        suppress_tokens=None,
        num_beam_groups=1,
        encoder_no_repeat_ngram_size=0,
    )
    ends, longest = settings.get("eos_token_id", []), settings.get("max_length", 20)
    return Generation(
        empty_prompt_id=settings.get("bos_token_id"),
        end_ids=tuple(ends) if isinstance(ends, list) else (ends,),
        forced_first_id=settings.get("forced_bos_token_id"),
        forced_last_id=settings.get("forced_eos_token_id"),
        min_tokens=settings.get("min_new_tokens", max(settings.get("min_length", 0) - starts, 0)),
        max_tokens=settings.get("max_new_tokens", longest - starts if longest != 20 else None),  # 20 means unset
        no_repeat=settings.get("no_repeat_ngram_size", 0),
        repetition_penalty=settings.get("repetition_penalty", 1.0),
        beams=settings.get("num_beams", 1),
        length_penalty=settings.get("length_penalty", 1.0),
        early_stopping=settings.get("early_stopping") is True,
    )


def _writer(checkpoint: Checkpoint, config: DecoderConfig | EncoderDecoderConfig, tensors: Tensors) -> Conversion:
    text = TextInput(config.length, config.pad_id, padding="longest")
    return Conversion(
        config, tensors, text=text, generation=_generation(checkpoint, isinstance(config, EncoderDecoderConfig))
    )


def convert_t5(checkpoint: Checkpoint) -> Conversion:
    settings, tensors = checkpoint.json("config.json"), convert(checkpoint.tensors, T5, checkpoint)
    expect(settings, checkpoint, relative_attention_num_buckets=32, relative_attention_max_distance=128)
    kind = settings.get("feed_forward_proj", "relu")
    scaled = settings.get("scale_decoder_outputs", settings.get("tie_word_embeddings", True))
    config = EncoderDecoderConfig(
        **_vocabulary(tensors),
        depth=settings["num_layers"],
        decoder_depth=settings.get("num_decoder_layers"),
        heads=settings["num_heads"],
        head_width=settings["d_kv"],
        mlp_ratio=settings["d_ff"] / settings["d_model"],
        activation="gelu_tanh" if kind == "gated-gelu" else activation(kind.removeprefix("gated-")),
        gated_mlp=kind.startswith("gated-"),
        bias=False,
        attention_scale=1.0,
        positions="relative",
        norm="rms",
        norm_eps=settings["layer_norm_epsilon"],
        dropout=settings["dropout_rate"],
        output_scale=settings["d_model"] ** -0.5 if scaled else 1.0,
        length=settings.get("n_positions", 512),
        pad_id=settings["pad_token_id"],
        start_id=settings.get("decoder_start_token_id") or settings["pad_token_id"],
        overflows_fp16=True,
    )
    return _writer(checkpoint, config, tensors)


def convert_bart(checkpoint: Checkpoint) -> Conversion:
    settings, tensors = checkpoint.json("config.json"), convert(checkpoint.tensors, BART, checkpoint)
    alike = {f"decoder_{name}": settings[f"encoder_{name}"] for name in ("attention_heads", "ffn_dim")}
    expect(settings, checkpoint, **alike, normalize_before=False, add_final_layer_norm=False)
    config = EncoderDecoderConfig(
        **_vocabulary(tensors),
        depth=settings["encoder_layers"],
        decoder_depth=settings["decoder_layers"],
        heads=settings["encoder_attention_heads"],
        mlp_ratio=settings["encoder_ffn_dim"] / settings["d_model"],
        activation=activation(settings["activation_function"]),
        positions="learned",
        norm_eps=1e-5,
        post_norm=True,
        input_norm=True,
        dropout=settings["dropout"],
        scale_embeddings=settings.get("scale_embedding", False),
        length=settings["max_position_embeddings"],
        pad_id=settings["pad_token_id"],
        start_id=settings["decoder_start_token_id"],
    )
    return _writer(checkpoint, config, tensors)


def convert_gpt2(checkpoint: Checkpoint) -> Conversion:
    settings, tensors = checkpoint.json("config.json"), convert(checkpoint.tensors, GPT2, checkpoint)
    expect(settings, checkpoint, scale_attn_weights=True, scale_attn_by_inverse_layer_idx=False)
    config = DecoderConfig(
        **_vocabulary(tensors),
        depth=settings["n_layer"],
        heads=settings["n_head"],
        mlp_ratio=(settings.get("n_inner") or 4 * settings["n_embd"]) / settings["n_embd"],
        activation=activation(settings["activation_function"]),
        positions="learned",
        norm_eps=settings["layer_norm_epsilon"],
        dropout=settings["resid_pdrop"],
        length=settings["n_positions"],
        pad_id=settings.get("pad_token_id") or settings["eos_token_id"],
    )
    return _writer(checkpoint, config, tensors)


DISTILBERT_NAMES = {
    "hidden_size": "dim",
    "num_hidden_layers": "n_layers",
    "num_attention_heads": "n_heads",
    "intermediate_size": "hidden_dim",
    "hidden_act": "activation",
    "hidden_dropout_prob": "dropout",
}


def convert_bert(checkpoint: Checkpoint) -> Conversion:
    """BERT and DistilBERT."""
    settings: dict[str, Any] = {"layer_norm_eps": 1e-12} | checkpoint.json("config.json")
    expect(settings, checkpoint, position_embedding_type="absolute", is_decoder=False)
    for kind in settings.get("architectures") or ():
        known = kind.endswith(("Model", "ForMaskedLM", "ForPreTraining", "ForSequenceClassification"))
        require(known, f"{checkpoint} is a {kind}, whose head vmt does not implement")
    distilled = settings["model_type"] == "distilbert"
    if distilled:
        settings |= {usual: settings[theirs] for usual, theirs in DISTILBERT_NAMES.items()}
    renamed = {
        name.replace(".gamma", ".weight").replace(".beta", ".bias"): each for name, each in checkpoint.tensors.items()
    }
    tensors = convert(renamed, DISTILBERT if distilled else BERT, checkpoint)
    if "types" in tensors:  # every token is of the first type, as we take one text at a time
        tensors["stack.positions.table"] = tensors["stack.positions.table"].float() + tensors.pop("types")[0]
    classes = len(tensors.get("head.weight", ()))
    config = EncoderConfig(
        **layer_settings(settings) | _vocabulary(tensors),
        post_norm=True,
        input_norm=True,
        dropout=settings["hidden_dropout_prob"],
        length=settings["max_position_embeddings"],
        pad_id=settings.get("pad_token_id", 0),
        num_classes=classes,
        fills_masks="fill.0.weight" in tensors,
        pool="token",
        pooler=None if "pooler.0.weight" not in tensors else "relu" if distilled else "tanh",
    )
    text = TextInput(config.length, config.pad_id, padding="longest")
    return Conversion(
        config,
        tensors,
        None,
        labels(settings, classes),
        is_multi_label(settings),
        text,
        tokenizer=_word_pieces(checkpoint),
    )


def _word_pieces(checkpoint: Checkpoint) -> Tokenizer | None:
    """For a checkpoint that has only the list of its tokens."""
    if checkpoint.has("tokenizer.json") or not checkpoint.has("vocab.txt"):
        return None
    from tokenizers import BertWordPieceTokenizer

    settings = checkpoint.json("tokenizer_config.json") if checkpoint.has("tokenizer_config.json") else {}
    lower = settings.get("do_lower_case", True)
    return Tokenizer(BertWordPieceTokenizer(str(checkpoint.folder / "vocab.txt"), lowercase=lower).to_str())
