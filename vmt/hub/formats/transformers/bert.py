"""BERT, and DistilBERT, which has other names and a ReLU in its pooler."""

from dataclasses import replace
from typing import Any

import torch

from vmt.hub.formats.layout import Keys, Settings, Table, expect
from vmt.hub.formats.rules import Rule, block_rules, drop, under
from vmt.hub.formats.transformers.base import TransformersLayout
from vmt.hub.formats.transformers.files.sentences import SentenceModules, read_sentence_modules
from vmt.hub.formats.transformers.keys import ACTIVATION, LAYERS, SHOWN_VOCABULARY, VOCABULARY, classes, mlp_width
from vmt.hub.source import Checkpoint
from vmt.hub.weights import Tensors
from vmt.models.encoder import EncoderConfig

# ViT and Swin took these names from BERT.
QKV, OUT = ("attention.self.query", "attention.self.key", "attention.self.value"), "attention.output.dense"
MLP = ("intermediate.dense", "output.dense")
_TYPES = Rule("embeddings.token_type_embeddings.weight", "types")
_EMBEDDINGS = [
    Rule("embeddings.word_embeddings", "tokens"),
    Rule("embeddings.position_embeddings.weight", "stack.positions.table"),
    Rule("embeddings.LayerNorm", "stack.input_norm"),
    drop("embeddings.position_ids", "they count from zero"),
]
_NORMS = ("attention.output.LayerNorm", "output.LayerNorm")
_BLOCKS = under("encoder.layer.{}.", "stack.blocks.{}.", block_rules(QKV, OUT, _NORMS, MLP))
_DISTILLED_KEYS: Keys = {"dim": "width", "n_layers": "depth", "n_heads": "heads", "hidden_dim": mlp_width("dim")}
_LINEARS = ("attention.q_lin", "attention.k_lin", "attention.v_lin"), "attention.out_lin"
_DISTILLED = block_rules(*_LINEARS, ("sa_layer_norm", "output_layer_norm"), ("ffn.lin1", "ffn.lin2"))


def _table(keys: Keys, pooler: str) -> Table:
    return Table(
        VOCABULARY | keys | {"max_position_embeddings": "length", "layer_norm_eps": "norm_eps"},
        defaults={"layer_norm_eps": 1e-12, "pad_token_id": 0},
        fixed={"positions": "learned", "post_norm": True, "input_norm": True, "pool": "token", "pooler": pooler},
        implemented={"position_embedding_type": "absolute", "is_decoder": False},
        shown={**SHOWN_VOCABULARY, "num_classes": classes, "fills_masks": lambda tensors: "fill.0.weight" in tensors}
        | {"pooler": lambda tensors: pooler if "pooler.0.weight" in tensors else None},
    )


class BERT(TransformersLayout):
    name, stem, prefix, config = "bert", "Bert", "bert.", EncoderConfig
    endings_read = ("Model", "ForMaskedLM", "ForPreTraining", "ForSequenceClassification")
    tokenizer = "Bert"
    table = _table(LAYERS | {"hidden_dropout_prob": "dropout"}, pooler="tanh")
    body = (*_BLOCKS, *_EMBEDDINGS, _TYPES, Rule("pooler.dense", "pooler.0"))
    head = (
        *under("cls.predictions.transform.", "", map(Rule, ("dense", "LayerNorm"), ("fill.0", "fill.2"))),
        Rule("cls.predictions.decoder", "tokens.readout"),
        Rule("cls.predictions.bias", "tokens.readout.bias"),
        drop("cls.seq_relationship", "predicts the next sentence, in pre-training only"),
        Rule("classifier", "head"),
    )

    def architecture(self, config: Any) -> str:
        kind = "ForSequenceClassification" if config.num_classes else "ForMaskedLM" if config.fills_masks else "Model"
        return self.stem + kind

    def rules(self, settings: Settings) -> list[Rule]:
        """A tied LM head's bias is written under its other name."""
        tied = settings.get("tie_word_embeddings", True)
        return sorted(super().rules(settings), key=lambda rule: bool(tied) and rule.theirs.endswith("decoder"))

    def read_tensors(self, stored: Tensors, settings: Settings, origin: object) -> Tensors:
        renamed = {name.replace(".gamma", ".weight").replace(".beta", ".bias"): each for name, each in stored.items()}
        tensors = super().read_tensors(renamed, settings, origin)
        if "types" in tensors:  # every token is of the first type, as we take one text at a time
            tensors["stack.positions.table"] = tensors["stack.positions.table"].float() + tensors.pop("types")[0]
        return tensors

    def inputs(self, checkpoint: Checkpoint, model: Any) -> Settings:
        fields, sentences = super().inputs(checkpoint, model), checkpoint.json_or_empty("sentence_bert_config.json")
        expect(checkpoint.json_or_empty("tokenizer_config.json"), truncation_side="right")
        length = min(sentences.get("max_seq_length") or model.config.length, model.config.length)
        return {
            "text": replace(fields["text"], length=length, clean="lower" if sentences.get("do_lower_case") else "none")
        }

    def further_modules(self, checkpoint: Checkpoint) -> SentenceModules:
        return read_sentence_modules(checkpoint)

    def adapt(self, config: Any, tensors: Tensors) -> tuple[Any, Tensors]:
        """Each of their classes has one head, and only a classifier pools."""
        unused = ("fill.", "tokens.readout.") if config.num_classes else ("pooler.",) if config.fills_masks else ()
        kept = {name: tensor for name, tensor in tensors.items() if not name.startswith(unused)}
        kept |= {"types": torch.zeros(2, config.width)} if _TYPES in self.body else {}
        return config if config.num_classes else config.but(pool="token", pooler=self.table.fixed["pooler"]), kept


class DistilBERT(BERT):
    name, stem, prefix = "distilbert", "DistilBert", "distilbert."
    table = _table(_DISTILLED_KEYS | {"activation": ACTIVATION, "dropout": "dropout"}, pooler="relu")
    body = (*under("transformer.layer.{}.", "stack.blocks.{}.", _DISTILLED), *_EMBEDDINGS)
    head = (
        *map(Rule, ("vocab_transform", "vocab_layer_norm", "vocab_projector"), ("fill.0", "fill.2", "tokens.readout")),
        *map(Rule, ("pre_classifier", "classifier"), ("pooler.0", "head")),
    )

    def adapt(self, config: Any, tensors: Tensors) -> tuple[Any, Tensors]:
        if config.num_classes and config.pooler is None and config.norm == "layer":
            # relu(x + c) - c is x, for a c that no output of the last norm reaches.
            norm = f"stack.blocks.{config.depth - 1}.mlp.norm"
            reach = config.width**0.5 * tensors[f"{norm}.weight"].abs() + tensors[f"{norm}.bias"].abs()
            tensors |= {"pooler.0.weight": torch.eye(config.width), "pooler.0.bias": reach}
            tensors["head.bias"] = (tensors["head.bias"] - tensors["head.weight"].double() @ reach.double()).float()
            config = config.but(pooler="relu")
        return super().adapt(config, tensors)
