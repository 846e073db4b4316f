"""Writing transformers' layout, by the tables that read it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from vmt.base.card import Card, sides
from vmt.base.errors import VmtError, require
from vmt.base.outputs import write_json
from vmt.hub import clip_layouts
from vmt.hub import transformers_text as text
from vmt.hub import transformers_vision as vision
from vmt.hub.folder import TOKENIZER, WEIGHTS
from vmt.hub.rules import Rule, revert
from vmt.hub.transformers_settings import FILTERS, Settings
from vmt.hub.weights import Tensors, write_tensors
from vmt.models.base import Model
from vmt.models.vit import ViT
from vmt.nn.context import Context
from vmt.nn.layers import Layers
from vmt.nn.positions import Learned, Sinusoidal
from vmt.nn.stack import Stack
from vmt.passes.shrinking import like


@dataclass(frozen=True)
class Layout:
    kind: str
    architecture: str
    settings: Settings
    rules: list[Rule]


def write_transformers(model: Model, folder: Path) -> None:
    model = _at_its_input_size(model)
    family = model.config.family
    require(family in _LAYOUTS, f"transformers has no class for a {family} model; export it as ONNX")
    tensors = dict(model.state_dict()) | _position_tables(model)
    layout, card = _LAYOUTS[family](model.config, tensors), model.card
    settings = {"model_type": layout.kind, "architectures": [layout.architecture], **layout.settings}
    if card.labels:
        settings |= {"id2label": dict(enumerate(card.labels))}
        settings |= {"problem_type": "multi_label_classification"} if card.multi_label else {}
    try:
        theirs = revert(tensors, layout.rules)
    except VmtError as error:
        raise VmtError(f"{layout.architecture} cannot hold this model, as {error}; export it as ONNX") from None
    write_tensors({name: tensor.clone() for name, tensor in theirs.items()}, folder / WEIGHTS, {"format": "pt"})
    write_json(folder / "config.json", settings | _generation(card, model.config, ids_only=True))
    if card.generation:
        write_json(folder / "generation_config.json", _generation(card, model.config))
    if card.image:
        write_json(folder / "preprocessor_config.json", _image_processor(card))
    if card.text and model.tokenizer:
        (folder / TOKENIZER).write_text(model.tokenizer.definition, "utf-8")
        names = {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": ["input_ids", "attention_mask"]}
        pad = model.tokenizer.parsed.id_to_token(card.text.pad_id)
        write_json(folder / "tokenizer_config.json", names | {"pad_token": pad, "model_max_length": card.text.length})


def _at_its_input_size(model: Model) -> Model:
    """Their ViTs take only the size of their position table, where ours may have been tuned at another."""
    tower = next((each for each in model.towers if isinstance(each, ViT)), None)
    if tower is None or model.processor.image.size == sides(tower.config.image_size):
        return model
    size = model.processor.image.size
    resized = like(model, model.config.but(**{"image_size" if tower is model else "image.image_size": size}))
    for old, new in zip(model.modules(), resized.modules(), strict=True):
        if isinstance(old, Learned) and isinstance(new, Learned) and new.grid:
            new.table.data = old(torch.zeros_like(new.table)[None], Context(grid=new.grid))[0][0]
    return resized


def _position_tables(model: Model) -> Tensors:
    """Sinusoids, as the learned tables that they equal at the model's own size."""
    tables = {}
    for tower in model.towers:
        config: Any = tower.config
        for name, stack in model.named_modules():
            if isinstance(stack, Stack) and isinstance(stack.positions, Sinusoidal) and stack in tower.children():
                grid = _grid(config) if tower.card.image else None
                rows = grid[0] * grid[1] + stack.positions.prefix if grid else config.length
                table, _ = stack.positions(torch.zeros(1, rows, config.width), Context(grid=grid))
                tables[f"{name}.positions.table"] = table[0]
    return tables


def _grid(config: Any) -> tuple[int, int]:
    height, width = sides(config.image_size)
    return height // config.patch_size, width // config.patch_size


def _only(rules: list[Rule], wanted: Callable[[str], object]) -> list[Rule]:
    return [rule for rule in rules if wanted(rule.theirs)]


def _headed(rules: list[Rule], prefix: str, has_head: bool) -> list[Rule]:
    """A model with a head keeps the bare one's tensors under a prefix."""
    return sorted(rules, key=lambda rule: rule.theirs.startswith(prefix) != has_head)


def _activation(layers: Any) -> str:
    return "gelu_pytorch_tanh" if layers.activation == "gelu_tanh" else layers.activation


def _hidden(layers: Layers) -> int:
    return round(layers.width * layers.mlp_ratio)


