"""Writing a model's files."""

from pathlib import Path
from typing import Any

from vmt.base.card import Card
from vmt.base.outputs import write_json
from vmt.hub.folder import TOKENIZER, WEIGHTS
from vmt.hub.formats.layout import Settings, naming
from vmt.hub.formats.transformers.files.generation import search_settings
from vmt.hub.formats.transformers.files.images import image_processor
from vmt.hub.weights import Tensors, write_tensors
from vmt.models.base import Model


def card_settings(card: Card, config: Any) -> Settings:
    """What config.json holds of the card: its labels, or its special tokens."""
    if (rules := card.generation) is None:
        kind = {"problem_type": "multi_label_classification"} if card.multi_label else {}
        kind |= {"problem_type": "regression"} if card.regression else {}
        return {"id2label": dict(enumerate(card.labels)), **kind} if card.labels else {}
    ends = rules.end_ids[0] if len(rules.end_ids) == 1 else list(rules.end_ids)
    ids = {"eos_token_id": ends, "bos_token_id": rules.empty_prompt_id, "pad_token_id": config.pad_id}
    return ids | ({"decoder_start_token_id": config.start_id} if hasattr(config, "start_id") else {})


def write_files(model: Model, settings: Settings, tensors: Tensors, folder: Path) -> None:
    write_tensors({name: tensor.clone() for name, tensor in tensors.items()}, folder / WEIGHTS, {"format": "pt"})
    kind = {"is_encoder_decoder": True} if hasattr(model.config, "start_id") else {}
    write_json(folder / "config.json", settings | kind)
    card = model.card
    if card.generation:
        write_json(
            folder / "generation_config.json", card_settings(card, model.config) | search_settings(card.generation)
        )
    if card.image:
        with naming("the model"):
            write_json(folder / "preprocessor_config.json", image_processor(card.image))
    if card.text and model.tokenizer:
        (folder / TOKENIZER).write_bytes(model.tokenizer.content)
        names = {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": ["input_ids", "attention_mask"]}
        pad = model.tokenizer.parsed.id_to_token(card.text.pad_id)
        chat = card.chat.tokens | {"chat_template": card.chat.template} if card.chat else {}
        write_json(
            folder / "tokenizer_config.json", names | chat | {"pad_token": pad, "model_max_length": card.text.length}
        )