def _layers(layers: Layers, positions: tuple[str, ...] = ("sinusoidal", "learned", "learned_antialiased")) -> Settings:
    for name, known in (("positions", positions), ("kernel", ("fused", "plain"))):
        value = getattr(layers, name)
        require(value in known, f"transformers' class for this model has no {value} {name}; export it as ONNX")
    return {
        "hidden_size": layers.width,
        "num_hidden_layers": layers.depth,
        "num_attention_heads": layers.heads,
        "intermediate_size": _hidden(layers),
        "hidden_act": _activation(layers),
        "layer_norm_eps": layers.norm_eps,
    }


def _patched(config: Any) -> Settings:
    height, width = sides(config.image_size)
    return {"image_size": height if height == width else [height, width], "patch_size": config.patch_size}


def _vit(config: Any, tensors: Tensors) -> Layout:
    settings, classes = _layers(config) | _patched(config), bool(config.num_classes)
    if config.layer_scale is not None:
        del settings["intermediate_size"]
        tensors["mask"] = torch.zeros(1, config.width)
        rules = [Rule("embeddings.mask_token", "mask"), *vision.DINOV2]
        return Layout("dinov2", "Dinov2Model", settings | {"mlp_ratio": round(config.mlp_ratio)}, rules)
    kind, name, rules = ("vit", "ViT", vision.VIT) if config.pool == "token" else ("ijepa", "IJepa", vision.IJEPA)
    return Layout(
        kind, name + ("ForImageClassification" if classes else "Model"), settings, _headed(rules, kind, classes)
    )


def _swin(config: Any, tensors: Tensors) -> Layout:
    windows = {config.window} if isinstance(config.window, int) else set(config.window)
    require(len(windows) == 1, "transformers' Swin has one window size for all stages; export it as ONNX")
    settings = _patched(config) | {
        "embed_dim": config.width,
        "depths": config.depths,
        "num_heads": config.heads,
        "window_size": windows.pop(),
        "mlp_ratio": float(config.mlp_ratio),
        "hidden_act": _activation(config),
        "layer_norm_eps": config.norm_eps,
    }
    rules = _headed(vision.swin_rules(len(config.depths)), "swin.", bool(config.num_classes))
    return Layout("swin", "SwinForImageClassification" if config.num_classes else "SwinModel", settings, rules)


def _two_towers(config: Any, tensors: Tensors) -> Layout:
    siglip = not config.text.causal
    fits = config.image.family == "vit" and config.image.pool == ("attention" if siglip else "token")
    require(fits, "transformers' CLIP needs a ViT with a class token, and its SigLIP one that pools by attention")
    words = {"vocab_size": config.text.vocabulary, "max_position_embeddings": config.text.length}
    settings = {
        "vision_config": _layers(config.image) | _patched(config.image),
        "text_config": _layers(config.text) | words | {"eos_token_id": config.text.end_id},
    }
    if siglip:
        rules = _only(clip_layouts.TRANSFORMERS, lambda name: name != "text_projection")
        return Layout("siglip", "SiglipModel", settings, rules)
    require(config.text.end_id != 2, "transformers' CLIP takes an end token of 2 for the largest; export it as ONNX")
    tensors["logit_scale"] = tensors["logit_scale"][0]
    return Layout("clip", "CLIPModel", settings | {"projection_dim": config.embedding_width}, clip_layouts.TRANSFORMERS)


def _words(config: Any) -> Settings:
    return {"vocab_size": config.vocabulary, "pad_token_id": config.pad_id, "tie_word_embeddings": config.tied_output}


def _encoder(config: Any, tensors: Tensors) -> Layout:
    require(config.post_norm, "transformers' BERT is Post-LN, and this model is not; export it as ONNX")
    settings = _layers(config) | _words(config) | {"max_position_embeddings": config.length}
    settings["hidden_dropout_prob"] = config.dropout
    head = "ForSequenceClassification" if config.num_classes else "ForMaskedLM" if config.fills_masks else "Model"
    for name in list(tensors):  # what that class has no use for
        filling = name.startswith(("fill.", "tokens.readout."))
        if (filling and config.num_classes) or (name.startswith("pooler.") and head == "ForMaskedLM"):
            del tensors[name]
    if config.num_classes and config.pooler is None:  # relu(x + c) - c is x, for a c that no output of a norm reaches
        norm = f"stack.blocks.{config.depth - 1}.mlp.norm"
        reach = config.width**0.5 * tensors[f"{norm}.weight"].abs() + tensors[f"{norm}.bias"].abs()
        tensors |= {"pooler.0.weight": torch.eye(config.width), "pooler.0.bias": reach}
        tensors["head.bias"] = (tensors["head.bias"] - tensors["head.weight"].double() @ reach.double()).float()
    if config.num_classes and config.pooler != "tanh":
        settings |= {theirs: settings[usual] for usual, theirs in text.DISTILBERT_NAMES.items()}
        settings = {name: value for name, value in settings.items() if name not in text.DISTILBERT_NAMES}
        return Layout("distilbert", "DistilBert" + head, settings, _headed(text.DISTILBERT, "distilbert.", True))
    tensors["types"] = torch.zeros(2, config.width)
    rules = _headed(
        _only(text.BERT, lambda name: not (config.tied_output and "decoder" in name)), "bert.", head != "Model"
    )
    return Layout("bert", "Bert" + head, settings, rules)


def _decoder(config: Any, tensors: Tensors) -> Layout:
    usual = _layers(config)
    settings = _words(config) | {
        "n_embd": config.width,
        "n_layer": config.depth,
        "n_head": config.heads,
        "n_inner": _hidden(config),
        "n_positions": config.length,
        "resid_pdrop": config.dropout,
        "layer_norm_epsilon": config.norm_eps,
        "activation_function": usual["hidden_act"],
    }
    return Layout("gpt2", "GPT2LMHeadModel", settings, _headed(text.GPT2, "transformer.", True))


def _encoder_decoder(config: Any, tensors: Tensors) -> Layout:
    common = _words(config) | {"d_model": config.width, "is_encoder_decoder": True}
    common["decoder_start_token_id"] = config.start_id
    depths = {"encoder": config.depth, "decoder": config.decoder_depth or config.depth}
    if config.norm == "rms":
        _layers(config, positions=("relative",))
        kind = "gated-gelu" if config.activation == "gelu_tanh" else "gated-" * config.gated_mlp + config.activation
        settings = common | {
            "num_layers": depths["encoder"],
            "num_decoder_layers": depths["decoder"],
            "num_heads": config.heads,
            "d_kv": config.per_head,
            "d_ff": _hidden(config),
            "feed_forward_proj": kind,
            "layer_norm_epsilon": config.norm_eps,
            "dropout_rate": config.dropout,
            "n_positions": config.length,
            "scale_decoder_outputs": config.output_scale != 1,
        }
        unused = ("embed_tokens", ".wi" if config.gated_mlp else ".wi_0")
        return Layout("t5", "T5ForConditionalGeneration", settings, _only(text.T5, lambda it: not it.endswith(unused)))
    require(config.post_norm, "transformers' BART is Post-LN, and this model is not; export it as ONNX")
    settings = common | {
        "activation_function": _layers(config)["hidden_act"],
        "dropout": config.dropout,
        "scale_embedding": config.scale_embeddings,
        "max_position_embeddings": config.length,
    }
    for side, depth in depths.items():
        settings |= {
            f"{side}_layers": depth,
            f"{side}_attention_heads": config.heads,
            f"{side}_ffn_dim": _hidden(config),
        }
    rules = _headed(_only(text.BART, lambda name: "embed_tokens" not in name), "model.", True)
    return Layout("bart", "BartForConditionalGeneration", settings, rules)


_LAYOUTS: dict[str, Callable[[Any, Tensors], Layout]] = {
    "vit": _vit,
    "swin": _swin,
    "clip": _two_towers,
    "encoder": _encoder,
    "decoder": _decoder,
    "encoder_decoder": _encoder_decoder,
}


def _generation(card: Card, config: Any, ids_only: bool = False) -> Settings:
    if (rules := card.generation) is None:
        return {}
    ends = rules.end_ids[0] if len(rules.end_ids) == 1 else list(rules.end_ids)
    ids = {"eos_token_id": ends, "bos_token_id": rules.empty_prompt_id, "pad_token_id": config.pad_id}
    ids |= {"decoder_start_token_id": config.start_id} if hasattr(config, "start_id") else {}
    search = {
        "forced_bos_token_id": rules.forced_first_id,
        "forced_eos_token_id": rules.forced_last_id,
        "min_new_tokens": rules.min_tokens,
        "max_new_tokens": rules.max_tokens,
        "num_beams": rules.beams,
        "no_repeat_ngram_size": rules.no_repeat,
        "repetition_penalty": rules.repetition_penalty,
        "length_penalty": rules.length_penalty,
        "early_stopping": rules.early_stopping,
    }
    return ids if ids_only else ids | search


def _image_processor(card: Card) -> Settings:
    assert card.image
    image = card.image
    resize, crop = [{"height": height, "width": width} for height, width in (image.resize, image.size)]
    return {
        "image_processor_type": "CLIPImageProcessor",
        "size": {"shortest_edge": min(image.resize)} if image.keep_aspect else resize,
        "crop_size": crop,
        "do_center_crop": True,
        "resample": next(int(number) for number, name in FILTERS.items() if name == image.interpolation),
        "image_mean": image.mean,
        "image_std": image.std,
    }
